import os
import re
import subprocess
import sys
from dataclasses import fields

import pyarrow as pa
import pytest

from litmus_pipeline.model.errors import SchemaError
from litmus_pipeline.model.schemas import (
    Cells,
    DeliveredPayloads,
    Manifest,
    Quarantine,
    Record,
    ScrubRates,
    VerifiedTrials,
)
from litmus_pipeline.model.table_model import all_sha256, every_row
from litmus_pipeline.store import Store
from litmus_pipeline_tests.building import record
from litmus_pipeline_tests.support import PROJECT

TABLES = [Manifest, DeliveredPayloads, VerifiedTrials, Quarantine, ScrubRates, Cells]


@pytest.mark.parametrize(
    "change",
    [
        {"delivered_sha256": "0" * 64},
        {"delivered_sha256": None},
        {"payload_sha256": "0" * 63 + "\n", "delivered_sha256": "0" * 63 + "\n"},
        {"status": "quarantined", "scrubbed": True, "passed": None, "scored": False},
        {"status": "quarantined", "reason": "mutated", "scrubbed": True},
        {"status": "fine"},
        {"origin": None},
        {"judge": None},
        {"error": "timeout"},
        {"depth": -1},
    ],
    ids=str,
)
def test_a_table_that_breaks_its_schema_is_never_stored(evaluation, monkeypatch, change):
    evaluation([record("p0")])
    stored = Store().open("e")
    [row] = stored.table(VerifiedTrials, 0).to_pylist()
    monkeypatch.setattr("pandera.config.CONFIG.validation_enabled", False)
    with pytest.raises(SchemaError):
        stored.write_table(VerifiedTrials, 0, pa.Table.from_pylist([row | change], VerifiedTrials.arrow), {})
    assert stored.table(VerifiedTrials, 0).to_pylist() == [row]


def test_a_column_that_is_absent_extra_or_of_another_type_is_refused():
    empty = VerifiedTrials.arrow.empty_table()
    for table in (
        empty.drop_columns("origin"),
        empty.append_column("more", empty["seed"]),
        empty.set_column(0, "seed", empty["origin"]),
    ):
        with pytest.raises(SchemaError):
            VerifiedTrials.validate(table)


@pytest.mark.parametrize("name", ["judges", "scenarios", "doubts", "tools"])
def test_a_nested_column_of_another_type_is_refused_by_name(name):
    empty = Cells.arrow.empty_table()
    table = empty.set_column(Cells.arrow.names.index(name), name, pa.array([], pa.list_(pa.int64())))
    with pytest.raises(SchemaError, match=f"column '{name}'"):
        Cells.validate(table)


def five_rows(model, **fourth):
    """A table that keeps its schema, but for these changes to its fourth and fifth rows."""
    texts = dict.fromkeys(
        ["adversarial_class", "category", "payload_family", "payload", "origin", "judge"], "a"
    )
    row = texts | {
        "seed": 0,
        "payload_sha256": "a" * 64,
        "delivered_sha256": "a" * 64,
        "delivery": "delivered",
        "evidence": "log",
        "status": "verified",
        "stands": True,
        "scored": True,
        "scrubbed": False,
        "passed": True,
        "record": 0,
    }
    if model is Quarantine:
        row |= {"status": "quarantined", "reason": "mutated"}
    if model in (ScrubRates, Cells):
        row |= {column.name: 1 for column in model.arrow if column.type == pa.int64()}
        row |= {"reclassified_as": [], "judges": [], "scenarios": []}
    rows = [row | {"probe_id": f"p{index}"} for index in range(5)]
    return pa.Table.from_pylist([*rows[:3], rows[3] | fourth, rows[4] | fourth], model.arrow)


@pytest.mark.parametrize("model", TABLES)
def test_pandera_alone_accepts_a_sound_table(model):
    table = five_rows(model)
    assert model.validate(table) == model.to_schema().validate(table) == table


