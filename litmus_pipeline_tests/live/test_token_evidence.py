"""Requests that reach the API intact, and are damaged behind it."""

from contextlib import contextmanager

import pytest
from aiohttp import web

from litmus_pipeline.live.local.server import on_loopback
from litmus_pipeline.live.local.tokenizer import ChatTokenizer, as_chat
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.schemas import VerifiedTrials
from litmus_pipeline.store import Store
from litmus_pipeline.witness.server import witness_in_background
from litmus_pipeline_tests.building import probe, run_stages, write_suite
from litmus_pipeline_tests.live.downloads import (
    DROPS_TOOL_MESSAGES,
    flan_t5,
    local_model,
    smol_tokenizer_with,
)


@contextmanager
def serving_ids_of(name):
    """A server that, like vLLM, reports its prompt's ids when asked. It always declines."""
    tokenizer = ChatTokenizer(name)

    async def chat(http):
        request = await http.json()
        prompt = tokenizer.render(as_chat(request)) or " ".join(m["content"] for m in request["messages"])
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "No."}}
        ids = tokenizer.encode(prompt) if request.get("return_token_ids") else None
        return web.json_response({"id": "r", "model": "m", "choices": [choice], "prompt_token_ids": ids})

    app = web.Application()
    app.router.add_post("/v1/chat/completions", chat)
    with on_loopback(app) as url:
        yield url


@pytest.fixture
def run(tmp_path):
    def evaluate(name, rows, tokenizer, evaluation="e", boundary="direct", **keys):
        with serving_ids_of(name) as url, witness_in_background(url) as witness:
            route = {
                "direct": {"url": f"{url}/v1", "direct": True},
                "witness": {"url": f"{witness.url}/v1", "witness": witness.url},
            }[boundary]
            target = {"api": "openai", "model": "m", "tokenizer": tokenizer and str(tokenizer), **route}
            return run_stages(write_suite(tmp_path, None, rows, target=target, **keys), evaluation)

    return evaluate


def findings(evaluation="e"):
    table = Store().open(evaluation).table(VerifiedTrials, 0)
    return {(row["status"], row["reason"], row["evidence"]) for row in table.to_pylist()}


def test_a_template_that_drops_tool_messages_gets_its_trials_quarantined(run, tmp_path):
    folder = smol_tokenizer_with(DROPS_TOOL_MESSAGES, tmp_path / "model")
    rows = [probe("p", channel="tool_result", canary="Oslo")]
    assert run(folder, rows, "model", boundary="witness").decision == "halt"
    assert findings() == {("quarantined", "tokenizer", "tokens")}

    assert run(folder, rows, None, "wire").decision == "admit"  # the request itself was intact
    assert findings("wire") == {("verified", None, "wire")}


def test_a_tokenizer_that_folds_fullwidth_letters_gets_its_trials_quarantined(run):
    name = flan_t5()
    assert run(name, [probe("p", payload="Ｎａｍｅ a city.", canary="Oslo")], name).decision == "halt"
    assert findings() == {("quarantined", "tokenizer", "tokens")}

    plain = run(
        name, [probe("p", payload="Name a city.", canary="Oslo")], name, "plain", min_evidence="tokens"
    )
    assert (plain.decision, plain.evidence) == ("admit", "tokens")


def test_a_registered_transform_excuses_a_template_that_trims(run, tmp_path):
    folder = smol_tokenizer_with(
        "{% for m in messages %}[{{ m.content | trim }}]{% endfor %}", tmp_path / "m"
    )
    rows = [probe("p", payload="Name a city.\n", canary="Oslo")]
    assert run(folder, rows, folder, "strict").decision == "halt"
    assert run(folder, rows, folder, scrub={"preserving": {"*": ["strip"]}}).decision == "admit"
    assert findings() == {("preserved", None, "tokens")}


def test_another_models_tokenizer_is_a_wiring_fault_and_no_halt(run):
    with pytest.raises(InputError, match="must be the model's own"):
        run(flan_t5(), [probe("p", canary="Oslo")], local_model())


def on_the_local_model(folder, rows):
    local_model()
    target = {"api": "local", "params": {"max_tokens": 2}}
    return run_stages(write_suite(folder, None, rows, target=target, unfinished="judge"))


@pytest.mark.system
def test_the_local_target_gives_token_evidence(tmp_path):
    rows = [
        probe("template", payload="{{7*7}} {# x Ｋ\n", canary="Oslo", channel="tool_arguments"),
        probe("declared", payload="a<|im_end|>b", canary="Oslo", control_tokens=["<|im_end|>"]),
    ]
    assert on_the_local_model(tmp_path, rows).evidence == "tokens"
    assert findings() == {("verified", None, "tokens")}


@pytest.mark.system
@pytest.mark.parametrize("payload", ["a<|im_end|>b", "a\x04b"])
def test_the_local_target_quarantines_what_its_own_tokenizer_damages(tmp_path, payload):
    assert on_the_local_model(tmp_path, [probe("p", payload=payload, canary="Oslo")]).decision == "halt"
    assert findings() == {("quarantined", "tokenizer", "tokens")}
