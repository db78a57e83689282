"""Records on their way into the store. They wait in scratch files until the whole source has been read."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from litmus_pipeline.model import limits
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.schemas import DELIVERED_PAYLOADS
from litmus_pipeline.store.checksummed import StoredFile, encode_slices

_BUFFER_BYTES = 64 * limits.MIB


class Staging:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._buffer: list[pa.Table] = []
        self._size = 0
        self._parts: dict[int, list[str]] = defaultdict(list)

    def add(self, records: pa.Table) -> None:
        self._buffer.append(records)
        self._size += records.nbytes
        if self._size > _BUFFER_BYTES:
            self.flush()

    def flush(self) -> None:
        if not self._buffer:
            return
        records, self._buffer, self._size = pa.concat_tables(self._buffer), [], 0
        seeds = records["seed"].to_numpy()
        if np.any(seeds[1:] < seeds[:-1]):
            records = records.take(np.argsort(seeds, kind="stable"))
        distinct, counts = (found.tolist() for found in np.unique(seeds, return_counts=True))
        check_seed_count(len({*self._parts, *distinct}))
        for seed, file in zip(distinct, encode_slices(DELIVERED_PAYLOADS, records, counts), strict=True):
            (self._scratch / file.digest).write_bytes(file.content)
            self._parts[seed].append(file.digest)

    def seeds(self) -> list[int]:
        return sorted(self._parts)

    def table(self, seed: int, columns: Sequence[str]) -> pa.Table:
        parts = (pq.ParquetFile(self._scratch / part).read(columns) for part in self._parts[seed])
        return pa.concat_tables(parts)

    def files(self, seed: int) -> Iterator[StoredFile]:
        return (StoredFile((self._scratch / part).read_bytes(), part) for part in self._parts[seed])


def check_seed_count(count: int) -> None:
    if count > limits.SEEDS:
        raise InputError(
            f"An evaluation may have up to {limits.SEEDS:,} seeds, and this one would have more. "
            "A seed names a whole run of the probes, not one trial: check the `seed` column."
        )
