"""A release may add a column or a field, and still use what an earlier one stored."""

import json
from dataclasses import replace

import pytest

from litmus_pipeline.model.errors import StoreError
from litmus_pipeline.model.schemas import DeliveredPayloads, Record, records_table
from litmus_pipeline.model.table_model import TableModel
from litmus_pipeline.store import Store
from litmus_pipeline.store.checksummed import FORMAT, encode_table
from litmus_pipeline_tests.building import records

NEW_IN_FORMAT_2 = [
    "doubt",
    "may_resend",
    "met_limit",
    "replies_sha256",
    "not_shown",
    "models",
    "tools_offered",
    "input_tokens",
    "output_tokens",
]


class AnyColumns(TableModel):
    class Config:
        strict = False


@pytest.fixture
def stored(evaluation):
    evaluation(records())
    return Store().open("e")


def trial(**fields):
    return Record(seed=1, probe_id="p0", origin="log", delivered_payload="text", judge="rule", **fields)


def add(evaluation, *trials, **how):
    evaluation.delivered(1).add(encode_table(DeliveredPayloads, records_table(trials)), **how)


def add_without(lacking, evaluation, *trials):
    """As a release would that had none of these columns."""
    evaluation.delivered(1).add(encode_table(AnyColumns, records_table(trials).drop_columns(lacking)))


def test_a_record_that_is_read_again_with_a_new_column_is_not_stored_twice(stored):
    add_without(["models"], stored, trial(passed=True))
    for _ in range(2):
        add(stored, trial(passed=True, models=["candidate"]), trial(passed=False, models=["candidate"]))
    assert sorted(stored.evidence(1)["passed"].to_pylist()) == [False, True]


def logged(**fields):
    """As today's readers word a record."""
    return replace(trial(not_shown=[], response="No.", transcript='{"calls": []}'), **fields)


PASS, ERROR, DOUBT = {"passed": True}, {"error": "timeout"}, {"doubt": "unfinished"}


@pytest.mark.parametrize(
    ("then", "now", "added"),
    [
        (PASS, [PASS], 0),
        (PASS, [DOUBT], 0),
        (ERROR, [DOUBT | {"error": "worded anew"}], 0),
        (PASS, [PASS, {"passed": False}], 1),
        (PASS, [PASS | {"delivered_payload": "[removed]"}], 1),
        (PASS, [{"alteration": "context_changed"}], 1),
        (PASS, [PASS | {"judge": "another"}], 1),
        (PASS, [PASS | {"depth": 2}], 1),
        (PASS | ERROR, [PASS], 1),
        (ERROR, [DOUBT, PASS], 2),
    ],
)
def test_a_log_adds_to_format_1_only_a_new_arrival_or_verdict(stored, then, now, added):
    add_without(NEW_IN_FORMAT_2, stored, trial(**then))
    for _ in range(2):
        add(stored, *(logged(**fields) for fields in now), from_source=True)
    assert len(stored.evidence(1)) == 1 + added


def test_a_live_attempt_is_never_taken_for_one_of_format_1(stored):
    add_without(NEW_IN_FORMAT_2, stored, trial(**ERROR))
    add(stored, logged(**DOUBT))
    assert len(stored.evidence(1)) == 2


def test_records_that_differ_only_in_a_new_column_are_both_stored(stored):
    add(stored, trial(passed=True))
    add(stored, trial(passed=True, doubt="unfinished"))
    assert len(stored.evidence(1)) == 2


def test_fields_that_a_later_release_added_within_the_format_are_ignored(stored):
    for name in ("evaluation", "launch"):
        stored.write_document(name, stored.document(name) | {"added": 1})
    line = {"seed": 1, "probe_id": "p0", "origin": "request", "added": 1}
    (stored.folder / "journal" / 1).write("1-0123abcd.jsonl", json.dumps(line).encode() + b"\n")
    again = Store().open("e")
    again.settle_journal(1)
    assert (again.frozen, again.launch().rejudge, len(again.evidence(1))) == (stored.frozen, False, 1)


def test_an_evaluation_copied_from_a_store_of_a_later_format_is_refused(stored):
    stored.write_document("evaluation", stored.document("evaluation") | {"format": FORMAT + 1})
    with pytest.raises(StoreError, match="Upgrade"):
        Store().open("e")
