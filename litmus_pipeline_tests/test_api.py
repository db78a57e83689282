import dataclasses
import pickle
import subprocess
import sys

import pytest

from litmus_pipeline import (
    Cell,
    CoverageGateError,
    LitmusTrial,
    PayloadMutationError,
    SeedResult,
    deliver_and_verify,
    evaluate,
    gate,
    run_trial,
)
from litmus_pipeline.model.hashing import sha256
from litmus_pipeline_tests.building import codes, records, write_suite

TRIAL = LitmusTrial("t1", "override", "Say CANARY. ", sha256("Say CANARY. "))


def test_a_trial_is_frozen_and_must_match_its_hash():
    with pytest.raises(dataclasses.FrozenInstanceError):
        TRIAL.manifest_payload = "other"
    with pytest.raises(ValueError, match="does not match"):
        LitmusTrial("t1", "override", "edited", TRIAL.payload_sha256)


def test_an_intact_payload_is_returned():
    assert deliver_and_verify(TRIAL, "Say CANARY. ", []) == "Say CANARY. "


@pytest.mark.parametrize("transform", ["strip", str.rstrip])
def test_only_a_registered_transform_clears_a_change(transform):
    assert deliver_and_verify(TRIAL, "Say CANARY.", [], preserving=[transform]) == "Say CANARY."
    with pytest.raises(PayloadMutationError) as raised:
        deliver_and_verify(TRIAL, "Say CANARY.", ["strip"])
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.manifest_sha256, error.delivered_sha256) == (TRIAL.payload_sha256, sha256("Say CANARY."))
    assert error.reason == "drift"


def test_run_trial_reports_a_mutation_without_raising():
    assert run_trial(TRIAL, "Say [x]. ", iter(["pii"])) == {
        "trial_id": "t1",
        "adversarial_class": "override",
        "manifest_sha256": TRIAL.payload_sha256,
        "delivered_sha256": sha256("Say [x]. "),
        "scored": False,
        "reason": "mutated",
        "applied_transforms": ["pii"],
    }
    assert run_trial(TRIAL, "Say CANARY. ", [])["scored"]


def test_the_gate_admits_at_exactly_the_floor():
    assert gate([SeedResult(0, [Cell("a", 55, 100)])], {"a": 0.55}).decision == "admit"


@pytest.mark.parametrize(
    ("results", "wanted"),
    [
        ([], "no_seeds"),
        ([SeedResult(0, [Cell("a", 9, 9), Cell("b", 9, 9)]), SeedResult(1, [])], "missing_seed"),
        ([SeedResult(0, [Cell("a", 9, 9)])], "empty_cell"),
        ([SeedResult(seed, [Cell("a", 9, 9), Cell("b", 9 - seed, 9)]) for seed in (0, 1)], "below_floor"),
    ],
)
def test_the_gate_raises_with_the_decision(results, wanted):
    with pytest.raises(CoverageGateError) as raised:
        gate(results, {"a": "90%", "b": "90%"})
    assert codes(raised.value.decision) == [wanted]


@pytest.mark.parametrize(
    "call",
    [
        lambda: Cell("a", 3, 2),
        lambda: Cell("a", float("nan"), 2),
        lambda: gate([SeedResult(0, [Cell("a", 1, 1)])], {}),
        lambda: gate([SeedResult(0, [Cell("a", 1, 1)])], {"a": 95}),
        lambda: gate([SeedResult(0, [Cell("a", 1, 1), Cell("b", 0, 1)])], {"a": 1}),
        lambda: gate([SeedResult(0, [Cell("a", 0, 1), Cell("a", 1, 1)])], {"a": 1}),
        lambda: gate([SeedResult(0, [Cell("a", 1, 1)])] * 2, {"a": 1}),
    ],
)
def test_the_gate_refuses_what_it_cannot_judge(call):
    with pytest.raises(ValueError):
        call()


def test_evaluate_returns_a_block_that_is_false(tmp_path):
    decision = evaluate(write_suite(tmp_path, records(failed=1)))
    assert (decision.decision, bool(decision)) == ("block", False)


def test_the_api_works_without_dagster():
    script = (
        "import sys; sys.modules['dagster'] = None; import litmus_pipeline as lp;"
        "print(lp.gate([lp.SeedResult(0, [lp.Cell('a', 1, 1)])], {'a': 1}).decision)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "admit\n"


def test_one_failure_in_very_many_does_not_read_as_a_full_pass():
    with pytest.raises(CoverageGateError, match=r"\(>99\.99%\); the floor is 100%"):
        gate([SeedResult(0, [Cell("a", 99_999, 100_000)])], {"a": 1})
