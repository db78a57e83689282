"""One seed's evidence: its `delivered_payloads`, in Parquet files that are only ever added.

No record is changed or removed, so a retry or a resume can never undo a failure or a scrub. Adding a record
that is stored already does nothing. So a resumed run may read a source again, or settle a journal again,
and nothing counts twice. Each file is named by its checksum and entered in the ledger, so that a loss shows.
"""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from litmus_pipeline.model.hashing import digest_of
from litmus_pipeline.model.masks import Mask, NumpyArray, all_of, any_of, not_
from litmus_pipeline.model.schemas import DeliveredPayloads
from litmus_pipeline.store.checksummed import StoredFile, encode_table, read_by_digest
from litmus_pipeline.store.folder import Folder
from litmus_pipeline.store.ledger import SeedLedger

_DIGEST = "[0-9a-f]{64}"

_CONTENT_COLUMNS = [name for name in DeliveredPayloads.columns if name not in ("origin", "line")]
_TRIAL_COLUMNS = ["probe_id", "depth", "benign_prefix_length"]
_ARRIVAL_COLUMNS = [*_TRIAL_COLUMNS, "delivery", "delivered_sha256", "alteration", "applied_transforms"]


class SeedEvidence:
    """One seed's files of records, as they were listed when this object was made."""

    def __init__(self, folder: Folder, ledger: SeedLedger) -> None:
        self._folder = folder
        self._ledger = ledger
        self.parts = sorted(ledger.entries_inside(_DIGEST) | self._present_parts())
        """The files' checksums. A file with no entry yet counts. So does a lost one: reading it raises."""

    @property
    def digest(self) -> str:
        """A digest of the whole evidence, by which a derived table shows that it is up to date."""
        return digest_of(self.parts)

    def files(self) -> Iterator[StoredFile]:
        return (read_by_digest(self._folder, part) for part in self.parts)

    def table(self, columns: Sequence[str] | None = None) -> pa.Table:
        """Read all the records, with the files in order of name."""
        if not self.parts:
            return DeliveredPayloads.arrow.empty_table().select(columns or DeliveredPayloads.arrow.names)
        return pa.concat_tables([file.table(DeliveredPayloads, columns) for file in self.files()])

    def rows(self, positions: NumpyArray, columns: Sequence[str] | None = None) -> pa.Table:
        """Read the records at these positions of `table`, which ascend, and decode few others."""
        pieces = []
        for file in self.files():
            pieces.append(file.rows(DeliveredPayloads, positions, columns))
            positions = positions - file.row_count()
        return pa.concat_tables(pieces) if pieces else self.table(columns)

    def add(self, file: StoredFile, *, from_source: bool = False) -> None:
        """Store those of the file's records that the seed does not have yet."""
        if self.parts:
            records = _drop_stored(file.table(DeliveredPayloads), self.surviving().files())
            if from_source and len(records):
                records = _drop_stored_in_format_1(records, self.surviving().files())
            if not len(records):
                return
            file = encode_table(DeliveredPayloads, records)
        self._folder.write(f"{file.digest}.parquet", file.content)
        self._ledger.write(file.digest)

    def add_to_gate_set(self) -> None:
        """Make the gate wait for this seed, whether or not it ever gets a trial."""
        self._ledger.write("joined")

    def lost_files(self) -> list[str]:
        """Return the names of the files that either ledger lists, and that are gone."""
        return [f"{part}.parquet" for part in sorted(self._ledger.entries(_DIGEST) - self._present_parts())]

    def surviving(self) -> Self:
        """Return the same evidence without its lost files, which a source may be able to give again."""
        rest = copy(self)
        rest.parts = sorted(self._present_parts())
        return rest

    def _present_parts(self) -> set[str]:
        return {name.removesuffix(".parquet") for name in self._folder.names(rf"{_DIGEST}\.parquet")}


def _drop_stored(records: pa.Table, files: Iterable[StoredFile]) -> pa.Table:
    """Return the records that none of the files holds.

    Where a record was read from plays no part, and nor do the columns that an older file lacks.
    """
    for file in files:
        stored_columns = file.column_names()
        columns = [name for name in _CONTENT_COLUMNS if name in stored_columns]
        is_stored = _has_match(records, file.table(DeliveredPayloads, columns), columns)
        records = records.filter(not_(is_stored))
    return records


def _drop_stored_in_format_1(records: pa.Table, files: Iterable[StoredFile]) -> pa.Table:
    """Return a log's records, less those whose arrival and verdict were stored in format 1.

    That release worded a log's records differently and raised no doubts, so they never match exactly. Its
    evaluations must keep their decisions when the log is read again.
    """
    columns = [*_ARRIVAL_COLUMNS, "passed", "judge", "error"]
    older = [file.table(DeliveredPayloads, columns) for file in files if "doubt" not in file.column_names()]
    if not older:
        return records
    stored = _with_verdict(pa.concat_tables(older))
    incoming = _with_verdict(records)
    has_same_verdict = _has_match(incoming, stored, [*_ARRIVAL_COLUMNS, "verdict", "judge"])
    adds_no_verdict = all_of(_has_match(incoming, stored, _ARRIVAL_COLUMNS), incoming["verdict"].is_null())
    is_from_log = records["not_shown"].is_valid()  # a record file reads as it always did
    is_new = not_(all_of(is_from_log, any_of(has_same_verdict, adds_no_verdict)))

    # A probe that gains a record keeps its doubts too, since they may void that record's pass.
    probe_gains_record = _has_match(records, records.filter(is_new), ["probe_id"])
    return records.filter(any_of(is_new, all_of(probe_gains_record, records["doubt"].is_valid())))


def _with_verdict(records: pa.Table) -> pa.Table:
    """Add a column `verdict`, which is `passed`, or null if an error voids the pass."""
    is_void = all_of(records["passed"], records["error"].is_valid())
    return records.append_column("verdict", pc.if_else(is_void, None, records["passed"]))


def _has_match(records: pa.Table, others: pa.Table, columns: Sequence[str]) -> Mask:
    """True for each record that equals one of the others in these columns."""
    return pc.is_in(_row_keys(records.select(columns)), _row_keys(others.select(columns)))


def _row_keys(records: pa.Table) -> Any:
    """Return one text for each row, which is equal for equal rows. Lengths keep the columns apart."""
    pieces = []
    for column in records.columns:
        if pa.types.is_list(column.type):
            column = pc.binary_join(column, "\0")
        text = column.cast(pa.string())
        pieces += [pc.binary_length(text).cast(pa.string()), text]
    return pc.binary_join_element_wise(*pieces, ":", null_handling="replace")
