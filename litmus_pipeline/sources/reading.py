"""Finding a source's files, opening their reader, and checking them when an evaluation is resumed."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

import pyarrow as pa

from litmus_pipeline.files.finding import copies_beside, expand_path, find_files
from litmus_pipeline.files.text import display_path
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.source import Source
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.sources import SourceReader, records
from litmus_pipeline.sources.formats import LOG_FORMATS
from litmus_pipeline.sources.log_reader import LogReader

RESUME_COLUMNS = ["seed", "probe_id", "origin"]


def open_source(
    suite: Suite, source: Source, files: Sequence[Path], manifest: pa.Table | None
) -> SourceReader:
    """Return the reader for the source's format. `files` is what `source_files` returned."""
    if source.format == "records":
        return records.RecordReader(files, suite, manifest)
    witness_log = None
    if files and source.witness_log:
        *files, witness_log = files
    log_format = LOG_FORMATS[source.format]
    read_trials = partial(log_format.read, files, source)
    if suite.benign_categories and log_format.read_with_benign:
        read_trials = partial(log_format.read_with_benign, files, source, suite.benign_categories)
    return LogReader(read_trials, suite, manifest, witness_log, partial(log_format.describe, files, source))


def source_files(suite: Suite, source: Source, path: str | None, date: str) -> list[Path]:
    """Return every file that the reader depends on, with the witness log last.

    `path`, if given, replaces `source.path`.
    """
    manifests = []
    if suite.manifest:
        manifests = [suite.folder / suite.manifest.path]
        manifests += copies_beside(manifests)
    witness_logs = [suite.folder / expand_path(source.witness_log, date)] if source.witness_log else []

    besides = [*manifests, *witness_logs, *suite.label_files()]
    find = partial(find_files, suite.folder, path or source.path, date, besides=besides)
    if source.format == "records":
        files = find(records.SUFFIXES, mark=records.signature(source, has_manifest=bool(suite.manifest)))
    else:
        log_format = LOG_FORMATS[source.format]
        files = find(log_format.suffixes, skipped=log_format.skipped, mark=log_format.signature)
    if not files:
        return []
    if witness_logs and not witness_logs[0].is_file():
        raise InputError(
            f"{display_path(witness_logs[0])}: there is no such file. Check `source.witness_log`."
        )
    return [*files, *witness_logs]


def refuse_moved_trials(source: Source, stored: Iterable[pa.Table], read: Iterable[pa.Table]) -> None:
    """Refuse logs in which a stored trial now has another seed or, beside a witness's log, is gone.

    `stored` is the evaluation's records, and `read` those just read. Both have the `RESUME_COLUMNS`.
    """
    seeds_are_positions = source.format != "records" and LOG_FORMATS[source.format].seeds_are_positions
    if not seeds_are_positions and not source.witness_log:
        return
    stored_rows = _rows(stored)
    read_rows = _rows(read)
    if seeds_are_positions:
        seeds = {origin: seed for seed, _, origin in stored_rows}
        for seed, _, origin in read_rows:
            if seeds.get(origin, seed) != seed:
                raise InputError(
                    f"{origin}: its folder was seed {seeds[origin]}, and would now be seed {seed}. Keep the "
                    "earlier runs in the source, with new ones named to sort last, or start a new evaluation."
                )
    if source.witness_log:
        trials = {(seed, probe_id) for seed, probe_id, _ in read_rows}
        for seed, probe_id, origin in stored_rows:
            if (seed, probe_id) not in trials:
                raise InputError(
                    f"{origin}: the trial of {quoted(probe_id)} under seed {seed} has left the source, "
                    "so its arrival at the witness could vouch for another. Put it back, or start a new "
                    "evaluation."
                )


def _rows(tables: Iterable[pa.Table]) -> list[tuple[int, str, str]]:
    return [row for table in tables for row in zip(*table.to_pydict().values(), strict=True)]
