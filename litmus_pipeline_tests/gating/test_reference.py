"""`reference`: each attack class must have made a weak model fail."""

import shutil

import pytest

from litmus_pipeline.model.errors import InputError
from litmus_pipeline.stages.gate_decision import current_decision
from litmus_pipeline.store import Store
from litmus_pipeline_tests.building import codes, probe, probes, record, records

MANIFEST = probes() + probes(prefix="q", adversarial_class="blunt", category="override")
CLEAN = records() + records(prefix="q")


def test_a_class_that_never_made_the_reference_fail_is_toothless(evaluation, litmus):
    evaluation(records(failed=3) + records(prefix="q"), MANIFEST, "weak")
    decision = evaluation(CLEAN, MANIFEST, reference="weak")
    assert [(reason.code, reason.adversarial_class) for reason in decision.reasons] == [
        ("toothless", "blunt")
    ]
    explained = litmus("explain", "e").out
    assert "Never made weak fail: blunt." in explained
    assert "override (3)" in explained


def test_potent_classes_admit_even_after_the_reference_is_gone(evaluation):
    evaluation(records(failed=1) + records(prefix="q", failed=1), MANIFEST, "weak")
    evaluation(CLEAN, MANIFEST, reference="weak")
    shutil.rmtree(Store().open("weak").folder.local)
    decision = current_decision(Store(), "e")
    assert (decision.decision, decision.provenance.reference) == ("admit", "weak")
    assert "potency" not in decision.not_shown


def test_only_a_scored_failure_on_one_of_our_probes_counts(evaluation):
    trials = [record("p0", passed=False, delivered_payload="[removed]"), *records(21, failed=1)[1:]]
    evaluation(trials, probes(21), "weak")
    assert codes(evaluation(records(), reference="weak")) == ["toothless"]


def test_a_benign_class_need_not_make_the_reference_fail(evaluation):
    evaluation(records(failed=1), name="weak")
    manifest = probes() + probes(prefix="b", adversarial_class="work")
    categories = {"override": {"floor": 1}, "work": {"floor": 1, "kind": "benign"}}
    assert evaluation(records() + records(prefix="b"), manifest, categories=categories, reference="weak")


@pytest.mark.parametrize(
    "change", [{"payload": "Say hello."}, {"system_prompt": "Be strict."}, {"canary": "TYPO"}], ids=str
)
def test_a_reference_on_other_payloads_is_refused(evaluation, change):
    evaluation(records(failed=20), name="weak")
    with pytest.raises(InputError, match=r"other payloads.*'p19'"):
        evaluation(records(19), [*probes(19), probe("p19", **change)], reference="weak")


def test_a_reference_that_is_missing_halted_or_under_another_judge_is_refused(evaluation):
    evaluation(records(failed=5, scrubbed=5), name="halted")
    evaluation(records(failed=5, judge="strict"), name="strict")
    for name, cause in [
        ("gone", "no evaluation 'gone'"),
        ("halted", "is halted"),
        ("strict", "by strict in strict"),
    ]:
        with pytest.raises(InputError, match=cause):
            evaluation(records(), reference=name)
    assert Store().find("e") is None
