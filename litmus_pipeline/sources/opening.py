"""From a suite's `source` to its files and their reader."""

import importlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from types import ModuleType

import pyarrow as pa

from litmus_pipeline.files.finding import dated, find_files
from litmus_pipeline.files.left_out import copies_beside
from litmus_pipeline.files.text import display_path
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.source import Source
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.sources import formats, records
from litmus_pipeline.sources.logs import Logs
from litmus_pipeline.sources.reader import Reader


def source_files(suite: Suite, source: Source, path: str | None, date: str) -> list[Path]:
    """Every file that the reader depends on, with the witness's log last. `path` replaces the suite's."""
    manifest = [suite.folder / suite.manifest.path] if suite.manifest else []
    witness_log = [suite.folder / dated(source.witness_log, date)] if source.witness_log else []
    module = format_module(source.format)
    if manifest:
        manifest += copies_beside(manifest)
    files = find_files(
        suite.folder,
        path or source.path,
        date,
        module.SUFFIXES,
        besides=[*manifest, *witness_log],
        skipped=getattr(module, "SKIPPED", ()),
        mark=records.mark_of(source) if module is records else module.MARK,
    )
    if files and witness_log and not witness_log[0].is_file():
        raise InputError(
            f"{display_path(witness_log[0])}: there is no such file. Check `source.witness_log`."
        )
    return [*files, *witness_log] if files else []


def open_source(suite: Suite, source: Source, files: Sequence[Path], manifest: pa.Table | None) -> Reader:
    """`files` are those of `source_files`."""
    if source.format == "records":
        return records.RecordFiles(files, source, manifest)
    logs, witness_log = (files[:-1], files[-1]) if files and source.witness_log else (files, None)
    return Logs(partial(format_module(source.format).read, logs, source), suite, manifest, witness_log)


def format_module(name: str) -> ModuleType:
    return records if name == "records" else importlib.import_module(f"{formats.__name__}.{name}")
