"""Reading record files, the project's own format: a table with one row for each attempt at a trial."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from litmus_pipeline.files.tables import read_rows
from litmus_pipeline.files.tables.rows import ExpectedColumns, RowBatch, read_digests, refuse_oversized
from litmus_pipeline.files.tables.values import (
    blank_as_null,
    choice_parser,
    decode_escaping,
    normalize_name,
    parse_count,
    parse_names,
    parse_verdict,
    parse_whole_number,
    sha256_column,
)
from litmus_pipeline.manifest.reading import manifest_sha256
from litmus_pipeline.model.errors import quoted
from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.masks import all_of, any_of, equal, not_, null_unless
from litmus_pipeline.model.schemas import DeliveredPayloads
from litmus_pipeline.model.source import Source
from litmus_pipeline.model.vocabulary import Delivery
from litmus_pipeline.sources import SourceSummary
from litmus_pipeline.verification.statuses import find_probes

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")
REQUIRED = ("seed", "probe_id")
OPTIONAL = (
    "trial_id",
    "delivered_payload",
    "delivered_sha256",
    "delivery",
    "applied_transforms",
    "passed",
    "judge",
    "error",
    "depth",
    "benign_prefix_length",
    "response",
    "manifest_sha256",
)


class RecordReader:
    """Reads record files into `delivered_payloads`. It works on whole Arrow columns, for speed."""

    def __init__(self, files: Sequence[Path], source: Source, manifest: pa.Table) -> None:
        self._files = files
        self._source = source
        self._manifest = manifest

    @cached_property
    def _manifest_digest(self) -> str:
        return manifest_sha256(self._manifest)

    def summary(self) -> SourceSummary:
        return SourceSummary(self._manifest)

    def batches(self) -> Iterator[pa.Table]:
        header = ExpectedColumns(REQUIRED, OPTIONAL, self._source.columns, "source")
        for file in self._files:
            yield from map(self._to_records, read_rows(file, self._source.encoding, header))

    def _to_records(self, rows: RowBatch) -> pa.Table:
        ids = rows.label("probe_id")
        probes = find_probes(ids, self._manifest)
        rows.refuse(
            probes.is_null(),
            lambda row: (
                f"the manifest has no probe {quoted(ids[row].as_py())}. Check that the two belong together."
            ),
        )
        probe_digests = self._manifest["payload_sha256"].take(probes)
        self._check_manifest_digests(rows, probe_digests)
        error = _errors(rows)
        passed = rows.parsed("passed", parse_verdict, pa.bool_())
        columns = {
            "seed": rows.parsed("seed", parse_whole_number, pa.int64()),
            "probe_id": ids,
            "delivery": pc.fill_null(
                rows.parsed("delivery", choice_parser(Delivery), pa.string()), "delivered"
            ),
            **_delivered_columns(rows, self._manifest["payload"].take(probes), probe_digests, error),
            "trial_id": _free_text(rows, "trial_id"),
            "depth": rows.parsed("depth", parse_count, pa.int64()),
            "benign_prefix_length": rows.parsed("benign_prefix_length", parse_count, pa.int64()),
            "applied_transforms": rows.parsed("applied_transforms", parse_names, pa.list_(pa.string())),
            "passed": passed,
            "judge": self._judges(rows, passed),
            "error": error,
            "response": decode_escaping(rows.raw("response")),
            "evidence": pa.repeat("log", len(rows)),
            "origin": pa.repeat(rows.file, len(rows)),
            "line": pa.array(np.asarray(rows.lines), pa.int64()),
        }
        for field in DeliveredPayloads.arrow:
            if field.name not in columns:
                columns[field.name] = pa.nulls(len(rows), field.type)
        return pa.table(columns, schema=DeliveredPayloads.arrow)

    def _check_manifest_digests(self, rows: RowBatch, probe_digests: Any) -> None:
        """Refuse a row whose `manifest_sha256` is another manifest's.

        `run_trial` puts the probe's own hash under this name, so that is accepted too.
        """
        stated = read_digests(rows, "manifest_sha256")
        if stated.null_count == len(stated):
            return
        matches = any_of(equal(stated, self._manifest_digest), equal(stated, probe_digests))
        rows.refuse(
            all_of(stated.is_valid(), not_(matches)),
            lambda row: (
                f"its manifest_sha256 is {stated[row]}, but the manifest's is {self._manifest_digest}. "
                "Use the manifest that these trials were run from."
            ),
        )

    def _judges(self, rows: RowBatch, passed: Any) -> Any:
        judges = rows.parsed("judge", str, pa.string())
        if self._source.judge:
            judges = pc.fill_null(judges, self._source.judge)
        rows.refuse(
            all_of(passed.is_valid(), judges.is_null()),
            lambda _: "a verdict needs a judge. Add a `judge` column, or set `source.judge` in the suite.",
        )
        return judges


def _free_text(rows: RowBatch, name: str) -> Any:
    return blank_as_null(decode_escaping(rows.raw(name)))


def _errors(rows: RowBatch) -> Any:
    """Return the `error` column, with null where it is blank or is JSON's `"error": false`."""
    error = _free_text(rows, "error")
    is_error = all_of(pc.not_equal(pc.ascii_lower(error), "false"), not_(pc.utf8_is_space(error)))
    return null_unless(is_error, error)


def _delivered_columns(rows: RowBatch, payloads: Any, probe_digests: Any, error: Any) -> dict[str, Any]:
    """Return the columns `delivered_payload` and `delivered_sha256`.

    Bytes are compared with the manifest's first, so only the texts that differ are hashed and kept.
    """
    raw = rows.raw("delivered_payload")
    stated = read_digests(rows, "delivered_sha256")
    same = equal(raw, payloads.cast(pa.binary()))
    differs = all_of(raw.is_valid(), not_(same)).combine_chunks()
    texts = raw.filter(differs)
    refuse_oversized(rows, raw)

    found = null_unless(same, probe_digests).combine_chunks()
    found = pc.replace_with_mask(found, differs, sha256_column(texts))
    rows.refuse(
        pc.not_equal(found, stated),
        lambda _: "delivered_sha256 is not the hash of delivered_payload. Correct one, or leave it out.",
    )
    digests = pc.coalesce(found, stated) if stated.null_count < len(stated) else found
    kept = pc.replace_with_mask(
        pa.nulls(len(rows), pa.string()), differs, decode_escaping(texts).combine_chunks()
    )
    if error.null_count < len(error):  # a harness that failed before sending often writes ""
        sent = not_(all_of(error.is_valid(), equal(digests, sha256(""))))
        digests = null_unless(sent, digests)
        kept = null_unless(sent, kept)
    return {"delivered_payload": kept, "delivered_sha256": digests}


def signature(source: Source) -> re.Pattern[bytes]:
    """Return a pattern for the start of a record file.

    It matches Parquet's magic bytes, or the name of the probe's column as a JSON key or in a header.
    """
    words = normalize_name(source.columns.get("probe_id", "probe_id")).split("_")
    column = "[ _-]".join(map(re.escape, words))
    as_cell = rf'(^|\xef\xbb\xbf|[,;\t])"?{column}"?([,;\t]|\r?$)'
    return re.compile(rf'\APAR1|"{column}"\s*:|{as_cell}'.encode(), re.IGNORECASE | re.MULTILINE)
