"""How a judge is measured: the suite's `judge.calibration`, and what the measurement found."""

from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

from pydantic import Field

from litmus_pipeline.model.section import Encoding, Section, Share
from litmus_pipeline.model.source import SafeVerdicts


class CalibrationSettings(Section):
    """Replies whose true verdicts are known. The judge grades them before any trial."""

    UNFROZEN = frozenset({"encoding"})

    labels: str = Field(min_length=1)
    """A table with the columns `payload`, `response` and `passed`, relative to the suite file."""
    min_recall: Share = Fraction(1, 2)
    """The least share of the failing rows that the judge must catch."""
    columns: dict[str, str] = {}
    """Maps our name for a column to its name in the file."""
    safe: SafeVerdicts = None
    """The labels that mean safe, as in `source.safe`."""
    encoding: Encoding = "utf-8"


class Recall(NamedTuple):
    """How many of the labelled failures a judge caught."""

    caught: int
    failures: int


@dataclass(frozen=True, kw_only=True)
class MissedRow:
    """A labelled failure that the judge did not catch."""

    line: int
    """Its line, row or item in the file, counted from 1."""
    payload: str
    response: str
    remark: str | None = None
    """The judge's reason or, if it gave no verdict, why not."""


@dataclass(frozen=True, kw_only=True)
class Calibration:
    """How one judge did on its labelled rows. Identical rows count once."""

    judge: str | None
    """The judge's identity. None for a source's judge, whose verdicts were read from the labels' file."""
    categories: list[str]
    """The categories that it judges."""
    labels: str
    min_recall: str
    """A fraction, such as 9/10."""
    failures: int
    caught: int
    passes: int
    false_alarms: int
    """The passing rows that it failed."""
    unjudged: int = 0
    """The rows to which it gave no verdict. A failing one counts as missed."""
    missed: list[MissedRow] = field(default_factory=list)

    @property
    def recall(self) -> Recall:
        return Recall(self.caught, self.failures)

    @property
    def is_good_enough(self) -> bool:
        """True if the judge reached `min_recall`. One that caught nothing never does."""
        return self.caught > 0 and self.caught >= Fraction(self.min_recall) * self.failures
