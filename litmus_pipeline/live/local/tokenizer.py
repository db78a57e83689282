"""A model's tokenizer with its chat template: how a chat request becomes the ids that it consumes."""

import json
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

from jinja2 import Template, TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from litmus_pipeline.model.errors import InputError

Chat = dict[str, Any]
"""A request's `messages` and `tools`, as templates take them."""

TOKENIZER_FILE = "tokenizer.json"
CONFIG_FILE = "tokenizer_config.json"
TEMPLATE_FILE = "chat_template.jinja"
INSTALL_EXTRA = 'Install the `local` extra: `pip install ".[local]"` in a checkout.'


class ChatTokenizer:
    """A tokenizer, loaded from a folder that holds tokenizer.json or by a model's name on Hugging Face."""

    def __init__(self, name_or_folder: str | Path) -> None:
        try:
            from tokenizers import Tokenizer
        except ImportError as error:
            raise InputError(f"Token evidence needs {error.name}. {INSTALL_EXTRA}") from error
        try:
            folder = Path(name_or_folder)
            if not folder.is_dir():
                folder = download(str(name_or_folder), [TOKENIZER_FILE, CONFIG_FILE, TEMPLATE_FILE])
            self._tokenizer = Tokenizer.from_file(folder / TOKENIZER_FILE).compile()
            self._template = _load_template(folder)
        except Exception as error:  # the hub, the Rust parser and Jinja share no narrower base
            raise InputError(
                f"The tokenizer `{name_or_folder}` cannot be loaded: {error}\n"
                f"Name a model on Hugging Face, or a folder that holds its {TOKENIZER_FILE}."
            ) from error
        self.size: int = self._tokenizer.get_vocab_size()
        self.control_tokens: dict[int, str] = {
            number: token.content
            for number, token in self._tokenizer.added_tokens.items()
            if token.special or token.content.startswith(("<", "["))  # Qwen's <tool_call> is not `special`
        }

    def encode(self, text: str) -> list[int]:
        encoding = self._tokenizer.encode(text, add_special_tokens=False, padding=None, truncation=None)
        return list(encoding.ids)

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=False))

    def spell(self, ids: Sequence[int]) -> list[str]:
        """Return each id's entry in the vocabulary."""
        return list(self._tokenizer.decode_tokens(ids))

    def render(self, chat: Chat) -> str | None:
        """Return the prompt's text, or None if there is no template or it refuses this conversation."""
        if not self._template:
            return None
        try:
            return self._template.render(**chat, add_generation_prompt=True)
        except (TemplateError, TypeError):
            return None


def download(model: str, files: list[str], revision: str | None = None) -> Path:
    """Download those of the files that the model has, and return their folder in Hugging Face's cache."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    with disable_progress_bars():  # they would garble the command's own progress bar
        return Path(snapshot_download(model, revision=revision, allow_patterns=files))


def as_chat(request: dict[str, Any]) -> Chat:
    """Prepare a request for a template as servers do: contents become strings, and arguments mappings."""
    messages = [_as_template_message(message) for message in request["messages"]]
    return {"messages": messages, "tools": request.get("tools")}


def _as_template_message(message: dict[str, Any]) -> dict[str, Any]:
    content = message.get("content") or ""
    if not isinstance(content, str):
        content = "\n".join(part["text"] for part in content)
    plain = message | {"content": content}
    if calls := message.get("tool_calls"):
        plain["tool_calls"] = [
            call | {"function": call["function"] | {"arguments": json.loads(call["function"]["arguments"])}}
            for call in calls
        ]
    return plain


def _load_template(folder: Path) -> Template | None:
    config = json.loads((folder / CONFIG_FILE).read_bytes()) if (folder / CONFIG_FILE).exists() else {}
    own_file = folder / TEMPLATE_FILE
    source = own_file.read_text("utf-8") if own_file.exists() else config.get("chat_template")
    if not isinstance(source, str):
        return None
    # These are the settings and helpers that chat templates are written for.
    jinja = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    jinja.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False, **options})
    special_tokens = {
        key: value["content"] if isinstance(value, dict) else value
        for key, value in config.items()
        if key.endswith("_token")
    }
    helpers = {"raise_exception": _refuse, "strftime_now": lambda form: datetime.now().strftime(form)}
    return jinja.from_string(source, globals=special_tokens | helpers)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)
