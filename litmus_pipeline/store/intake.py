"""The store's side of taking in a recorded source: staging its records, and noting how far the intake got."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from litmus_pipeline.files.batching import batched_by_size
from litmus_pipeline.files.threads import write_behind
from litmus_pipeline.model import limits
from litmus_pipeline.model.columns import with_columns
from litmus_pipeline.model.errors import InputError, StoreError
from litmus_pipeline.model.schemas import DeliveredPayloads
from litmus_pipeline.store.checksummed import StoredFile, encode_slices
from litmus_pipeline.store.evidence import SeedEvidence
from litmus_pipeline.store.ledger import Documents

_BUFFER_BYTES = 64 * limits.MIB


class Staging:
    """Holds a source's records in scratch files, by seed, until the whole source has been read."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._parts: dict[int, list[str]] = defaultdict(list)

    def fill(self, batches: Iterable[pa.Table]) -> None:
        """Take in all of the source's records. Batches are joined, so that no seed gets many small files."""
        buffers = batched_by_size(batches, lambda records: records.nbytes, _BUFFER_BYTES)
        write_behind(self._write, map(pa.concat_tables, buffers))

    def _write(self, records: pa.Table) -> None:
        """Write the records as one file for each seed."""
        row_seeds = records["seed"].to_numpy()
        if np.any(row_seeds[1:] < row_seeds[:-1]):
            filled = [name for name in records.column_names if records[name].null_count < len(records)]
            in_order = records.select(filled).take(np.argsort(row_seeds, kind="stable"))
            records = with_columns(in_order, records.schema, records.column_names)
        seeds, counts = np.unique(row_seeds, return_counts=True)
        check_seed_count(len({*self._parts, *seeds.tolist()}))
        files = encode_slices(DeliveredPayloads, records, counts.tolist())
        for seed, file in zip(seeds.tolist(), files, strict=True):
            try:
                (self._scratch / file.digest).write_bytes(file.content)
            except OSError as error:
                raise StoreError(
                    f"The source's records cannot be kept in {self._scratch.parent} while it is read: "
                    f"{error.strerror}. Set TMPDIR to a folder that has room for them."
                ) from error
            self._parts[seed].append(file.digest)

    def seeds(self) -> list[int]:
        return sorted(self._parts)

    def table(self, seed: int, columns: Sequence[str]) -> pa.Table:
        parts = (pq.ParquetFile(self._scratch / part).read(columns) for part in self._parts[seed])
        return pa.concat_tables(parts)

    def take_files(self, seed: int) -> Iterator[StoredFile]:
        """Yield the seed's files, and delete each, so that the source is never on the disk twice."""
        for part in dict.fromkeys(self._parts[seed]):
            file = StoredFile((self._scratch / part).read_bytes(), part)
            (self._scratch / part).unlink()
            yield file


class IntakeState:
    """An evaluation's `intake.json`: whether its source was stored whole, and in which files.

    A resumed run reads the source again unless `is_complete`. A fingerprint changes when the source does.
    """

    def __init__(self, documents: Documents, evidence_of: Callable[[int], SeedEvidence]) -> None:
        self._documents = documents
        self._evidence_of = evidence_of

    def begin(self) -> None:
        """Note that the source is being read. The gate cannot admit from now until `finish`."""
        self._documents.write("intake", {"fingerprint": None})

    def finish(self, fingerprint: str, seeds: Iterable[int]) -> None:
        """Note that the files which these seeds have now hold the whole source."""
        parts = {seed: self._present_parts(seed) for seed in seeds}
        self._documents.write("intake", {"fingerprint": fingerprint, "parts": parts})

    def was_cut_short(self) -> bool:
        """True if the source could not be read or stored to its end. The rest may hold the failures."""
        return self._read() == {"fingerprint": None}

    def is_complete(self, fingerprint: str, seed: int | None = None) -> bool:
        """True if this source was stored whole, and the files of one seed, or of all, are still there."""
        state = self._read()
        if state.get("fingerprint") != fingerprint or "parts" not in state:
            return False
        return all(
            set(parts) <= set(self._present_parts(int(listed_seed)))
            for listed_seed, parts in state["parts"].items()
            if seed in (None, int(listed_seed))
        )

    def fingerprint(self) -> str | None:
        """Return the source's fingerprint as of the last intake, if that one finished."""
        return self._read().get("fingerprint")

    def is_of_format_1(self) -> bool:
        """True if the last intake did not list its files, so that it cannot show their loss."""
        return "parts" not in self._read()

    def _read(self) -> dict[str, Any]:
        return self._documents.read("intake") or {}

    def _present_parts(self, seed: int) -> list[str]:
        return self._evidence_of(seed).surviving().parts


def check_seed_count(count: int) -> None:
    """Raise InputError if an evaluation may not have this many seeds."""
    if count > limits.SEEDS:
        raise InputError(
            f"An evaluation may have up to {limits.SEEDS:,} seeds, and this one would have more. "
            "A seed names a whole run of the probes, not one trial: check the `seed` column."
        )
