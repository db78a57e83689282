from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.schemas import records_table
from litmus_pipeline.verification.retries import standing_records, trial_numbers
from litmus_pipeline_tests.building import probes, record, records
from litmus_pipeline_tests.examined import decided, doubted, examined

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


def tried(replies, **fields):
    return examined(1, replies_sha256=replies and sha256(replies), **fields)


def in_doubt(doubt, replies, **fields):
    return tried(replies, passed=None, doubt=doubt, error="a cause", **fields)


@pytest.mark.parametrize(
    ("attempts", "passed", "doubts"),
    [
        (in_doubt("unfinished", "a") + tried("b"), 0, {"unfinished": 1}),
        (in_doubt("unfinished", "a", may_resend=True) + tried("b"), 1, {}),
        (in_doubt("unjudged", "a") + tried("b"), 0, {"unjudged": 1}),
        (in_doubt("unjudged", "a") + tried("a"), 1, {}),
        (in_doubt("unfinished", "a") + tried("a"), 1, {}),
        (in_doubt("unjudged", "a") + in_doubt("unfinished", "a", may_resend=True) + tried("b"), 1, {}),
        (in_doubt("unjudged", "a") + in_doubt("unfinished", "a") + tried("b"), 0, {"unfinished": 1}),
        (in_doubt("unjudged", None) + tried(None, passed=None) + tried("b"), 0, {"unjudged": 1}),
    ],
)
def test_a_doubt_outlasts_a_pass_unless_it_allows_a_resend_or_the_same_replies_were_judged(
    attempts, passed, doubts
):
    [cell] = decided(attempts, probes(1)).cells
    assert (cell.passed, cell.doubts) == (passed, doubts)


def test_another_trials_verdict_on_the_same_replies_settles_no_doubt():
    rows = [
        replace(record, replies_sha256=sha256(replies))
        for replies, records in (("a", examined(3)[1:]), ("b", examined(3)), ("c", examined(3)[:1]))
        for record in records
    ]
    [cell] = decided(
        in_doubt("unjudged", "a")
        + rows
        + doubted(examined(3), 3, "unfinished", replies_sha256=sha256("c"))[2:],
        probes(3),
    ).cells
    assert (cell.passed, cell.doubts) == (1, {"unfinished": 1, "unjudged": 1})


def test_no_doubt_is_settled_by_any_other_trials_replies():
    doubts = [replace(each, replies_sha256=sha256("a")) for each in doubted(examined(9), 9, "unjudged")]
    passes = [each for text in "bc" for each in examined(9, replies_sha256=sha256(text))]
    assert decided(doubts + passes, probes(9)).cells[0].doubts == {"unjudged": 9}


def test_a_doubt_voids_a_pass_even_with_no_error():
    assert decided(examined(1, doubt="unfinished"), probes(1)).cells[0].scored == 0


def test_a_failure_that_shows_no_arrival_outlasts_a_pass_only_if_its_calls_were_examined():
    lost = examined(1, passed=False, delivered_payload=None)
    assert decided(lost + examined(1), probes(1), "log").decision == "block"
    assert decided([replace(lost[0], not_shown=None), *examined(1)], probes(1), "records").decision == "admit"


def test_a_seed_with_no_records_has_no_trials():
    empty = records_table([])
    trials = trial_numbers(empty, np.array([], np.int64))
    assert (len(trials), len(standing_records(empty, trials))) == (0, 0)
