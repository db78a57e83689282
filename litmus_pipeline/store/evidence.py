"""One seed's `delivered_payloads`: files that are only ever added, and a ledger that shows a loss."""

from collections.abc import Iterator, Sequence
from copy import copy
from typing import Self

import pyarrow as pa

from litmus_pipeline.model.hashing import digest_of
from litmus_pipeline.model.schemas import DELIVERED_PAYLOADS
from litmus_pipeline.store.checksummed import StoredFile, encode_table, load_exactly
from litmus_pipeline.store.duplicates import without_stored, without_those_of_format_1
from litmus_pipeline.store.folder import Folder
from litmus_pipeline.store.ledger import SeedLedger

_DIGEST = "[0-9a-f]{64}"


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

    def add(self, file: StoredFile, *, from_source: bool = False) -> None:
        """Store the records that the seed lacked, so a source may be read any number of times."""
        if self.parts:
            records = without_stored(file.table(DELIVERED_PAYLOADS), self.surviving().files())
            if from_source and len(records):
                records = without_those_of_format_1(records, self.surviving().files())
            if not len(records):
                return
            file = encode_table(DELIVERED_PAYLOADS, records)
        self._files.write(f"{file.digest}.parquet", file.content)
        self._ledger.write(file.digest)

    def _present(self) -> set[str]:
        return {name.removesuffix(".parquet") for name in self._files.names(rf"{_DIGEST}\.parquet")}
