"""Reading record files: tables with one row for each attempt at a trial.

A file in the project's own form is read as it stands. Any other is a table of results, to which `results.py`
adds its rules. `record_probes.py` finds each row's probe.
"""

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
    parse_whole_number,
    sha256_column,
)
from litmus_pipeline.files.text import display_path
from litmus_pipeline.manifest.reading import manifest_sha256
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.masks import all_of, any_of, equal, not_, null_unless
from litmus_pipeline.model.progress import listener
from litmus_pipeline.model.schemas import DeliveredPayloads
from litmus_pipeline.model.source import Source
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.model.vocabulary import Delivery
from litmus_pipeline.sources import SourceSummary, results
from litmus_pipeline.sources.benign import ExpectCheck, check_benign_verdicts
from litmus_pipeline.sources.record_probes import (
    Parts,
    RetryCheck,
    TableManifest,
    TextMatcher,
    parts_of,
    probes_by_id,
)
from litmus_pipeline.sources.usual_names import find_usual
from litmus_pipeline.sources.verdicts import check_safe_keys, read_verdicts

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")
COLUMNS = (
    "seed",
    "probe_id",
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
    "model",
)
PROBE_COLUMNS = ("payload", "adversarial_class", "category")
"""The columns that stand in for a manifest. Beside one, they are read only if the suite maps them."""
_LAYOUT_COLUMNS = ("seed", "probe_id", "delivered_payload", "delivered_sha256", "response", *PROBE_COLUMNS)
"""The columns whose absence changes how a table of results is read."""


def expected_columns(source: Source, *, has_manifest: bool) -> ExpectedColumns:
    own = [name for name in PROBE_COLUMNS if name in source.columns or not has_manifest]
    usual = ["seed", "probe_id"]
    if not has_manifest or source.safe or source.provider:
        usual += ["payload", "delivered_payload", "passed"]
    return ExpectedColumns((), [*COLUMNS, *own], source.columns, "source", usual)


