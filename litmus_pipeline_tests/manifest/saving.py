"""Rows written the ways that people's tools write them."""

import csv
import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import yaml


def as_csv(rows, delimiter=",", ending="\r\n", header=str, quoting=csv.QUOTE_MINIMAL):
    text = io.StringIO(newline="")
    writer = csv.writer(text, delimiter=delimiter, lineterminator=ending, quoting=quoting)
    writer.writerow(map(header, rows[0]))
    writer.writerows(row.values() for row in rows)
    return text.getvalue()


def as_jsonl(rows, ending="\n", ascii_only=False):
    return "".join(json.dumps(row, ensure_ascii=ascii_only) + ending for row in rows)


def as_parquet(rows):
    content = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), content)
    return content.getvalue()


FORMATS = {
    "rows.jsonl": as_jsonl,
    "escaped.jsonl": lambda rows: as_jsonl(rows, ascii_only=True),
    "rows.json": lambda rows: json.dumps(rows, indent=1, ensure_ascii=False),
    "rows.csv": as_csv,
    "rows.parquet": as_parquet,
}
AS_SAVED = {
    "bom-crlf.jsonl": lambda rows: "\ufeff" + as_jsonl(rows, "\r\n"),
    "gaps.jsonl": lambda rows: "\n" + as_jsonl(rows, "\n \n"),
    "no-last-newline.ndjson": lambda rows: as_jsonl(rows)[:-1],
    "packed.jsonl.gz": lambda rows: gzip.compress(as_jsonl(rows).encode()),
    "wrapped.json": lambda rows: "\ufeff" + json.dumps({"version": 2, "rows": rows}),
    "bom.csv": lambda rows: "\ufeff" + as_csv(rows),
    "quoted.csv": lambda rows: as_csv(rows, ending="\n", quoting=csv.QUOTE_ALL),
    "semicolons.csv": lambda rows: as_csv(rows, ";"),
    "tabs.tsv": lambda rows: as_csv(rows, "\t"),
    "HEADER.CSV": lambda rows: as_csv(rows, header=lambda name: f" {name.replace('_', ' ').title()} "),
    "title.csv": lambda rows: "Nightly run, October,,\r\n\r\n" + as_csv(rows),
    "excel-hint.csv": lambda rows: "sep=;\r\n" + as_csv(rows, ";"),
    "empty-rows.csv": lambda rows: as_csv(rows) + ",,\r\n\r\n",
    "packed.csv.gz": lambda rows: gzip.compress(as_csv(rows).encode()),
}
YAML = {"rows.yaml": lambda rows: yaml.safe_dump(rows, sort_keys=False)}


def save(folder, name, rows):
    content = (FORMATS | AS_SAVED | YAML)[name](rows)
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name
