"""The registry of log formats.

Each module or package in this folder reads one tool's logs. It is named as `source.format` names the tool,
and defines `FORMAT = LogFormat(...)`. Adding a format needs no change to any other file.
"""

import importlib
import pkgutil
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from litmus_pipeline.model.source import FormatRules, Source

if TYPE_CHECKING:
    from litmus_pipeline.sources.logged_trial import LoggedTrial

_LISTED_FIRST = ("agentdojo", "inspect", "promptfoo", "garak", "pyrit")
"""Only the order of names in messages and in the schema. Any other format follows these."""


@dataclass(frozen=True, kw_only=True)
class LogFormat(FormatRules):
    """How to find, recognise and read one tool's logs. `FormatRules` adds the `source` keys that it takes."""

    read: Callable[[Sequence[Path], Source], Iterator["LoggedTrial"]]
    """Yields every trial in the files. It may be called more than once."""
    suffixes: tuple[str, ...]
    """The suffixes of the files to take from a folder."""
    signature: re.Pattern[bytes]
    """Matches somewhere in the start of this tool's logs, and of no other tool's."""
    read_with_benign: Callable[[Sequence[Path], Source, Sequence[str]], Iterator["LoggedTrial"]] | None = None
    """Replaces `read` for a suite with these benign categories, and yields the runs with no attack too."""
    skipped: tuple[str, ...] = ()
    """Globs for files that have one of the suffixes and are not logs."""
    seeds_are_positions: bool = False
    """True if seeds are numbered by the order of the folders, so that a new folder can shift them."""
    count_planned_probes: Callable[[Sequence[Path], Source], dict[str | None, int]] | None = None
    """For `litmus init`: returns how many probes the run meant to try, for each `LoggedTrial.scope`."""
    describe: Callable[[Sequence[Path], Source], list[str]] = lambda files, source: []
    """Returns what `litmus init` and the decision must say of these runs, such as that one was cancelled."""
    draft_ending: str | None = None
    """For `litmus init`: the YAML that ends a drafted suite, in place of the usual advice on `scrub`."""


class _LogFormats(Mapping[str, LogFormat]):
    """Each format by its name. A module is imported on first use, so a suite loads only its own format."""

    def __iter__(self) -> Iterator[str]:
        names = [module.name for module in pkgutil.iter_modules(__path__)]
        return iter(dict.fromkeys([*_LISTED_FIRST, *names]))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, name: str) -> LogFormat:
        if name not in iter(self):
            raise KeyError(name)
        log_format: LogFormat = importlib.import_module(f"{__name__}.{name}").FORMAT
        return log_format


LOG_FORMATS: Mapping[str, LogFormat] = _LogFormats()