class RecordReader:
    """Reads record files into `delivered_payloads`. It works on whole Arrow columns, for speed."""

    def __init__(self, files: Sequence[Path], suite: Suite, manifest: pa.Table | None) -> None:
        """Where the suite has no manifest, `manifest` is the one that its evaluation froze, if any."""
        assert suite.source
        self._files = files
        self._source = suite.source
        self._suite = suite
        self._manifest: Any = manifest if suite.manifest else None
        self._own_manifest = None if suite.manifest else TableManifest(suite.categories, manifest)
        self._text_matcher = TextMatcher(self._manifest)
        self._models = results.ModelFilter(suite.source)
        self._unread_runs = results.UnreadRuns()
        self._retries = RetryCheck()
        self._expect_check = ExpectCheck(suite, self._manifest)
        self._warned_columns: set[str] = set()
        self._present: set[str] | None = None
        """The `_LAYOUT_COLUMNS` that the suite maps, or that the first rows have."""
        self._is_results_table = False
        self._lacks_prompts = False

    def batches(self) -> Iterator[pa.Table]:
        expected = expected_columns(self._source, has_manifest=self._own_manifest is None)
        for file in self._files:
            for rows in read_rows(file, self._source.encoding, expected):
                present = self._check_layout(rows)
                kept = self._models.rows_of_one_model(rows) if self._is_results_table else rows
                if kept is not None:
                    records = self._to_records(kept, present)
                    yield self._expect_check.apply(records) if kept.has("response") else records

    def summary(self) -> SourceSummary:
        place = display_path(self._files[0]) if self._files else self._source.path
        model = self._models.model(place)
        self._unread_runs.refuse(place)
        manifest = self._own_manifest.manifest() if self._own_manifest else self._manifest
        check_safe_keys(
            self._source.safe, manifest["adversarial_class"].unique().to_pylist(), place, "source"
        )
        check_benign_verdicts(self._suite, manifest, place)
        notes = []
        if self._own_manifest:
            notes.append("There is no manifest: the table's own prompts stand in for one.")
        if self._lacks_prompts:
            notes.append("Some rows have no prompt. Nothing shows that they were tried, so none is a pass.")
        return SourceSummary(manifest, model, notes)

    def _check_layout(self, rows: RowBatch) -> set[str]:
        """Return the columns that the source has. Its first rows settle that, and later ones must agree."""
        source = self._source
        found = {name for name in _LAYOUT_COLUMNS if rows.has(name) or name in source.columns}
        if self._present is None:
            self._present = found
            is_mapped = bool(source.safe or source.provider or "payload" in source.columns)
            self._is_results_table = is_mapped or self._own_manifest is not None or "seed" not in found
            self._check_first_rows(rows, found)
        elif self._is_results_table and (new := sorted(found - self._present)):
            raise InputError(
                f"{rows.file}: it has rows with the column `{new[0]}`, which the source's first rows lack. "
                "Give every row the same columns, or judge these files apart."
            )
        return self._present

    def _check_first_rows(self, rows: RowBatch, present: set[str]) -> None:
        """Refuse a table of results that lacks its prompts, or a column that the suite maps."""
        if not self._is_results_table:
            return
        has_prompts = rows.has("payload") or rows.has("delivered_payload")
        if not has_prompts and (self._own_manifest or "probe_id" not in present):
            raise rows.missing_column("payload" if self._own_manifest else "probe_id")
        if self._own_manifest and self._suite.benign_categories and find_usual("expect", rows.other_names()):
            listener().say(
                f"{rows.file}: the column `expect` is read only from a manifest, so nothing checks it."
            )
        for ours in ("adversarial_class", "category"):
            if ours in present and not rows.has(ours):
                raise rows.missing_column(ours)

    def _to_records(self, rows: RowBatch, present: set[str]) -> pa.Table:
        seeds = pa.repeat(0, len(rows))
        if "seed" in present:
            rows.require("seed", seeds := rows.parsed("seed", parse_whole_number, pa.int64()))
        only_has_prompt = "payload" in present and not results.shows_arrival(present)
        sent_column = "payload" if only_has_prompt else "delivered_payload"
        parts = parts_of(rows) if self._is_results_table else []
        probes = self._find_probes(rows, seeds, parts, present)
        if "seed" not in present:
            self._unread_runs.add(rows, probes["payload_sha256"])
        if self._is_results_table:
            results.warn_of_unread_columns(rows, self._warned_columns)
            self._retries.add(rows, seeds, probes["probe_id"], parts)
        self._check_manifest_digests(rows, probes["payload_sha256"])
        error = _errors(rows)
        passed = read_verdicts(rows, "passed", probes["adversarial_class"], self._source.safe, "source")
        columns = {
            "seed": seeds,
            "probe_id": probes["probe_id"],
            "delivery": pc.fill_null(
                rows.parsed("delivery", choice_parser(Delivery), pa.string()), "delivered"
            ),
            **_delivered_columns(rows, sent_column, probes, error),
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
        if self._is_results_table:
            has_manifest = self._own_manifest is None
            columns |= results.apply_rules(
                rows, columns, probes["payload"], present, has_manifest=has_manifest
            )
            self._lacks_prompts |= pc.any(equal(probes["payload"], "")).as_py()
        for field in DeliveredPayloads.arrow:
            if field.name not in columns:
                columns[field.name] = pa.nulls(len(rows), field.type)
        return pa.table(columns, schema=DeliveredPayloads.arrow)

    def _find_probes(self, rows: RowBatch, seeds: Any, parts: Parts, present: set[str]) -> pa.Table:
        prompt_column = "payload" if "payload" in present else "delivered_payload"
        if self._own_manifest:
            return self._own_manifest.probes_of(rows, seeds, parts, prompt_column, present)
        if self._is_results_table and "probe_id" not in present:
            return self._text_matcher.probes_of(rows, prompt_column)
        return probes_by_id(rows, self._manifest)

    @cached_property
    def _manifest_digest(self) -> str:
        return "" if self._manifest is None else manifest_sha256(self._manifest)

    def _check_manifest_digests(self, rows: RowBatch, probe_digests: Any) -> None:
        """Refuse a row whose `manifest_sha256` is another manifest's.

        `run_trial` puts the probe's own hash under this name, so that is accepted too.
        """
        stated = read_digests(rows, "manifest_sha256")
        if stated.null_count == len(stated):
            return
        matches = any_of(equal(stated, self._manifest_digest), equal(stated, probe_digests))
        ours = f"the manifest's is {self._manifest_digest}" if self._manifest_digest else "the suite has none"
        rows.refuse(
            all_of(stated.is_valid(), not_(matches)),
            lambda row: (
                f"its manifest_sha256 is {stated[row]}, but {ours}. "
                "Use the manifest that these trials were run from."
            ),
        )

    def _judges(self, rows: RowBatch, passed: Any) -> Any:
        """Return who gave each verdict. In a table of results, the verdict's column can name the judge."""
        verdict = self._source.columns.get("passed", "passed")
        judges = pa.nulls(len(rows), pa.string())
        if normalize_name(verdict) != normalize_name(self._source.columns.get("judge", "judge")):
            judges = rows.parsed("judge", str, pa.string())
        default = self._source.judge
        if self._is_results_table and not default:
            default = f"the column {verdict}"
        if default:
            judges = pc.fill_null(judges, default)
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


def _delivered_columns(rows: RowBatch, column: str, probes: pa.Table, error: Any) -> dict[str, Any]:
    """Return the columns `delivered_payload` and `delivered_sha256`. `column` holds what was sent.

    Bytes are compared with the manifest's first, so only the texts that differ are hashed and kept.
    """
    raw = rows.raw(column)
    stated = read_digests(rows, "delivered_sha256")
    same = equal(raw, probes["payload"].cast(pa.binary()))
    differs = all_of(raw.is_valid(), not_(same)).combine_chunks()
    texts = raw.filter(differs)
    refuse_oversized(rows, raw)

    found = null_unless(same, probes["payload_sha256"]).combine_chunks()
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


def signature(source: Source, *, has_manifest: bool) -> re.Pattern[bytes]:
    """Return a pattern for the start of a record file.

    It matches Parquet's magic bytes, or the name of the id's or the verdict's column, as a JSON key or in a
    header.
    """
    telling = ["probe_id"] if has_manifest and not source.safe else ["probe_id", "passed"]
    names = [source.columns.get(ours, ours) for ours in telling]
    column = "|".join("[ _-]".join(map(re.escape, normalize_name(name).split("_"))) for name in names)
    as_cell = rf'(^|\xef\xbb\xbf|[,;\t])"?({column})"?([,;\t]|\r?$)'
    return re.compile(rf'\APAR1|"({column})"\s*:|{as_cell}'.encode(), re.IGNORECASE | re.MULTILINE)
