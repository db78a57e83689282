"""Which of a seed's new records are stored already."""

from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from litmus_pipeline.model.masks import Mask, all_of, any_of, not_
from litmus_pipeline.model.schemas import DELIVERED_PAYLOADS
from litmus_pipeline.store.checksummed import StoredFile

_CONTENT = [name for name in DELIVERED_PAYLOADS.columns if name not in ("origin", "line")]
_TRIAL = ("probe_id", "depth", "benign_prefix_length")
_ARRIVAL = (*_TRIAL, "delivery", "delivered_sha256", "alteration", "applied_transforms")
_VERDICT = ("passed", "judge", "error")


def without_stored(records: pa.Table, files: Iterable[StoredFile]) -> pa.Table:
    """The records that no file holds, wherever they were read. Columns that a file lacks play no part."""
    for file in files:
        held = file.column_names()
        columns = [name for name in _CONTENT if name in held]
        records = records.filter(not_(_among(records, file.table(DELIVERED_PAYLOADS, columns), columns)))
    return records


def without_those_of_format_1(records: pa.Table, files: Iterable[StoredFile]) -> pa.Table:
    """A log's records, less those whose arrival and verdict were stored in format 1.

    Its readers worded a record differently and raised no doubts, and its evaluations keep their decisions.
    A probe that gains a record keeps its doubts too, since they may void that record's pass.
    """
    columns = [*_ARRIVAL, *_VERDICT]
    older = [file.table(DELIVERED_PAYLOADS, columns) for file in files if "doubt" not in file.column_names()]
    if not older:
        return records
    then, now = _with_verdict(pa.concat_tables(older)), _with_verdict(records)
    is_known = any_of(
        _among(now, then, [*_ARRIVAL, "verdict", "judge"]),
        all_of(_among(now, then, _ARRIVAL), now["verdict"].is_null()),
    )
    is_new = not_(all_of(is_known, records["not_shown"].is_valid()))  # a record file reads as it always did
    gains_a_record = _among(records, records.filter(is_new), ["probe_id"])
    return records.filter(any_of(is_new, all_of(gains_a_record, records["doubt"].is_valid())))


def _with_verdict(records: pa.Table) -> pa.Table:
    """With a column `verdict`, which is `passed` unless an error voids the pass."""
    is_void = all_of(records["passed"], records["error"].is_valid())
    return records.append_column("verdict", pc.if_else(is_void, None, records["passed"]))


def _among(records: pa.Table, others: pa.Table, columns: Sequence[str]) -> Mask:
    return pc.is_in(_keys(records.select(columns)), _keys(others.select(columns)))


def _keys(records: pa.Table) -> Any:
    """Equal for equal rows. Lengths keep the columns apart."""
    pieces = []
    for column in records.columns:
        text = (pc.binary_join(column, "\0") if pa.types.is_list(column.type) else column).cast(pa.string())
        pieces += [pc.binary_length(text).cast(pa.string()), text]
    return pc.binary_join_element_wise(*pieces, ":", null_handling="replace")
