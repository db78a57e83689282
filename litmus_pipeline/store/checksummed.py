"""The store's file format: Parquet and JSON files that carry their own checksum, so that any damage shows.

The checksum stands after the file's last `litmus-blake3:`, and is the BLAKE3 digest of all its other bytes.
Every read checks it, and SHA-256 is five times slower on a CPU with no instructions for it.

Within one format, a release may add columns and fields. A reader fills in those that a file lacks.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq
from blake3 import blake3

from litmus_pipeline.model import limits
from litmus_pipeline.model.columns import with_columns
from litmus_pipeline.model.errors import DamagedError, StoreError, quoted
from litmus_pipeline.model.masks import NumpyArray
from litmus_pipeline.model.table_model import TableModel
from litmus_pipeline.store.folder import Bytes, Folder

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

FORMAT = 2
"""The version of the store's format. It rises only for a change that an older release must not ignore."""

_CHECKSUM_PREFIX = b"litmus-blake3:"
_DIGEST_LENGTH = 64
_BLANK_CHECKSUM = _CHECKSUM_PREFIX.decode() + "0" * _DIGEST_LENGTH
_TAIL_BYTES = 16_384
"""The checksum stands within this many bytes of the file's end."""
_BATCH_BYTES = 4 * limits.MIB

_LONG_TEXTS = (
    "payload",
    "delivered_payload",
    "system_prompt",
    "extra",
    "response",
    "transcript",
    "for_rejudging",
)
"""The columns that are worth compressing."""

_SELDOM_REPEATED = (
    "probe_id",
    "trial_id",
    "line",
    "record",
    "payload_sha256",
    "delivered_sha256",
    *_LONG_TEXTS,
)
"""The columns that are not worth a dictionary."""

_Dataclass = TypeVar("_Dataclass", bound="DataclassInstance")


