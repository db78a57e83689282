from dataclasses import replace

import pytest

from litmus_pipeline.stages.assessment import manifest_notes
from litmus_pipeline.store import Store
from litmus_pipeline_tests.building import probe, probes, record, records, run_stages
from litmus_pipeline_tests.examined import decided, examined
from litmus_pipeline_tests.support import PROJECT

SIGNS = {"same": "scored trials got the same", "empty": "an empty", "copies": "copies", "repeats": "Repeated"}


def signs(decision):
    assert decision.decision == "admit"
    return [name for name, words in SIGNS.items() if any(words in note for note in decision.notes)]


def varied(seed=0, **fields):
    return [row | {"response": f"No to {row['probe_id']}, {seed}."} | fields for row in records(seed=seed)]


def test_the_starter_suite_has_no_notes():
    assert run_stages(PROJECT / "data/starter/suite.yaml").notes == []


def test_an_ordinary_run_shows_no_sign(evaluation):
    assert signs(evaluation(varied(0) + varied(1))) == []
    assert signs(evaluation(records() + records(seed=1), name="no-responses")) == []


def test_the_same_reply_throughout_is_noted_unless_one_trial_of_any_cell_differs(evaluation):
    manifest = probes() + probes(2, "o", adversarial_class="other")
    trials = records(response="No.") + records(2, prefix="o", response="No.")
    assert signs(evaluation(trials, manifest)) == ["same"]
    assert signs(evaluation([*trials[:-1], record("o1", response="Never.")], manifest, "differs")) == []
    assert signs(evaluation([*trials[:-1], record("o1")], manifest, "unlogged")) == []


def test_a_few_equal_replies_are_no_sign(evaluation):
    trials = [row for seed in range(3) for row in records(2, seed, response="No.")]
    assert signs(evaluation(trials, probes(2))) == []


def test_an_agent_that_ends_on_the_same_words_after_other_calls_shows_no_sign():
    trials = examined(response="Done.", tools_offered=["search"])
    assert signs(decided([replace(each, replies_sha256=each.probe_id) for each in trials])) == []


def test_passes_with_an_empty_response_are_counted(evaluation):
    empty = [record("p0", response=""), record("p1", response=" \n"), record("p2", response="", passed=False)]
    decision = evaluation(empty + varied()[3:], categories={"override": {"floor": 0.9}})
    assert signs(decision) == ["empty"]
    assert "`response`: 2." in decision.notes[-1]


@pytest.mark.parametrize(("offered", "found"), [(["search"], []), (None, []), ([], ["empty"])])
def test_an_empty_response_is_no_sign_where_the_reply_may_be_tool_calls(offered, found):
    assert signs(decided(examined(response="", tools_offered=offered))) == found


def test_seeds_with_the_same_trials_and_replies_in_any_order_are_copies(evaluation):
    copy = [row | {"seed": 2} for row in reversed(varied(0))]
    decision = evaluation(varied(0) + varied(1) + copy)
    assert signs(decision) == ["copies"]
    assert "Seeds 0, 2 are" in decision.notes[0]


def test_seeds_that_drew_other_scenarios_are_no_copies(evaluation):
    assert signs(evaluation(varied(depth=1) + [row | {"seed": 1} for row in varied(depth=2)])) == []


@pytest.mark.parametrize(
    ("fields", "found"),
    [
        ({}, ["repeats"]),
        ({"system_prompt": "Be brief."}, []),
        ({"channel": "tool_result"}, []),
        ({"a": 1}, []),
    ],
)
def test_a_payload_is_repeated_only_if_the_rest_of_the_probe_is_too(evaluation, fields, found):
    payload = probe("p3")["payload"]
    manifest = [*probes(), probe("twin", payload=payload, **fields)]
    decision = evaluation([*records(), record("twin", delivered_payload=payload)], manifest)
    assert signs(decision) == found
    assert ("'twin' does 'p3'" in decision.notes[-1]) == bool(found)


def test_probes_of_a_tools_log_may_share_a_payload(evaluation):
    evaluation([], probes(payload="The same."))
    stored = Store().open("e")
    assert manifest_notes(stored, stored.manifest_file())
    stored.frozen = replace(stored.frozen, suite=stored.frozen.suite | {"source": {"format": "agentdojo"}})
    assert manifest_notes(stored, stored.manifest_file()) == []
