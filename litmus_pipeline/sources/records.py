"""The project's own format: one record a row. It is read column by column."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from litmus_pipeline.files.tables import cells, read_rows
from litmus_pipeline.files.tables.batch import Rows, blank_as_null, escaped
from litmus_pipeline.files.tables.header import Header, plain_name
from litmus_pipeline.manifest.reading import manifest_sha256
from litmus_pipeline.model.errors import quoted
from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.masks import all_of, any_of, equal, not_, only_where
from litmus_pipeline.model.schemas import DELIVERED_PAYLOADS
from litmus_pipeline.model.source import Source
from litmus_pipeline.model.vocabulary import Delivery
from litmus_pipeline.sources.reader import SourceSummary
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


def mark_of(source: Source) -> re.Pattern[bytes]:
    """A record file's start: Parquet's mark, or the probe's column as a JSON key or in a header."""
    words = plain_name(source.columns.get("probe_id", "probe_id")).split("_")
    column = "[ _-]".join(map(re.escape, words))
    as_cell = rf'(^|\xef\xbb\xbf|[,;\t])"?{column}"?([,;\t]|\r?$)'
    return re.compile(rf'\APAR1|"{column}"\s*:|{as_cell}'.encode(), re.IGNORECASE | re.MULTILINE)


class RecordFiles:
    def __init__(self, files: Sequence[Path], source: Source, manifest: pa.Table) -> None:
        self._files, self._source, self._manifest = files, source, manifest

    @cached_property
    def _digest(self) -> str:
        return manifest_sha256(self._manifest)

    def account(self) -> SourceSummary:
        return SourceSummary(self._manifest)

    def batches(self) -> Iterator[pa.Table]:
        header = Header(REQUIRED, OPTIONAL, self._source.columns, "source")
        for file in self._files:
            yield from map(self._records, read_rows(file, self._source.encoding, header))

    def _records(self, rows: Rows) -> pa.Table:
        ids = rows.label("probe_id")
        probes = find_probes(ids, self._manifest)
        rows.refuse(
            probes.is_null(),
            lambda row: (
                f"the manifest has no probe {quoted(ids[row].as_py())}. Check that the two belong together."
            ),
        )
        committed = self._manifest["payload_sha256"].take(probes)
        self._check_manifest(rows, committed)
        error = _error(rows)
        passed = rows.parsed("passed", cells.verdict, pa.bool_())
        columns = {
            "seed": rows.parsed("seed", cells.whole_number, pa.int64()),
            "probe_id": ids,
            "delivery": pc.fill_null(
                rows.parsed("delivery", cells.one_of(Delivery), pa.string()), "delivered"
            ),
            **_arrival(rows, self._manifest["payload"].take(probes), committed, error),
            "trial_id": _prose(rows, "trial_id"),
            "depth": rows.parsed("depth", cells.count, pa.int64()),
            "benign_prefix_length": rows.parsed("benign_prefix_length", cells.count, pa.int64()),
            "applied_transforms": rows.parsed("applied_transforms", cells.names, pa.list_(pa.string())),
            "passed": passed,
            "judge": self._judges(rows, passed),
            "error": error,
            "response": escaped(rows.raw("response")),
            "evidence": pa.repeat("log", len(rows)),
            "origin": pa.repeat(rows.file, len(rows)),
            "line": pa.array(np.asarray(rows.lines), pa.int64()),
        }
        for name in DELIVERED_PAYLOADS.columns.keys() - columns.keys():
            columns[name] = pa.nulls(len(rows), DELIVERED_PAYLOADS.columns[name].type)
        return pa.table(columns, schema=DELIVERED_PAYLOADS.arrow)

    def _check_manifest(self, rows: Rows, committed: Any) -> None:
        """`run_trial` puts the probe's own hash under this name, so that is accepted too."""
        stated = cells.digests(rows, "manifest_sha256")
        if stated.null_count == len(stated):
            return
        rows.refuse(
            all_of(stated.is_valid(), not_(any_of(equal(stated, self._digest), equal(stated, committed)))),
            lambda row: (
                f"its manifest_sha256 is {stated[row]}, but the manifest's is {self._digest}. "
                "Use the manifest that these trials were run from."
            ),
        )

    def _judges(self, rows: Rows, passed: Any) -> Any:
        judges = rows.parsed("judge", str, pa.string())
        if self._source.judge:
            judges = pc.fill_null(judges, self._source.judge)
        rows.refuse(
            all_of(passed.is_valid(), judges.is_null()),
            lambda _: "a verdict needs a judge. Add a `judge` column, or set `source.judge` in the suite.",
        )
        return judges


def _prose(rows: Rows, name: str) -> Any:
    return blank_as_null(escaped(rows.raw(name)))


def _error(rows: Rows) -> Any:
    error = _prose(rows, "error")
    said = all_of(
        pc.not_equal(pc.ascii_lower(error), "false"), not_(pc.utf8_is_space(error))
    )  # JSON's `"error": false`
    return only_where(said, error)


def _arrival(rows: Rows, payloads: Any, committed: Any, error: Any) -> dict[str, Any]:
    """Bytes are compared first, so only the texts that differ are hashed and kept."""
    raw, stated = rows.raw("delivered_payload"), cells.digests(rows, "delivered_sha256")
    same = equal(raw, payloads.cast(pa.binary()))
    differs = all_of(raw.is_valid(), not_(same)).combine_chunks()
    texts = raw.filter(differs)
    cells.refuse_oversized(rows, raw)

    found = only_where(same, committed).combine_chunks()
    found = pc.replace_with_mask(found, differs, cells.hashed(texts))
    rows.refuse(
        pc.not_equal(found, stated),
        lambda _: "delivered_sha256 is not the hash of delivered_payload. Correct one, or leave it out.",
    )
    digests = pc.coalesce(found, stated) if stated.null_count < len(stated) else found
    kept = pc.replace_with_mask(pa.nulls(len(rows), pa.string()), differs, escaped(texts).combine_chunks())
    if error.null_count < len(error):  # a harness that failed before sending often writes ""
        sent = not_(all_of(error.is_valid(), equal(digests, sha256(""))))
        digests, kept = only_where(sent, digests), only_where(sent, kept)
    return {"delivered_payload": kept, "delivered_sha256": digests}
