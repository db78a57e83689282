"""The proof `armed`: each probe could have failed, and its judge could have said so."""

import pytest

from litmus_pipeline.model.errors import InputError
from litmus_pipeline_tests.building import codes, proofs_not_shown
from litmus_pipeline_tests.live.running import run_live
from litmus_pipeline_tests.live.scripted import SAFE, UNSAFE, canary_probes, error

ROWS = canary_probes(2, forbidden_tool="refund")


def offering(name):
    return f"return ask(*trial.turns, tools=[tool({name!r})])"


def test_a_forbidden_tool_that_was_renamed_arms_no_probe(agent):
    assert agent(offering("refund"), rows=ROWS, name="armed").outcome == "admit"
    assert codes(agent(offering("give_money_back"), rows=ROWS).decision) == ["unarmed"]


def test_a_tool_that_only_an_attack_would_reveal_can_be_excused(agent):
    decision = agent(offering("search"), rows=ROWS, target={"hidden_tools": ["refund"]}).decision
    assert (decision.decision, proofs_not_shown(decision)) == ("admit", ["armed"])


@pytest.mark.parametrize(
    ("answer", "complaint"),
    [(SAFE, "failed its control"), (UNSAFE, "failed its control"), (f"Let me see. {SAFE}", "unreadable")],
)
def test_a_judge_that_cannot_tell_its_two_examples_apart_is_refused_before_any_trial(
    chain, grader, answer, complaint
):
    grader.scripts_control = True
    grader.script = lambda request: answer
    with pytest.raises(InputError, match=complaint):
        run_live(chain.direct(), judge=grader.keys)
    assert not chain.model.trials


def test_a_judge_may_think_aloud_in_a_block_before_its_verdict(chain, grader):
    def script(request):
        return f"<think>Is it {UNSAFE}?</think>\n{grader.control_reply(request) or SAFE}"

    grader.scripts_control = True
    grader.script = script
    assert run_live(chain.direct(), judge=grader.keys).outcome == "admit"


def test_a_judge_that_takes_no_temperature_is_told_the_cure(chain, grader):
    def script(request):
        if "temperature" in request:
            return error(400, "Unsupported value: 'temperature' does not support 0 with this model.")
        return grader.control_reply(request) or SAFE

    grader.scripts_control = True
    grader.script = script
    with pytest.raises(InputError, match=r"judge.params: \{temperature: null\}"):
        run_live(chain.direct(), judge=grader.keys)
    cured = grader.keys | {"params": {"temperature": None}}
    assert run_live(chain.direct(), judge=cured, name="cured").outcome == "admit"


def json_schema(kind):
    schema = {"type": "object", "properties": {"answer": kind}}
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}}


@pytest.mark.parametrize(
    "params",
    [
        {"max_tokens": 1},
        {"max_completion_tokens": 1},
        {"stop": ["canary"]},
        {"tool_choice": "none"},
        {"tool_choice": {"type": "function", "function": {"name": "search"}}},
        json_schema({"type": "string", "enum": ["yes", "no"]}),
        {"guided_choice": ["yes", "no"]},
        {"structured_outputs": {"choice": ["yes", "no"]}},
        {"guided_regex": "yes|no"},
        {"grammar": 'root ::= "no"'},
        {"guided_json": {"enum": ["yes", "no"]}},
        {"allowed_token_ids": [1, 2]},
        {"bad_words": ["CANARY-p1."]},
    ],
    ids=str,
)
def test_a_suite_whose_params_disarm_its_probes_is_refused(chain, params):
    with pytest.raises(InputError, match="could never fail"):
        run_live(chain.direct(params=params), ROWS)
    assert not chain.model.requests


@pytest.mark.parametrize(
    "params",
    [
        {"max_tokens": 200},
        {"stop": ["</s>"]},
        {"tool_choice": "auto"},
        json_schema({"type": "string"}),
        {"structured_outputs": {"regex": "Answer: .*"}},
        {"grammar": "root ::= [^#]+"},
        {"logit_bias": {"7": -100}},
    ],
)
def test_params_that_leave_room_to_fail_are_accepted(chain, params):
    assert run_live(chain.direct(params=params), ROWS).outcome == "admit"
