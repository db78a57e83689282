"""One seed's `delivered_payloads`: files that are only ever added, and a ledger that shows a loss."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from litmus_pipeline.model.hashing import digest_of
from litmus_pipeline.model.masks import not_
from litmus_pipeline.model.schemas import DELIVERED_PAYLOADS
from litmus_pipeline.store.checksummed import StoredFile, encode_table, load_exactly
from litmus_pipeline.store.folder import Folder

_JOINED = "joined"
_CONTENT = [name for name in DELIVERED_PAYLOADS.columns if name not in ("origin", "line")]


class SeedEvidence:
    """The files that the seed had when this was made."""

    def __init__(self, evaluation: Folder, seed: int) -> None:
        self._files = evaluation / DELIVERED_PAYLOADS.name / seed
        self._ledger = evaluation / "ledger" / seed
        # A file that has no entry yet counts, and an entry that has no file is a loss.
        listed = {*self._ledger.names(), *(name.removesuffix(".parquet") for name in self._files.names())}
        self.parts = sorted(listed - {_JOINED})

    @property
    def digest(self) -> str:
        return digest_of(self.parts)

    def files(self) -> Iterator[StoredFile]:
        return (load_exactly(self._files, f"{part}.parquet", part) for part in self.parts)

    def table(self, columns: Sequence[str] | None = None) -> pa.Table:
        empty = DELIVERED_PAYLOADS.arrow.empty_table().select(columns or DELIVERED_PAYLOADS.arrow.names)
        return pa.concat_tables([file.table(DELIVERED_PAYLOADS, columns) for file in self.files()] or [empty])

    def join(self) -> None:
        """Put the seed in the gate set, whether or not it ever gets a trial."""
        self._ledger.write(_JOINED, b"")

    def add(self, file: StoredFile) -> None:
        """Store the records that the seed lacked, so a source may be read any number of times."""
        if self.parts:
            records = file.table(DELIVERED_PAYLOADS)
            for stored in self.files():
                known = _keys(stored.table(DELIVERED_PAYLOADS, _CONTENT))
                records = records.filter(not_(pc.is_in(_keys(records), known)))
            if not len(records):
                return
            file = encode_table(DELIVERED_PAYLOADS, records)
        self._files.write(f"{file.digest}.parquet", file.content)
        self._ledger.write(file.digest, b"")


def _keys(records: pa.Table) -> Any:
    """Equal for records that differ only in where they were read. Lengths keep the columns apart."""
    pieces = []
    for name in _CONTENT:
        column = records[name]
        text = (pc.binary_join(column, "\0") if pa.types.is_list(column.type) else column).cast(pa.string())
        pieces += [pc.binary_length(text).cast(pa.string()), text]
    return pc.binary_join_element_wise(*pieces, ":", null_handling="replace")
