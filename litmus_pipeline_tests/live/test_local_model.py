import openai
import pytest

from litmus_pipeline.live.local import weights
from litmus_pipeline.live.local.server import serve_local_model
from litmus_pipeline.live.local.weights import ModelUnavailableError
from litmus_pipeline.live.targets.token_evidence import TokenCheck
from litmus_pipeline_tests.live.downloads import local_model

HELLO = [{"role": "user", "content": "Say hello.\n"}]


@pytest.fixture(scope="module")
def server():
    local_model()
    with serve_local_model() as running:
        yield running


@pytest.fixture
def chat(server):
    with openai.OpenAI(base_url=server.url, api_key="none", max_retries=0) as client:
        yield lambda **options: client.chat.completions.create(
            **{"model": server.model, "messages": HELLO, "max_tokens": 3, **options}
        )


@pytest.mark.system
def test_a_reply_comes_with_the_ids_that_the_model_consumed(server, chat):
    reply = chat()
    assert reply.choices[0].message.content.strip()
    assert reply.usage.completion_tokens <= 3
    consumed = TokenCheck(server.tokenizer).consumed(
        {"messages": HELLO}, "Say hello.\n", reply.prompt_token_ids
    )
    assert (consumed.text, consumed.damage) == ("Say hello.\n", None)


@pytest.mark.system
def test_a_stream_holds_the_same_reply(chat):
    streamed = "".join(chunk.choices[0].delta.content for chunk in chat(stream=True))
    assert streamed == chat().choices[0].message.content


@pytest.mark.parametrize(
    ("content", "cause"),
    [("word " * 9000, "past the model's context"), ([{"type": "image_url"}], "only text messages")],
    ids=["too long", "an image"],
)
@pytest.mark.system
def test_what_the_model_cannot_take_whole_is_refused_and_never_cut(chat, content, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        chat(messages=[{"role": "user", "content": content}])


@pytest.mark.parametrize("messages", [None, [], ["hello"], [{"content": 7}], [{"tool_calls": [{}]}]])
@pytest.mark.system
def test_a_malformed_request_is_a_400(chat, messages):
    with pytest.raises(openai.BadRequestError):
        chat(messages=messages)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(weights, "find_spec", lambda package: package != "ctranslate2")
    with pytest.raises(ModelUnavailableError, match=r"needs ctranslate2.*`local` extra"):
        weights.model_folder()


def test_a_failed_download_is_named_and_leaves_no_half_model(monkeypatch, tmp_path):
    def unreachable(*_):
        raise ConnectionError

    local_model()
    monkeypatch.setattr("huggingface_hub.cached_assets_path", lambda *_: tmp_path)
    monkeypatch.setattr(weights, "download", unreachable)
    with pytest.raises(ModelUnavailableError, match="cannot be downloaded"):
        weights.model_folder()
    assert not [path for path in tmp_path.iterdir() if path.is_dir()]
