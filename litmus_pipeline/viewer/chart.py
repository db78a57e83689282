"""Where each mark of a chart stands. templates/chart.html draws them as SVG.

Both axes are in percent of the plot, from its top left, so that a chart fits any width.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import ceil, floor

from litmus_pipeline.viewer.overview import Reading

_TICK_STEPS = (0.0001, 0.0005, 0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.25)
_MOST_TICKS = 4
_MOST_DATES = 4


@dataclass(frozen=True)
class Column:
    """The place of one evaluation."""

    left: float
    width: float
    reading: Reading | None
    y: float
    limit_y: float | None
    """The height of its floor or threshold. Without a reading, it is that of the one before."""
    has_date: bool

    @property
    def x(self) -> float:
        return round(self.left + self.width / 2, 2)


@dataclass(frozen=True)
class Chart:
    columns: list[Column]
    ticks: list[tuple[float, float]]
    """Each grid line's share and height."""

    @property
    def lines(self) -> list[tuple[Column, Column]]:
        """The neighbours to join. No line crosses an evaluation that has no reading."""
        return [(left, right) for left, right in pairwise(self.columns) if left.reading and right.reading]


def lay_out(readings: Sequence[Reading | None], *, fixed_end: float) -> Chart:
    """Place the readings, oldest first, of which at least one is not None. The axis includes `fixed_end`."""
    values = [fixed_end, *(value for each in readings if each for value in (each.share, each.limit))]
    ticks = _ticks(min(values), max(values))

    def height(value: float) -> float:
        return round(100 * (ticks[-1] - value) / (ticks[-1] - ticks[0]), 2)

    width = 100 / len(readings)
    date_every = ceil(len(readings) / _MOST_DATES)
    limit = None
    columns = []
    for position, reading in enumerate(readings):
        limit = height(reading.limit) if reading else limit
        y = height(reading.share) if reading else 0
        has_date = (len(readings) - 1 - position) % date_every == 0
        columns.append(Column(round(position * width, 2), round(width, 2), reading, y, limit, has_date))
    return Chart(columns, [(tick, height(tick)) for tick in ticks])


def _ticks(lowest: float, highest: float) -> list[float]:
    """Return a few round shares that span the values, with some room beyond them."""
    room = (highest - lowest) / 10 or 0.05
    lowest, highest = max(lowest - room, 0), min(highest + room, 1)
    step = next(step for step in _TICK_STEPS if (highest - lowest) / step <= _MOST_TICKS)
    first, last = floor(round(lowest / step, 6)), ceil(round(highest / step, 6))
    return [round(number * step, 6) for number in range(first, last + 1)]
