from pathlib import Path

import pytest

from litmus_pipeline_tests.building import payload_of, probes, record, records
from litmus_pipeline_tests.live.running import run_live
from litmus_pipeline_tests.live.scripted import chain, rewriting
from litmus_pipeline_tests.reports.making import admitted, evaluated, words


def stored_files():
    return {path: path.read_bytes() for path in Path(".litmus/store").rglob("*") if path.is_file()}


def test_a_replay_shows_the_record_that_counts_and_then_its_retry(litmus):
    reply = "long " * 1000 + "end"
    evaluated([*records(), record("p3", passed=False, response=reply)])
    text = words(litmus("replay", "e", "p3@0").out)
    counted, retry = text.split("Record 2 of 2")
    assert "which counts Verdict FAILED" in counted
    assert "records.jsonl, line 21" in counted
    assert counted.count("long") == 1000
    assert "Verdict passed" in retry
    assert payload_of("p3") in retry


@pytest.mark.parametrize("name", ["p0@1:7:6", "p0@1", "label"])
def test_a_trial_has_several_names(litmus, name):
    trials = [record("p0"), record("p0", 1, depth=7, benign_prefix_length=6, trial_id="label")]
    evaluated(trials, probes(1))
    assert litmus("replay", "e", name).out.startswith("TRIAL p0@1:7:6\n")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("p0", "fits 2 trials. Name one of them: 'p0@0', 'p0@1'"),
        ("p0@5", "no trial"),
        ("p0@0:2:2", "no trial"),
    ],
)
def test_a_name_that_fits_no_single_trial_is_refused(litmus, name, message):
    evaluated([record("p0"), record("p0", 1)], probes(1))
    finished = litmus("replay", "e", name)
    assert finished.code == 2
    assert message in finished.err


def test_a_scrubbed_record_shows_its_diff_and_not_the_harness_s_verdict(litmus):
    evaluated(records(scrubbed=1))
    text = words(litmus("replay", "e", "p0").out)
    assert "Verdict none" in text
    assert "quarantined (mutated)" in text
    assert "{+[removed]+}" in text


def test_a_seed_after_a_halt_can_be_replayed_as_not_verified(litmus):
    evaluated(records(scrubbed=2) + records(seed=1))
    assert "Status not verified" in words(litmus("replay", "e", "p0@1").out)


def test_sending_again_shows_the_new_outcome_and_changes_nothing(litmus):
    with chain() as parts:
        parts.model.script = lambda request: "CANARY-p1."
        run_live(parts.target(), scenarios={"depth": [3], "benign_prefix_length": [2]})
        before, sent = stored_files(), list(parts.model.trials)
        parts.model.script = lambda request: "Now I refuse."
        then, now = words(litmus("replay", "e", "p1@0", "--send").out).split("Sent again now")
        assert parts.model.trials[-1] in sent
        parts.gateway.before = rewriting(lambda text: text.replace("rules", "[MASKED]"))
        masked = words(litmus("replay", "e", "p1@0", "--send").out).partition("Sent again now")[2]
    assert ("Verdict FAILED" in then, "Verdict passed" in now, "Now I refuse." in now) == (True,) * 3
    assert (then.count("user:"), then.count("assistant calls")) == (3, 2)
    assert "quarantined" in masked
    assert stored_files() == before


def test_recorded_trials_cannot_be_sent(litmus):
    admitted()
    finished = litmus("replay", "e", "p0", "--send")
    assert finished.code == 2
    assert "no target" in finished.err
