"""Parquet and JSON files that carry their own checksum, so that any damage or rewrite shows.

The checksum stands after the file's last `litmus-blake3:`, and is the BLAKE3 digest of all its other bytes.
Every read checks it, and SHA-256 is five times slower on a CPU with no instructions for it.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from blake3 import blake3

from litmus_pipeline.model.errors import DamagedError
from litmus_pipeline.model.table_schema import TableSchema
from litmus_pipeline.store.folder import Folder

_MARK = b"litmus-blake3:"
_BLANK = _MARK.decode() + "0" * 64
_PROSE = ("payload", "delivered_payload", "system_prompt", "extra", "response", "transcript")
_ALL_DIFFERENT = ("probe_id", "trial_id", "line", "record", "payload_sha256", "delivered_sha256", *_PROSE)


@dataclass(frozen=True)
class StoredFile:
    content: bytes
    digest: str

    def document(self) -> dict[str, Any]:
        return {key: value for key, value in json.loads(self.content).items() if key != "checksum"}

    def table(self, schema: TableSchema, columns: Sequence[str] | None = None) -> pa.Table:
        """The table in today's schema. A column that was added after the file was written is null."""
        file, wanted = pq.ParquetFile(pa.BufferReader(self.content)), columns or schema.arrow.names
        stored = set(file.schema_arrow.names)
        table = file.read([name for name in wanted if name in stored])
        for name in wanted:
            if name not in stored:
                table = table.append_column(name, pa.nulls(file.metadata.num_rows, schema.columns[name].type))
        return table.select(wanted).replace_schema_metadata()

    def column_names(self) -> set[str]:
        """The columns that the file was written with."""
        return set(pq.ParquetFile(pa.BufferReader(self.content)).schema_arrow.names)

    def inputs(self) -> dict[str, str]:
        """The digests of what a table was made from."""
        return dict(json.loads(pq.read_metadata(pa.BufferReader(self.content)).metadata[b"litmus.inputs"]))


def encode_document(document: Mapping[str, Any]) -> StoredFile:
    return _sealed((json.dumps({**document, "checksum": _BLANK}, indent=1) + "\n").encode())


def encode_table(schema: TableSchema, table: pa.Table, inputs: Mapping[str, str] | None = None) -> StoredFile:
    with ThreadPoolExecutor(1) as thread:  # Arrow encodes while pandera checks
        file = thread.submit(_encoded, table, inputs)
        schema.validate(table)
    return file.result()


def encode_slices(schema: TableSchema, table: pa.Table, lengths: Iterable[int]) -> Iterator[StoredFile]:
    """One table as several files. A check costs much the same at any size, so it is made once."""
    schema.validate(table)
    for length in lengths:
        yield _encoded(table[:length], None)
        table = table[length:]


def _encoded(table: pa.Table, inputs: Mapping[str, str] | None) -> StoredFile:
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(
        sink,
        table.schema,
        compression={name: "zstd" if name in _PROSE else "none" for name in table.column_names},
        use_dictionary=[name for name in table.column_names if name not in _ALL_DIFFERENT],
        write_statistics=["seed"],
        store_schema=False,
    ) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({"litmus.inputs": json.dumps(inputs or {}), "litmus.checksum": _BLANK})
    return _sealed(sink.getvalue().to_pybytes())


def load(folder: Folder, name: str) -> StoredFile | None:
    content = folder.read(name)
    if content is None:
        return None
    start, digest = _checksum(content)
    if content[start : start + 64] != digest.encode():
        raise damaged(folder, name, "is not what was written")
    return StoredFile(content, digest)


def load_exactly(folder: Folder, name: str, digest: str) -> StoredFile:
    file = load(folder, name)
    if file is None or file.digest != digest:
        raise damaged(folder, name, "is not what was written" if file else "is lost")
    return file


def damaged(folder: Folder, name: str, finding: str) -> DamagedError:
    return DamagedError(f"{folder / name} {finding}. Restore it from a backup, or start a new evaluation.")


def _sealed(content: bytes) -> StoredFile:
    start, digest = _checksum(content)
    view = memoryview(content)
    return StoredFile(b"".join([view[:start], digest.encode(), view[start + 64 :]]), digest)


def _checksum(content: bytes) -> tuple[int, str]:
    start, view = content.rfind(_MARK) + len(_MARK), memoryview(content)
    digest = blake3(view[:start])
    digest.update(view[start + 64 :])
    return start, digest.hexdigest()
