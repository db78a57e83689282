"""Files of rows, as people save them. Manifests and records are both read through here."""

from collections.abc import Callable, Iterator
from pathlib import Path

from litmus_pipeline.files.tables import delimited, documents, json_lines, parquet
from litmus_pipeline.files.tables.batch import Chunk, Rows
from litmus_pipeline.files.tables.header import Header
from litmus_pipeline.files.text import display_path, suffix_of
from litmus_pipeline.model.errors import InputError

Reader = Callable[[Path, str, Header], Iterator[Chunk]]

READERS: dict[str, Reader] = {
    ".jsonl": json_lines.read,
    ".ndjson": json_lines.read,
    ".json": documents.read_json,
    ".csv": delimited.read,
    ".tsv": delimited.read,
    ".parquet": parquet.read,
    ".yaml": documents.read_yaml,
    ".yml": documents.read_yaml,
}
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")


def reader_for(path: Path) -> Reader:
    suffix = suffix_of(path)
    if suffix in WORKBOOKS:
        raise InputError(
            f"{display_path(path)}: this is a workbook. Save its sheet as CSV (File > Save As > CSV UTF-8), "
            "and name that file."
        )
    if suffix not in READERS:
        raise InputError(
            f"{display_path(path)}: the name must end in one of {', '.join(READERS)}, or that and .gz."
        )
    return READERS[suffix]


def read_rows(path: Path, encoding: str, header: Header) -> Iterator[Rows]:
    """The file in batches of bounded size."""
    seen: set[str] = set()
    for chunk in reader_for(path)(path, encoding, header):
        if len(chunk.table):
            seen.update(chunk.table.column_names)
            yield Rows(display_path(path), chunk, header)
    if seen:
        header.warn_of_near_misses(display_path(path), seen)