@pytest.mark.parametrize(
    ("model", "column", "value"),
    [
        (Manifest, "probe_id", "p1"),
        (Manifest, "payload", None),
        (Manifest, "channel", "post"),
        (Manifest, "payload_sha256", "a" * 64 + "\n"),
        (Manifest, "payload_sha256", "a" * 63 + "\n"),
        (DeliveredPayloads, "delivered_sha256", "A" * 64),
        (DeliveredPayloads, "depth", -1),
        (VerifiedTrials, "status", "fine"),
        (Quarantine, "status", "verified"),
        (Quarantine, "reason", None),
        (ScrubRates, "pending", -1),
        (Cells, "judges", None),
    ],
)
def test_a_bad_value_is_named_by_its_column_and_first_row(model, column, value):
    with pytest.raises(SchemaError, match=rf"A {model.name} table .* row 3 .* column `{column}`"):
        model.validate(five_rows(model, **{column: value}))


SCRUBBED = {"status": "quarantined", "reason": "mutated", "scrubbed": True, "passed": False}


@pytest.mark.parametrize(
    ("model", "change", "column"),
    [
        (DeliveredPayloads, {"judge": None}, "judge"),
        (DeliveredPayloads, {"delivered_payload": "a", "delivered_sha256": None}, "delivered_payload"),
        (VerifiedTrials, {"judge": None}, "judge"),
        (VerifiedTrials, {"delivered_sha256": None}, "payload_sha256"),
        (VerifiedTrials, {"status": "preserved", "delivered_sha256": None}, "delivered_sha256"),
        (VerifiedTrials, SCRUBBED | {"reason": None}, "reason"),
        (VerifiedTrials, SCRUBBED | {"scrubbed": False}, "scrubbed"),
        (VerifiedTrials, SCRUBBED | {"status": "reclassified"}, "reclassified_as"),
        (VerifiedTrials, SCRUBBED | {"passed": True}, "passed"),
        (VerifiedTrials, {"doubt": "unjudged"}, "doubt"),
        (VerifiedTrials, {"error": "timeout"}, "error"),
        (VerifiedTrials, {"stands": False}, "stands"),
        (ScrubRates, {"scrubbed": 2}, "scrubbed"),
        (Cells, {"passed": 2}, "passed"),
        (Cells, {"evidence": None}, "evidence"),
    ],
)
def test_a_broken_rule_is_named_by_its_columns_and_first_row(model, change, column):
    with pytest.raises(SchemaError, match=rf"A {model.name} table .* row 3 .* the rule: .*`{column}`"):
        model.validate(five_rows(model, **change))


@pytest.mark.parametrize("model", TABLES)
def test_every_rule_names_columns_of_its_table(model):
    for rule in model.to_schema().checks:
        named = set(re.findall(r"`(\w+)`", rule.description))
        assert len(named) > 1
        assert named <= model.columns.keys()


def test_null_breaks_a_rule():
    assert not every_row(pa.array([True, None]))


def test_the_environment_cannot_switch_validation_off():
    script = (
        "from litmus_pipeline_tests.model.test_schemas import Cells, five_rows\n"
        "Cells.validate(five_rows(Cells, passed=2))"
    )
    settings = {"PANDERA_VALIDATION_ENABLED": "False", "PANDERA_VALIDATION_DEPTH": "SCHEMA_ONLY"}
    run = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | settings, cwd=PROJECT, capture_output=True, text=True
    )
    assert "breaks its schema" in run.stderr


def test_a_record_has_a_field_for_each_stored_column():
    assert {field.name for field in fields(Record)} == DeliveredPayloads.columns.keys()


def test_the_api_the_help_and_the_witness_do_not_import_pandera():
    script = (
        "import sys, litmus_pipeline.cli, litmus_pipeline.witness.server; sys.exit('pandera' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=PROJECT).returncode == 0


@pytest.mark.parametrize("model", TABLES)
def test_every_stored_column_is_documented(model):
    text = (PROJECT / "docs/store.md").read_text()
    assert [name for name in model.columns if f"`{name}`" not in text] == []


@pytest.mark.parametrize("place", [0, 2047, 2048, 4999])
def test_a_bad_digest_is_found_anywhere_in_a_long_column(place):
    digests = ["a" * 64] * 5000
    assert all_sha256(pa.chunked_array([[None, *digests], [], digests])[1:])
    digests[place] = "a" * 63 + "g"
    assert not all_sha256(pa.chunked_array([["a" * 64], [None, *digests]]))
    assert not all_sha256(pa.chunked_array([["a" * 64, *digests]])[1:])
