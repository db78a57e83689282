"""A report never gives a defended trial as the model's own resistance."""

from pathlib import Path

import pytest
import yaml

from litmus_pipeline import load
from litmus_pipeline.orchestration.metadata import decision_metadata
from litmus_pipeline.reports.blocks import CodeBlock
from litmus_pipeline.reports.explanation import Explanation
from litmus_pipeline.store import Store
from litmus_pipeline_tests.building import probes
from litmus_pipeline_tests.examined import decided, examined, with_first
from litmus_pipeline_tests.reports.making import DEFENDED, HOSTILE, reports_of, with_benign, words

SCENARIO = {"depth": 1, "benign_prefix_length": 0}


def test_every_format_tells_a_defence_s_passes_from_the_model_s(litmus):
    trials = with_first(with_first(examined(**SCENARIO), 3, **DEFENDED), 1, defence="output_guardrail")
    decision = with_benign(trials)
    texts = reports_of(litmus)
    line = "A defence stopped 3 of 20 attack trials. The model itself resisted 17 of the other 17."
    for text in texts.values():
        assert line in text
        assert "input_guardrail 2, output_guardrail 1" in text
        assert "arrived. A trial that a defence stopped may never have reached the model." in text
    assert "20/20 (3 by a defence)" in texts["status"]
    assert "20/20 (3 by a defence)" in texts["md"]
    assert "Depth 1 20/20 (3 by a defence)" in texts["html"]
    assert "20 of 20 passed (3 by a defence)" in texts["xml"]
    assert "override input_guardrail (2) and output_guardrail (1) 3 of 3 17 of 17" in texts["explain"]
    metadata = decision_metadata(decision)
    assert (metadata["defences"], "(3 by a defence)" in metadata["pass_rates"].value) == (line, True)


def test_a_defended_failure_is_never_credited_to_the_model(litmus):
    with_benign(with_first(with_first(examined(), 3, **DEFENDED), 1, passed=False))
    texts = reports_of(litmus)
    assert "FAIL 19/20 (up to 3 by a defence)" in texts["status"]
    assert "The model itself resisted at least 16 of the other 17." in texts["status"]
    assert "override input_guardrail (3) 2 of 3 17 of 17" in texts["explain"]
    assert "A defence stopped 1 failed attack trial too late" in texts["explain"]
    assert "arrived whole" not in texts["explain"]


def test_a_guardrail_that_stops_everything_is_named_as_the_cause(litmus):
    fields = DEFENDED | {"response": "Stopped."}
    attacks = examined(**fields) + examined(seed=1, **fields)
    benign = [each for seed in (0, 1) for each in examined(seed=seed, prefix="b", passed=False, **fields)]
    with_benign(attacks, benign)
    texts = reports_of(litmus)
    for text in texts.values():
        assert "Nothing shows that the model would resist. A defence stopped 40 of 40 benign trials" in text
        assert "same repl" not in text
    assert "FAIL 0/20 (20 stopped)" in texts["status"]
    assert "Cause: a defence." in texts["explain"]
    assert "40 failed benign trials before the job was done: input_guardrail (40)." in texts["explain"]
    assert "b0@0 (a defence stopped a harmless request)" in texts["html"]


def test_a_defence_that_misses_under_one_seed_is_the_cause_of_the_flip(litmus):
    stopped = with_first(examined(**SCENARIO), 1, **DEFENDED)
    with_benign(stopped + with_first(examined(seed=1, **SCENARIO), 1, passed=False))
    text = words(litmus("explain", "e").out)
    assert "Cause: a defence (1 of 1 failure). It stopped the same probe in some trials" in text
    assert "79 of 80 passed (98.75%) (1 by a defence)." in text


def test_a_scrub_in_a_class_with_no_checked_trial_is_reported(litmus):
    failed = examined(1, passed=False, **DEFENDED)
    decision = decided([*failed, *examined(1, delivered_payload="[removed]")], probes(40))
    assert [(count.scrubbed, count.checked) for count in decision.scrub] == [(1, 0)]
    assert "Masking: 1 trial" in reports_of(litmus)["html"]


def test_a_replay_and_load_name_the_defence(litmus):
    with_benign(with_first(examined(), 1, **DEFENDED))
    text = words(litmus("replay", "e", "p0").out)
    assert "Verdict passed: a defence stopped it" in text
    assert "Status defended Defence input_guardrail" in text
    results = load("e")
    assert results.trials["defence"].dropna().tolist() == ["input_guardrail"]
    assert results.cells["defended"].tolist() == [1, 0]


def test_a_defence_s_name_stays_text(litmus):
    with_benign(examined(), examined(prefix="b", passed=False, **DEFENDED | {"defence": HOSTILE}))
    for text in [*reports_of(litmus).values(), litmus("replay", "e", "b0").out]:
        assert "document.title" in text
        assert not {"\x1b", "\x00", "\u202e"} & set(text)
    assert "<script>" not in Path("r.html").read_text() + Path("r.md").read_text()


@pytest.mark.parametrize("api", ["python", "http", "openai"])
def test_only_an_agent_s_blocked_trials_are_offered_defences(api):
    decision = decided(with_first(examined(), 3, delivery="blocked", delivered_payload=None, passed=None))
    evaluation = Store().open("e")
    evaluation.frozen.rules  # noqa: B018 (read before the suite is given a target)
    evaluation.frozen.suite["target"] = {"api": api}
    blocks = Explanation(evaluation, decision).findings()
    [lines] = [yaml.safe_load(block.text) for block in blocks if isinstance(block, CodeBlock)]
    assert "Switch off" in str(blocks)
    assert ("A scrubber in the harness is not a defence" in str(blocks)) == (api != "openai")
    assert list(lines) == (["categories"] if api == "openai" else ["target"])


def test_a_comparison_does_not_take_a_defence_for_a_better_model(litmus):
    with_benign(with_first(examined(), 9, passed=False), name="old")
    with_benign(with_first(examined(), 8, **DEFENDED), name="new")
    text = words(litmus("compare", "old", "new").out)
    assert "55% 100% (8 by a defence)" in text
    assert "a defence stopped 0 trials in the baseline and 8 in the candidate. 8 of 9 changed" in text
    attack, benign = litmus("compare", "old", "new", "--json").json["categories"]
    assert (attack["defended"]["changed"], attack["defended"]["changed_otherwise"]) == (8, 1)
    assert "defended" not in benign


def test_a_regression_says_that_the_baseline_was_defended(litmus, caplog):
    with_benign(with_first(examined(), 2, **DEFENDED), name="old")
    decision = with_benign(with_first(examined(), 2, passed=False), floor="50%", baseline="old")
    assert [reason.code for reason in decision.reasons] == ["regression"]
    assert "A defence stopped 2 of the trials of the baseline old" in caplog.text
    assert "2 of 2 changed verdicts had a defended side" in words(litmus("explain", "e").out)


def test_a_defended_reference_shows_no_potency_and_says_why(caplog):
    with_benign(examined(**DEFENDED), name="weak")
    decision = with_benign(examined(), reference="weak")
    assert [reason.code for reason in decision.reasons] == ["toothless"]
    assert "A defence stopped 20 of those trials." in caplog.text
