"""Parquet, streamed."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from litmus_pipeline.files.tables.batch import BATCH_BYTES, Chunk
from litmus_pipeline.files.tables.header import Header
from litmus_pipeline.files.text import check_expansion, display_path, open_bytes, too_long
from litmus_pipeline.model import limits
from litmus_pipeline.model.errors import InputError


def read(path: Path, encoding: str, header: Header) -> Iterator[Chunk]:
    row = 1
    try:
        with open_bytes(path) as stream:
            metadata = pq.read_metadata(stream)
            groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
            check_expansion(path, path.stat().st_size, sum(group.total_byte_size for group in groups))
            # A long text that is stored once can fill a million rows, so texts stay coded until they are cut.
            flat = [column.path for column in metadata.schema if column.path == column.name]
            file = pq.ParquetFile(stream, metadata=metadata, read_dictionary=flat)
            for batch in file.iter_batches(batch_size=32_768):
                sizes = sum(map(_sizes, batch.columns), np.zeros(len(batch), np.int64))
                if sizes.max(initial=0) > limits.RECORD_BYTES:
                    raise too_long(display_path(path), row + int(sizes.argmax()), "row")
                for count in np.unique(sizes.cumsum() // BATCH_BYTES, return_counts=True)[1].tolist():
                    columns = [_decoded(column[:count]) for column in batch.columns]
                    yield Chunk(pa.table(columns, batch.schema.names), range(row, row + count), "row")
                    batch, row = batch[count:], row + count
    except pa.ArrowException as error:
        raise InputError(
            f"{display_path(path)}: this is not a whole Parquet file ({error}). Write it again."
        ) from error


def _sizes(column: Any) -> Any:
    if not pa.types.is_dictionary(column.type):
        return 0
    lengths = pc.binary_length(column.dictionary).take(column.indices)
    return pc.fill_null(lengths, 0).to_numpy()


def _decoded(column: Any) -> Any:
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
