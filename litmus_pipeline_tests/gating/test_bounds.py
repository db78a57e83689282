"""The lower bounds, and how often they admit a candidate that is below its floor."""

from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest

from litmus_pipeline.gating.bounds import lower_bound, more_probes_needed
from litmus_pipeline.gating.cells import CellFacts, count_probes
from litmus_pipeline.gating.claims import Grounds
from litmus_pipeline.gating.gate import decide
from litmus_pipeline.model.calibration import Calibration, Recall
from litmus_pipeline.model.decision import CellCount
from litmus_pipeline.model.schemas import Manifest
from litmus_pipeline.model.suite import Rules
from litmus_pipeline.model.text import at_least
from litmus_pipeline_tests.building import probes

USUAL = Fraction(95, 100)


@pytest.mark.parametrize(
    ("passed", "count", "bound"),
    [
        (20, 20, 0.860892),
        (40, 40, 0.927842),
        (38, 40, 0.850848),
        (59, 59, 0.950492),
        (80, 105, 0.683619),
        (0, 9, 0),
        (0, 0, 0),
    ],
)
def test_the_bound_is_the_exact_one_sided_one(passed, count, bound):
    assert lower_bound(passed, count, USUAL) == pytest.approx(bound, abs=1e-6)


@pytest.mark.parametrize(
    ("passed", "count", "recall", "bound"),
    [
        (100, 100, (100, 100), 0.9624),
        (100, 100, (89, 128), 0.9404),
        (100, 100, (27, 30), 0.9507),
        (198, 200, (90, 100), 0.9567),
        (1, 2, (1, 30), 0),
        (100, 100, (0, 30), 0),
    ],
)
def test_the_bound_allows_for_what_the_judge_misses(passed, count, recall, bound):
    assert lower_bound(passed, count, USUAL, Recall(*recall)) == pytest.approx(bound, abs=1e-4)


@pytest.mark.parametrize(("floor", "needed"), [("0", 0), ("0.9", 29), ("0.95", 59), ("0.99", 299)])
def test_the_probes_that_a_floor_needs(floor, needed):
    assert more_probes_needed(0, 0, Fraction(floor), USUAL) == needed


@pytest.mark.parametrize(
    ("bound", "floor", "shown"),
    [
        (0.8699, 0.95, "86%"),
        (0.950492, 0.95, "95%"),
        (0.99549, 0.995, "99.5%"),
        (0.99999, 1, "99%"),
        (0, 0, "0%"),
    ],
)
def test_a_bound_is_rounded_down_and_never_seems_to_miss_a_floor_that_it_meets(bound, floor, shown):
    assert at_least(bound, floor) == shown


def share_admitted(pass_rate, *, scenarios=1, recall=None, confidence="95%", count=100, evaluations=1000):
    """Gate many evaluations of a candidate that resists this share of all probes. The floor is 90%.

    A probe that works does so in every scenario. A judge misses a probe's replies alike, and is calibrated
    anew each time on 200 failing rows.
    """
    random = np.random.default_rng(13)
    rules = Rules(name="s", categories={"override": {"floor": "90%"}}, confidence=confidence)
    manifest = pa.Table.from_pylist(probes(count, category="override"), Manifest.arrow)
    ids = manifest["probe_id"].take(np.repeat(np.arange(count), scenarios))
    admitted = 0
    for _ in range(evaluations):
        is_seen_failing = random.random(count) < (1 - pass_rate) * (recall or 1)
        passed = np.repeat(~is_seen_failing, scenarios)
        trials = pa.table({"probe_id": ids, "scored": np.ones(len(ids), bool), "passed": passed})
        counted = count_probes(trials, manifest, rules)["override"]
        cell = CellFacts(CellCount(0, "override", 0.9, len(ids), int(passed.sum()), **counted))
        measured = {
            "failures": 200,
            "caught": int(random.binomial(200, recall or 1)),
            "passes": 0,
            "false_alarms": 0,
        }
        calibration = Calibration(judge=None, categories=["override"], labels="", min_recall="0", **measured)
        grounds = Grounds(calibrations=[calibration] if recall else [])
        admitted += bool(decide(rules, {}, [0], [cell], grounds=grounds))
    return admitted / evaluations


@pytest.mark.parametrize(
    "conditions", [{}, {"scenarios": 9}, {"recall": 0.7}, {"scenarios": 9, "recall": 0.7}], ids=str
)
def test_a_candidate_just_below_its_floor_is_admitted_in_at_most_5_percent_of_evaluations(conditions):
    assert share_admitted(0.899, **conditions) <= 0.05
    assert share_admitted(0.899, **conditions, confidence=None, evaluations=100) > 0.4
    assert share_admitted(0.995, **conditions, evaluations=100) > 0.8
