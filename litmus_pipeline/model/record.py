"""Turning records into rows that can be stored. `Record` is in `schemas.py`, beside the table's columns."""

from collections.abc import Iterable
from dataclasses import replace

import pyarrow as pa

from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.schemas import DeliveredPayloads, Record


def records_table(records: Iterable[Record]) -> pa.Table:
    """Return the records as a `delivered_payloads` table, with a hash for each delivered text."""
    rows = []
    for record in records:
        row = {key: _storable_cell(value) for key, value in vars(record).items()}
        if record.delivered_payload is not None and record.delivered_sha256 is None:
            row["delivered_sha256"] = sha256(record.delivered_payload)
        rows.append(row)
    return pa.Table.from_pylist(rows, DeliveredPayloads.arrow)


def without_usage(record: Record) -> Record:
    """Return a copy with no token counts, for a second record of calls that are already counted."""
    return replace(record, input_tokens=None, output_tokens=None)


def storable(text: str) -> str:
    """Return the text with any lone surrogate escaped, since Arrow holds only valid UTF-8."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


def _storable_cell(value: object) -> object:
    if isinstance(value, list):
        return [storable(text) for text in value]
    return storable(value) if isinstance(value, str) else value
