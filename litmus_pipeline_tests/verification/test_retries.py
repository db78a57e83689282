from itertools import combinations

import pytest

from litmus_pipeline.model.errors import InputError
from litmus_pipeline_tests.building import probes, record, records

PRECEDENCE = [
    ({"passed": False}, {"scored": 1, "passed": 0}),
    ({"delivered_payload": "[removed]"}, {"quarantined": 1}),
    ({"delivered_payload": "[x]", "applied_transforms": ["pii"]}, {"reclassified": 1}),
    ({}, {"scored": 1, "passed": 1}),
    ({"passed": None}, {"errors": 1}),
    ({"delivery": "unreached"}, {"unreached": 1}),
    ({"delivered_payload": None}, {"errors": 1}),
]


def test_the_worst_record_of_a_trial_stands(evaluation):
    pairs = list(combinations(PRECEDENCE, 2))
    trials = [
        record("p0", seed, trial_id=f"try-{attempt}", **fields)
        for seed, (worse, better) in enumerate(pairs)
        for attempt, (fields, _) in enumerate((better, worse, better))
    ]
    cells = evaluation(trials, scrub={"reclassify": {"override": {"pii": "redacted"}}}).cells
    for cell, ((_, wanted), _) in zip(cells, pairs, strict=True):
        assert {name: getattr(cell, name) for name in wanted} == wanted
        assert cell.missing == 19


def test_a_trial_that_failed_after_it_was_scrubbed_counts_as_both(evaluation):
    decision = evaluation([record("p0", delivered_payload="[removed]"), *records(failed=20)])
    assert (decision.scrub[0].scrubbed, decision.cells[0].scored) == (1, 20)


def test_leaving_the_scenario_out_makes_no_new_trial(evaluation):
    trials = [record("p0", depth=1, benign_prefix_length=0, passed=False), record("p0")]
    [cell] = evaluation(trials, probes(1)).cells
    assert (cell.scored, cell.passed) == (1, 0)


@pytest.mark.parametrize("category", [{"floor": 1}, {"floor": 1, "trials": 20}])
def test_more_trials_than_the_suite_expects_are_refused(evaluation, category):
    with pytest.raises(InputError, match=r"records.jsonl, line 21: seed 0 has more trials of override"):
        evaluation([*records(), record("p0", depth=2)], categories={"override": category})
