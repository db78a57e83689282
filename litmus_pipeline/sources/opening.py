"""From a suite's `source` to its files and their reader."""

import importlib
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

import pyarrow as pa

from litmus_pipeline.model.source import Source
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.sources import formats, records
from litmus_pipeline.sources.finding import find_files
from litmus_pipeline.sources.logs import Logs
from litmus_pipeline.sources.reader import Reader


def source_files(suite: Suite, source: Source, path: str | None, date: str) -> list[Path]:
    """Every file that the reader depends on. `path` takes the place of the suite's."""
    manifest = [suite.folder / suite.manifest.path] if suite.manifest else []
    return find_files(suite.folder, path or source.path, date, _format(source).SUFFIXES, besides=manifest)


def open_source(suite: Suite, source: Source, files: Sequence[Path], manifest: pa.Table | None) -> Reader:
    if source.format == "records":
        return records.RecordFiles(files, source, manifest)
    return Logs(_format(source).read(files, source), suite, manifest)


def _format(source: Source) -> ModuleType:
    if source.format == "records":
        return records
    return importlib.import_module(f"{formats.__name__}.{source.format}")
