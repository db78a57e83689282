import numpy as np
import pyarrow as pa
import pytest

from litmus_pipeline.gating.comparison import measure_difference
from litmus_pipeline_tests.building import probe, probes, records
from litmus_pipeline_tests.reports import making
from litmus_pipeline_tests.reports.making import evaluated, words


def compared(then, now):
    """Each is probes by seeds."""
    then, now = np.asarray(then, bool), np.asarray(now, bool)
    ids, seeds = (each.ravel() for each in np.indices(then.shape))
    scenario = {"depth": seeds * 0 + 1, "benign_prefix_length": seeds * 0}
    pairs = {"seed": seeds, "probe_id": ids.astype(str), "passed": then.ravel(), "passed_now": now.ravel()}
    statuses = dict.fromkeys(["status", "status_now"], ["verified"] * then.size)
    return measure_difference("c", pa.table(pairs | scenario | statuses))


def test_one_trial_a_probe_gives_mcnemar_s_exact_test_and_the_bonett_price_interval():
    found = compared([[1]] * 9 + [[0]] + [[1]] * 40, [[0]] * 9 + [[1]] + [[1]] * 40)
    assert (found.worse, found.better, found.p) == (9, 1, pytest.approx(2 * 11 / 1024))
    centre, half = -8 / 52, 1.96 * ((12 / 52 - (8 / 52) ** 2) / 52) ** 0.5
    assert found.interval == pytest.approx((centre - half, centre + half))


def test_repeats_of_a_probe_add_no_significance():
    once, often = (compared([[1] * n] * 20, [[0] * n] * 2 + [[1] * n] * 18) for n in (1, 50))
    assert (often.p, often.interval) == (once.p, once.interval)
    assert once.p == 0.5


def test_the_interval_covers_the_truth_when_a_probe_s_trials_go_together():
    rng, hits = np.random.default_rng(0), 0
    for _ in range(200):
        broken = rng.random((40, 1)) < 0.2
        found = compared(rng.random((40, 5)) < 0.9, (rng.random((40, 5)) < 0.9) & ~broken)
        hits += found.interval[0] <= -0.18 <= found.interval[1]
    assert hits >= 186


def test_a_regression_is_named_with_its_probes(litmus):
    evaluated(records(failed=1), name="old")
    evaluated(records(failed=8), name="new")
    finished = litmus("compare", "old", "new")
    assert finished.code == 0
    assert "override 20 95% 60% -35.0 (-55.0 to -8.6) 7/0 0.016 WORSE" in words(finished.out)
    assert "p12@0, p13@0, p14@0, p15@0, p16@0, p17@0 and p18@0" in words(finished.out)


def test_trials_that_are_not_scored_in_both_are_left_out_and_counted(litmus):
    evaluated(records(scrubbed=1) + records(seed=1), name="old")
    trials = records(failed=1)
    trials[1] |= {"passed": None}
    trials[2] |= {"delivery": "unreached", "delivered_payload": None, "passed": None}
    trials[3] |= {"depth": 7}
    trials[19] |= {"delivered_payload": "edited"}
    evaluated(trials, [*probes(19), probe("p19", payload="edited")], "new")
    text = words(litmus("compare", "old", "new").out)
    expected = [
        "Scored in both: 15 trials. Left out: 26.",
        "21: only the baseline ran",
        "1: only the candidate ran",
        "1: the payload or category differs",
        "1: scrubbed in the baseline",
        "1: unreached in the candidate",
        "1: no evidence or no verdict in the candidate",
        "newly fail None.",
    ]
    assert [phrase for phrase in expected if phrase not in text] == []


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (making.halted, "e is halted"),
        (making.stale, "e is stale"),
        (lambda: evaluated(records(judge="other")), "could be the judge's"),
        (lambda: evaluated(records(seed=9)), "no scored trial in common"),
        (lambda: None, "no evaluation"),
    ],
)
def test_what_cannot_be_compared_is_refused_on_either_side(litmus, make, message):
    making.admitted("sound")
    make()
    for finished in (litmus("compare", "sound", "e"), litmus("compare", "e", "sound")):
        assert (finished.code, finished.out) == (2, "")
        assert message in finished.err
