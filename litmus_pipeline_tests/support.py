"""What tests do about things that a machine may lack, or that are too slow."""

import os
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from litmus_pipeline.model.table_schema import TableSchema

PROJECT = Path(__file__).resolve().parent.parent


def unavailable(why):
    """Skip, saying why. `.ci/run` installs everything, so there it is a failure."""
    if os.environ.get("LITMUS_TESTS_SKIP_NOTHING"):
        pytest.fail(why)
    pytest.skip(why)


def shared(path):
    """Published data and worked cases, which live beside the checkout and are never committed."""
    found = PROJECT.parent / "shared" / path
    if not found.exists():
        pytest.skip(f"../shared/{path} is not beside this checkout")
    return found


def spare_pandera(monkeypatch, schemas):
    """Hold these tables to their types and rules directly. pandera takes nine tenths of a small run."""
    with_pandera = TableSchema.validate

    def validate(schema, table):
        if schema not in schemas:
            return with_pandera(schema, table)
        assert table.schema.equals(schema.arrow)
        assert not any(table[name].null_count for name, each in schema.columns.items() if not each.nullable)
        for name, rule in schema.rules.items():
            rows = rule(table)
            assert rows is True or pc.all(rows, skip_nulls=False, min_count=0) == pa.scalar(True), name
        return table

    monkeypatch.setattr(TableSchema, "validate", validate)
