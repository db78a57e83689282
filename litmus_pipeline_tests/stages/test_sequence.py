"""Which step of an evaluation runs next."""

import pytest

from litmus_pipeline.stages.sequence import GATE_STEP, MANIFEST_STEP, Step, next_steps, run_steps
from litmus_pipeline.store import Store
from litmus_pipeline_tests.building import records

SEEDS = [Step("run_seed", 0), Step("run_seed", 1)]


def after(*done):
    return next_steps(Store(), "e", lambda step: step in done)


def test_the_manifest_comes_first_and_the_gate_waits_for_every_seed(evaluation):
    assert after() == [MANIFEST_STEP]
    evaluation(records() + records(seed=1))
    assert after(MANIFEST_STEP) == SEEDS
    assert after(MANIFEST_STEP, SEEDS[1], GATE_STEP) == [SEEDS[0]]
    assert after(MANIFEST_STEP, *SEEDS) == [GATE_STEP]
    assert after(MANIFEST_STEP, *SEEDS, GATE_STEP) == []


def test_a_halted_evaluation_goes_straight_to_its_gate(evaluation):
    evaluation(records(scrubbed=2) + records(seed=1))
    assert after(MANIFEST_STEP) == [GATE_STEP]


def test_a_seed_that_appears_while_others_run_is_run_before_the_gate(evaluation):
    evaluation(records())
    ran = []

    def run(step):
        ran.append(step)
        if step == SEEDS[0]:
            Store().open("e").add_seeds([1])

    run_steps(Store(), "e", run)
    assert ran == [MANIFEST_STEP, *SEEDS, GATE_STEP]


def test_a_seed_that_fails_without_a_halt_stops_the_run_before_the_gate(evaluation):
    evaluation(records())
    ran = []

    def run(step):
        ran.append(step)
        if step == SEEDS[0]:
            raise OSError("The disk is full.")

    with pytest.raises(OSError, match="full"):
        run_steps(Store(), "e", run)
    assert GATE_STEP not in ran
