import pyarrow as pa
import pytest

from litmus_pipeline.model.errors import SchemaError
from litmus_pipeline.model.schemas import VERIFIED_TRIALS
from litmus_pipeline.store.root import Store
from litmus_pipeline_tests.building import record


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
    [row] = stored.table(VERIFIED_TRIALS, 0).to_pylist()
    monkeypatch.setattr("pandera.config.CONFIG.validation_enabled", False)
    with pytest.raises(SchemaError):
        stored.write_table(
            VERIFIED_TRIALS, 0, pa.Table.from_pylist([row | change], VERIFIED_TRIALS.arrow), {}
        )
    assert stored.table(VERIFIED_TRIALS, 0).to_pylist() == [row]


def test_a_column_that_is_absent_extra_or_of_another_type_is_refused():
    empty = VERIFIED_TRIALS.arrow.empty_table()
    for table in (
        empty.drop_columns("origin"),
        empty.append_column("more", empty["seed"]),
        empty.set_column(0, "seed", empty["origin"]),
    ):
        with pytest.raises(SchemaError):
            VERIFIED_TRIALS.validate(table)
