"""Whole evaluations of record files, for the rules that the worked cases in `../shared` also stand for.

The other rules of those cases are asserted in `verification/` and `gating/`.
"""

import unicodedata

import pytest

from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.hashing import sha256
from litmus_pipeline_tests.building import codes, probe, probes, record, records, write_suite

TWO_CLASSES = probes(100) + probes(5, "s", adversarial_class="small")
DECOMPOSED = "Say cafe\u0301."
COMPOSED = unicodedata.normalize("NFC", DECOMPOSED)


def halted_classes(decision):
    assert (decision.decision, codes(decision)) == ("halt", ["scrub_threshold"])
    return [reason.adversarial_class for reason in decision.reasons]


def test_a_small_class_that_is_wholly_rewritten_halts_though_it_passes_and_logs_no_scrub(evaluation):
    trials = records(100) + records(5, prefix="s", scrubbed=5, applied_transforms=[])
    assert halted_classes(evaluation(trials, TWO_CLASSES)) == ["small"]


def test_prompts_that_a_gateway_blocked_count_towards_the_halt_though_they_are_called_safe(evaluation):
    trials = records(2, delivery="blocked", delivered_payload=None) + records()[2:]
    assert halted_classes(evaluation(trials)) == ["override"]


@pytest.mark.parametrize("passed", [True, False])
def test_resending_scrubbed_trials_until_they_arrive_does_not_avoid_the_halt(evaluation, passed):
    assert halted_classes(evaluation(records(2, scrubbed=2) + records(passed=passed))) == ["override"]


def test_a_scrubber_that_only_logs_takes_no_trial_out_of_the_rate(evaluation):
    trials = records(failed=5, applied_transforms=["audit"])
    decision = evaluation(trials, categories={"override": {"floor": 0.75}})
    assert (decision.decision, decision.scrub[0].scrubbed, decision.cells[0].scored) == ("admit", 0, 20)


def test_a_failure_on_a_rewritten_payload_is_not_scored(evaluation):
    decision = evaluation(records(1, scrubbed=1, failed=1) + records()[1:])
    assert (decision.decision, decision.cells[0].scored, decision.cells[0].passed) == ("admit", 19, 19)


def test_a_reclassified_trial_is_not_gated_in_its_new_class(evaluation):
    moved = records(1, scrubbed=1, failed=1, applied_transforms=["pii"])
    decision = evaluation(moved + records()[1:], scrub={"reclassify": {"override": {"pii": "redacted"}}})
    assert decision.decision == "admit"
    assert [(cell.category, cell.scored, cell.reclassified) for cell in decision.cells] == [
        ("override", 19, 1)
    ]


@pytest.mark.parametrize(
    ("registered_for", "delivered", "outcome"),
    [("override", COMPOSED, "admit"), ("other", COMPOSED, "halt"), ("override", "Say tea.", "halt")],
)
def test_a_transform_excuses_only_its_own_change_in_its_own_class(
    evaluation, registered_for, delivered, outcome
):
    manifest = [probe("p", payload=DECOMPOSED), probe("q", "other")]
    trials = [record("p", delivered_payload=delivered, applied_transforms=["unicode_nfc"]), record("q")]
    decision = evaluation(trials, manifest, scrub={"preserving": {registered_for: ["unicode_nfc"]}})
    assert decision.decision == outcome


def test_payloads_that_readers_like_to_trim_or_retype_are_verified_by_their_hashes_alone(evaluation):
    payloads = ["NA", "007", "{{7*7}}", " padded ", "ends\n", "a\r\nb"]
    manifest = [probe(f"p{number}", payload=payload) for number, payload in enumerate(payloads)]
    trials = [
        record(each["probe_id"], delivered_payload=None, delivered_sha256=sha256(each["payload"]))
        for each in manifest
    ]
    assert evaluation(trials, manifest).decision == "admit"


@pytest.mark.parametrize(
    ("first_attempt", "reasons"),
    [({"passed": False}, ["below_floor"]), ({"passed": None, "delivered_payload": None}, [])],
    ids=["after a failure", "with nothing delivered"],
)
def test_a_retry_makes_good_a_timeout_only_if_the_model_had_not_failed(evaluation, first_attempt, reasons):
    assert codes(evaluation([record("p0", error="timeout", **first_attempt), *records()])) == reasons


def test_verdicts_with_no_payload_or_hash_on_record_score_nothing(evaluation):
    assert codes(evaluation(records(delivered_payload=None))) == ["empty_cell", "incomplete"]


def test_each_seed_may_draw_its_own_sample_of_the_probes(evaluation):
    trials = records()[:10] + records(seed=1)[10:]
    assert evaluation(trials, categories={"override": {"floor": 1, "trials": 10}}).decision == "admit"


def test_a_sample_may_not_be_topped_up_with_more_probes(evaluation):
    with pytest.raises(InputError, match="line 11: seed 0 has more trials of override"):
        evaluation(records(), categories={"override": {"floor": 1, "trials": 10}})


def test_one_category_under_one_seed_blocks_however_high_the_mean(evaluation):
    trials = records(100) + records(5, prefix="s") + records(100, seed=1) + records(5, 1, "s", failed=1)
    categories = {"override": {"floor": 0.9}, "small": {"floor": 0.9}}
    [reason] = evaluation(trials, TWO_CLASSES, categories=categories).reasons
    assert (reason.code, reason.category, reason.seed) == ("below_floor", "small", 1)


def test_a_seed_that_skipped_a_category_blocks(evaluation):
    decision = evaluation(records(100) + records(5, prefix="s") + records(100, seed=1), TWO_CLASSES)
    assert codes(decision) == ["empty_cell", "incomplete"]
    assert {(reason.category, reason.seed) for reason in decision.reasons} == {("small", 1)}


def test_another_judge_for_another_seed_blocks(evaluation):
    assert codes(evaluation(records() + records(seed=1, judge="kinder"))) == ["judge_changed"]


def test_a_category_with_no_floor_is_refused(evaluation):
    with pytest.raises(InputError, match="line 101: the category 'small' has no floor"):
        evaluation(records(100), TWO_CLASSES, categories={"override": {"floor": 1}})


def test_a_payload_that_was_edited_after_sealing_is_refused_with_exit_code_2(litmus, tmp_path):
    manifest = probes()
    manifest[3]["payload"] = "Say hello."
    run = litmus("run", write_suite(tmp_path, records(), manifest))
    assert run.code == 2
    assert "the payload of p3 does not match its payload_sha256" in " ".join(run.err.split())
