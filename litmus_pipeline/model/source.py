"""The suite's `manifest` and `source`: files that hold probes, and trials that were already run."""

from typing import Literal

from litmus_pipeline.model.section import Encoding, Section

SourceFormat = Literal["records", "agentdojo"]


class TableFile(Section):
    """A file of rows."""

    UNFROZEN = frozenset({"path", "encoding"})

    path: str
    """Relative to the suite file."""
    encoding: Encoding = "utf-8"
    columns: dict[str, str] = {}
    """Our name for a column, then the file's."""


class Source(TableFile):
    """Trials that were already run. `path` is a file, a folder or a glob, and may hold `{date}`."""

    format: SourceFormat = "records"
    judge: str | None = None
    """Who gave the verdicts, where the files do not say."""
