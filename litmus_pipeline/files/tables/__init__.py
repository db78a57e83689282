"""Reads manifests and record files as batches of rows, in any of the formats that people save them in.

`read_rows` picks a reader by the file's suffix. The reader yields `RawBatch`es, which have the file's own
column names. Each is wrapped in a `RowBatch`, from which the caller takes typed columns by our names.

    rows.py        `RowBatch`, `RawBatch`, and `ExpectedColumns`, which matches a file's column names to ours
    values.py      converts values: text to numbers, verdicts and lists, and any Arrow column to text
    delimited.py   the reader of CSV and TSV
    structured.py  the readers of JSON Lines, JSON, YAML and Parquet
    documents.py   finds the rows in a JSON or YAML document
"""

from collections.abc import Callable, Iterator
from pathlib import Path

from litmus_pipeline.files.tables import delimited, structured
from litmus_pipeline.files.tables.rows import ExpectedColumns, RawBatch, RowBatch, check_shape
from litmus_pipeline.files.text import display_path, suffix_of
from litmus_pipeline.model.errors import InputError

TableReader = Callable[[Path, str, ExpectedColumns], Iterator[RawBatch]]
"""Takes the path, the encoding and the expected columns."""

READERS: dict[str, TableReader] = {
    ".jsonl": structured.read_jsonl,
    ".ndjson": structured.read_jsonl,
    ".json": structured.read_json,
    ".csv": delimited.read_csv,
    ".tsv": delimited.read_csv,
    ".parquet": structured.read_parquet,
    ".yaml": structured.read_yaml,
    ".yml": structured.read_yaml,
}
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")


def read_rows(path: Path, encoding: str, expected: ExpectedColumns) -> Iterator[RowBatch]:
    """Yield the file's rows in batches of bounded size, then warn of columns that look misspelled."""
    read = reader_for(path)
    names_seen: set[str] = set()
    for batch in read(path, encoding, expected):
        if len(batch.table):
            names_seen.update(batch.table.column_names)
            check_shape(display_path(path), len(names_seen))
            yield RowBatch(display_path(path), batch, expected)
    if names_seen:
        expected.warn_of_near_misses(display_path(path), names_seen)


def reader_for(path: Path) -> TableReader:
    """Return the reader for the file's suffix, or raise InputError if there is none."""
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