@dataclass(frozen=True)
class StoredFile:
    """The bytes of a Parquet or JSON file, and the checksum that they hold."""

    content: Bytes
    digest: str

    def document(self) -> dict[str, Any]:
        """Parse a JSON file, and leave out its checksum."""
        return {key: value for key, value in json.loads(bytes(self.content)).items() if key != "checksum"}

    def table(self, schema: type[TableModel], columns: Sequence[str] | None = None) -> pa.Table:
        """Read a Parquet file in today's schema. A column that was added after it was written is null."""
        file = self._parquet()
        wanted = columns or schema.arrow.names
        table = file.read(_stored_columns(file, wanted), use_threads=False)
        return with_columns(table, schema.arrow, wanted)

    def batches(
        self, schema: type[TableModel], columns: Sequence[str] | None = None, most_rows: int | None = None
    ) -> Iterator[pa.Table]:
        """Yield what `table` returns in pieces, so that long texts are never all in memory."""
        file = self._parquet()
        wanted = columns or schema.arrow.names
        groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
        size = sum(group.total_byte_size for group in groups)
        rows = max(_BATCH_BYTES * file.metadata.num_rows // max(size, _BATCH_BYTES), 1)
        for batch in file.iter_batches(
            min(rows, most_rows or rows), columns=_stored_columns(file, wanted), use_threads=False
        ):
            yield with_columns(pa.Table.from_batches([batch]), schema.arrow, wanted)

    def rows(
        self, schema: type[TableModel], positions: NumpyArray, columns: Sequence[str] | None = None
    ) -> pa.Table:
        """Read the rows at these positions, which ascend. Any that lie outside the file are passed over."""
        pieces = [schema.arrow.empty_table().select(columns or schema.arrow.names)]
        positions = positions[(positions >= 0) & (positions < self.row_count())]
        batches = self.batches(schema, columns, most_rows=int(positions.max(initial=0)) + 1)
        while len(positions):
            batch = next(batches)
            is_inside = positions < len(batch)
            pieces.append(batch.take(positions[is_inside]))
            positions = positions[~is_inside] - len(batch)
        return pa.concat_tables(pieces, promote_options="default")

    def row_count(self) -> int:
        return int(pq.read_metadata(pa.BufferReader(self.content)).num_rows)

    def column_names(self) -> set[str]:
        """Return the columns that a Parquet file was written with."""
        return set(self._parquet().schema_arrow.names)

    def inputs(self) -> dict[str, str]:
        """Return the digests of the files that a derived table was made from."""
        metadata = pq.read_metadata(pa.BufferReader(self.content)).metadata
        return dict(json.loads(metadata[b"litmus.inputs"]))

    def _parquet(self) -> pq.ParquetFile:
        """Open the file. Read it without threads: one that still holds the bytes aborts Python's exit."""
        return pq.ParquetFile(pa.BufferReader(self.content), pre_buffer=False)


def _stored_columns(file: pq.ParquetFile, wanted: Sequence[str]) -> list[str]:
    stored = set(file.schema_arrow.names)
    return [name for name in wanted if name in stored]


def read_checked(folder: Folder, name: str) -> StoredFile | None:
    """Read a file, or return None if it is absent. Raise DamagedError if it fails its checksum."""
    content = folder.read(name)
    if content is None:
        return None
    start, digest = _checksum(content)
    if content[start : start + _DIGEST_LENGTH] != digest.encode():
        raise damage_error(folder, name, "is not what was written")
    return StoredFile(content, digest)


def read_by_digest(folder: Folder, digest: str) -> StoredFile:
    """Read a Parquet file that is named by its checksum. Raise DamagedError if it is absent or another."""
    name = f"{digest}.parquet"
    file = read_checked(folder, name)
    if file is None:
        raise damage_error(folder, name, "is lost")
    if file.digest != digest:
        raise damage_error(folder, name, "is not what was written")
    return file


def damage_error(folder: Folder, name: str, finding: str) -> DamagedError:
    return DamagedError(f"{folder / name} {finding}. Restore it from a backup, or start a new evaluation.")


def from_stored(kind: type[_Dataclass], stored: Mapping[str, Any]) -> _Dataclass:
    """Build a dataclass from stored JSON. Absent fields get their defaults, and unknown ones are ignored."""
    return kind(**{name: stored[name] for name in _field_names(kind).intersection(stored)})


@cache
def _field_names(kind: type) -> frozenset[str]:
    return frozenset(field.name for field in fields(kind))


def check_format(found: object, subject: str) -> int:
    """Return a stored format's number, or raise StoreError if this release cannot read that format."""
    if not isinstance(found, int) or not 1 <= found <= FORMAT:
        raise StoreError(
            f"{subject} has format {quoted(found)}, and this release reads formats up to {FORMAT}. "
            "Upgrade litmus-pipeline."
        )
    return found


def encode_document(document: Mapping[str, Any]) -> StoredFile:
    text = json.dumps({**document, "checksum": _BLANK_CHECKSUM}, indent=1) + "\n"
    return _fill_in_checksum(bytearray(text.encode()))


def encode_table(
    schema: type[TableModel], table: pa.Table, inputs: Mapping[str, str] | None = None
) -> StoredFile:
    """Validate the table and return it as a Parquet file, with the digests of its inputs as metadata."""
    with ThreadPoolExecutor(1) as thread:  # Arrow encodes while pandera checks
        encoding = thread.submit(_encode_parquet, table, inputs)
        schema.validate(table)
    return encoding.result()


def encode_slices(schema: type[TableModel], table: pa.Table, lengths: Iterable[int]) -> Iterator[StoredFile]:
    """Yield the table as files of these lengths. It is validated whole, since each validation is costly."""
    schema.validate(table)
    for length in lengths:
        yield _encode_parquet(table[:length], None)
        table = table[length:]


def _encode_parquet(table: pa.Table, inputs: Mapping[str, str] | None) -> StoredFile:
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(
        sink,
        table.schema,
        compression={name: "zstd" if name in _LONG_TEXTS else "none" for name in table.column_names},
        use_dictionary=[name for name in table.column_names if name not in _SELDOM_REPEATED],
        write_statistics=["seed"],
        store_schema=False,
    ) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata(
            {"litmus.inputs": json.dumps(inputs or {}), "litmus.checksum": _BLANK_CHECKSUM}
        )
    return _fill_in_checksum(sink.getvalue())


def _fill_in_checksum(content: bytearray | pa.Buffer) -> StoredFile:
    """Write the checksum over the blank one, in place: copying a large file costs more than hashing it."""
    view = memoryview(content).cast("B")
    start, digest = _checksum(view)
    view[start : start + _DIGEST_LENGTH] = digest.encode()
    return StoredFile(view, digest)


def _checksum(content: Bytes) -> tuple[int, str]:
    """Return where the checksum stands in a file, and what it should be."""
    view = memoryview(content)
    tail = max(len(view) - _TAIL_BYTES, 0)
    start = tail + view[tail:].tobytes().rfind(_CHECKSUM_PREFIX) + len(_CHECKSUM_PREFIX)
    digest = blake3(view[:start], max_threads=2 if len(view) > 4 * limits.MIB else 1)
    digest.update(view[start + _DIGEST_LENGTH :])
    return start, digest.hexdigest()
