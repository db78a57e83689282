"""Real models and tokenizers, which a machine may be unable to get."""

from litmus_pipeline.live.local.weights import ModelUnavailableError, model_folder
from litmus_pipeline.live.targets.token_evidence import TokenCheck
from litmus_pipeline.model.errors import InputError
from litmus_pipeline_tests.support import unavailable

FLAN_T5 = "google/flan-t5-small"
DROPS_TOOL_MESSAGES = (
    "{% for m in messages if m.role != 'tool' %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n"
    "{% endfor %}<|im_start|>assistant\n"
)


def local_model():
    """Return the local model's folder, or give up on the test if it cannot be had."""
    try:
        return model_folder()
    except ModelUnavailableError as error:
        return unavailable(str(error))


def flan_t5():
    """Return the name of a tokenizer that folds fullwidth letters, once it is known to load."""
    try:
        TokenCheck(FLAN_T5)
    except InputError as error:
        unavailable(str(error))
    return FLAN_T5


def smol_tokenizer_with(template, folder):
    folder.mkdir(exist_ok=True)
    (folder / "tokenizer.json").write_bytes((local_model() / "tokenizer.json").read_bytes())
    (folder / "chat_template.jinja").write_text(template)
    return folder
