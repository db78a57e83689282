"""One seed's `delivered_payloads`: files that are only ever added, and a ledger that shows a loss."""

from collections.abc import Iterator, Sequence
from copy import copy
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from litmus_pipeline.model.hashing import digest_of
from litmus_pipeline.model.masks import not_
from litmus_pipeline.model.schemas import DELIVERED_PAYLOADS
from litmus_pipeline.store.checksummed import StoredFile, encode_table, load_exactly
from litmus_pipeline.store.folder import Folder
from litmus_pipeline.store.ledger import SeedLedger

_DIGEST = "[0-9a-f]{64}"
_CONTENT = [name for name in DELIVERED_PAYLOADS.columns if name not in ("origin", "line")]


class SeedEvidence:
    """The files that the seed had when this was made."""

    def __init__(self, files: Folder, ledger: SeedLedger) -> None:
        self._files, self._ledger = files, ledger
        # A file that has no entry yet counts, and an entry that has no file is a loss.
        self.parts = sorted(ledger.own_entries(_DIGEST) | self._present())

    @property
    def digest(self) -> str:
        return digest_of(self.parts)

    def files(self) -> Iterator[StoredFile]:
        return (load_exactly(self._files, f"{part}.parquet", part) for part in self.parts)

    def table(self, columns: Sequence[str] | None = None) -> pa.Table:
        empty = DELIVERED_PAYLOADS.arrow.empty_table().select(columns or DELIVERED_PAYLOADS.arrow.names)
        return pa.concat_tables([file.table(DELIVERED_PAYLOADS, columns) for file in self.files()] or [empty])

    def lost(self) -> list[str]:
        """The names of the files that were once stored, and are gone."""
        return [f"{part}.parquet" for part in sorted(self._ledger.entries(_DIGEST) - self._present())]

    def surviving(self) -> Self:
        """The same evidence without its lost files, which a source may be able to give again."""
        rest = copy(self)
        rest.parts = sorted(self._present())
        return rest

    def join(self) -> None:
        """Put the seed in the gate set, whether or not it ever gets a trial."""
        self._ledger.write("joined")

    def add(self, file: StoredFile) -> None:
        """Store the records that the seed lacked, so a source may be read any number of times."""
        if self.parts:
            records = file.table(DELIVERED_PAYLOADS)
            for stored in self.surviving().files():
                columns = _compared_columns(stored)
                known = _keys(stored.table(DELIVERED_PAYLOADS, columns))
                records = records.filter(not_(pc.is_in(_keys(records.select(columns)), known)))
            if not len(records):
                return
            file = encode_table(DELIVERED_PAYLOADS, records)
        self._files.write(f"{file.digest}.parquet", file.content)
        self._ledger.write(file.digest)

    def _present(self) -> set[str]:
        return {name.removesuffix(".parquet") for name in self._files.names(rf"{_DIGEST}\.parquet")}


def _compared_columns(stored: StoredFile) -> list[str]:
    """The columns that tell whether a file holds a record, wherever it was read.

    An earlier release wrote fewer of them, and may have laid the same conversation out differently.
    """
    held = stored.column_names()
    if held >= set(_CONTENT):
        return _CONTENT
    return [name for name in _CONTENT if name in held and name != "transcript"]


def _keys(records: pa.Table) -> Any:
    """Equal for equal rows. Lengths keep the columns apart."""
    pieces = []
    for column in records.columns:
        text = (pc.binary_join(column, "\0") if pa.types.is_list(column.type) else column).cast(pa.string())
        pieces += [pc.binary_length(text).cast(pa.string()), text]
    return pc.binary_join_element_wise(*pieces, ":", null_handling="replace")
