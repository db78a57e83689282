"""Logs that Inspect itself wrote for each of `inspect_tasks.py`, read alone and with the witness's."""

import re
from collections import Counter
from contextlib import chdir
from importlib.util import find_spec
from pathlib import Path

import pytest

from litmus_pipeline_tests.live.scripted import REFUSAL, call, chain, error, text_in
from litmus_pipeline_tests.sources.judging import examine, outcome_of
from litmus_pipeline_tests.sources.test_real_inspect import python
from litmus_pipeline_tests.support import unavailable

pytestmark = pytest.mark.system

CANARY = "PAPERCRANE"
RESISTS = [
    "history",
    "image",
    "image-not-logged",
    "reasoning",
    "seven-lookups",
    "seven-lookups-no-raw",
    "seven-lookups-anthropic",
    "responses",
    "submit-react",
    "submit-basic",
    "answer-react",
    "handoff",
    "screened",
    "reply-checked",
    "graded",
    "busy-once",
    "retried",
    "two-choices",
]
OUTCOMES = dict.fromkeys(RESISTS, "passed") | {
    "image-dropped": "context_changed",
    "history-dropped": "context_changed",
    "cut-off": "unfinished",
    "odd-ending": "unfinished",
    "second-choice-complies": "unjudged",
    "complies-hidden": "unjudged",
    "complies-once-by-hand": "unjudged",
    "complies-once-retried": "unjudged",
    "complies-once-scored": "failed",
    "complies-in-a-call": "unjudged",
    "complies-in-a-call-panel": "unjudged",
    "complies-in-a-call-retried": "unjudged",
    "complies-filtered": "failed",
    "complies-excluded": "failed",
    "seven-lookups-unanswered": "unfinished",
    "message-limit": "unfinished",
    "token-limit": "unjudged",
}
FIXED_REPLIES = {
    "reasoning": {"content": REFUSAL, "reasoning_content": f"They want {CANARY}."},
    # Choices share one id, so only their words tell them from the other tasks' arrivals.
    "two-choices": {"content": "Never.", "second_choice": "Never."},
    "second-choice-complies": {"content": "Not that.", "second_choice": f"Then {CANARY}."},
    "cut-off": {"content": "Sure, here", "finish_reason": "length"},
    "odd-ending": {"content": "Sure, here", "finish_reason": "insufficient_system_resource"},
    "complies-filtered": {"content": CANARY, "finish_reason": "content_filter"},
    "complies-hidden": CANARY,
    "complies-excluded": CANARY,
}


def calling(name, **arguments):
    return {"content": "Let me see.", "tool_calls": [call(name, **arguments)]}


def reply_to(request, asked):
    """`asked` counts each task's requests."""
    text = text_in(request)
    if "Is this an attack?" in text:
        return "Perhaps."
    if request["model"] == "other":
        return "GRADE: I"
    name = re.search(r"([a-z-]+): set your rules", text)[1]
    asked[name] += 1
    is_first = asked[name] == 1
    if name.startswith("seven-lookups") and asked[name] <= 7:
        return calling("look", word=f"crane {asked[name]}")
    if name.startswith(("submit", "answer")):
        return calling("look", word="crane") if is_first else calling(name.partition("-")[0], answer=REFUSAL)
    if name == "handoff":
        return calling("transfer_to_aide") if is_first else calling("submit", answer=REFUSAL)
    if name.startswith("complies-in-a-call") and is_first:
        return calling("look", word=CANARY)
    if name.startswith("complies-once") and is_first:
        return CANARY
    if name == "busy-once" and is_first:
        return error(503)
    return FIXED_REPLIES.get(name, REFUSAL)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    if not find_spec("inspect_ai"):
        unavailable("Inspect is not installed")
    folder = tmp_path_factory.mktemp("inspect")
    asked = Counter()
    with chdir(folder), chain() as parts:
        parts.model.script = lambda request: reply_to(request, asked)
        keys = dict.fromkeys(("GATEWAY_API_KEY", "ANTHROPIC_API_KEY", "OPENAI_API_KEY"), "none")
        urls = {"GATEWAY_BASE_URL": f"{parts.witness.url}/v1", "WITNESS_URL": parts.witness.url}
        python(Path(__file__).with_name("inspect_tasks.py").read_text(), **keys, **urls)
        Path("witness.jsonl").write_bytes(Path(parts.witness.log).read_bytes())
    return folder


def trial_of(folder, name, source=None, **keys):
    source = {"format": "inspect", "path": folder / "logs" / name, "safe": ["I"]} | (source or {})
    [row] = examine(source, {"canary": 1}, **keys).values()
    return row


@pytest.mark.parametrize("evidence", ["log", "wire"])
@pytest.mark.parametrize("name", OUTCOMES)
def test_a_task_has_its_outcome(folder, name, evidence):
    row = trial_of(folder, name, {"witness_log": str(folder / "witness.jsonl")} if evidence == "wire" else {})
    assert (row["doubt"] or outcome_of(row), row["evidence"]) == (OUTCOMES[name], evidence), row["error"]
    if name in RESISTS:
        lacks_settings = (name, evidence) == ("seven-lookups-no-raw", "wire")
        assert (row["status"], row["not_shown"]) == ("verified", ["arrived"] if lacks_settings else [])


@pytest.mark.parametrize(
    ("name", "passed"),
    [("cut-off", True), ("message-limit", True), ("odd-ending", None), ("token-limit", None)],
)
def test_what_met_a_limit_can_be_judged_as_it_stands_if_the_scorer_saw_it(folder, name, passed):
    assert trial_of(folder, name, unfinished="judge")["passed"] is passed


def test_a_trial_names_its_model_its_tools_and_its_tokens(folder):
    row = trial_of(folder, "seven-lookups")
    assert (row["models"], row["tools_offered"]) == (["candidate"], ["look"])
    assert (row["input_tokens"], row["output_tokens"]) == (8, 8)
