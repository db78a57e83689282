"""The two streams: results go to stdout, progress and errors to stderr."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from litmus_pipeline.model.decision import Outcome
from litmus_pipeline.model.progress import Listener, listening
from litmus_pipeline.model.text import printable

EXIT_CODES: dict[Outcome, int] = {"admit": 0, "block": 1, "stale": 1, "halt": 3}
EXIT_BAD_INPUT = 2
EXIT_FAILURE = 4


def console(*, stderr: bool = False) -> Console:
    """A console that reads no markup or emoji codes in what it is given, and folds no line of a log."""
    piped = not (sys.stderr if stderr else sys.stdout).isatty()
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=160 if piped else None)


def complain(message: str) -> None:
    print(printable(message), file=sys.stderr)


class _ProgressLine(Listener):
    def __init__(self, bar: Progress) -> None:
        self._bar = bar
        self._task = bar.add_task("Starting", total=None, count="")
        self._label = ""

    def step(self, label: str, done: int = 0, total: int | None = None) -> None:
        if label != self._label:
            self._label = label
            self._bar.remove_task(self._task)
            self._task = self._bar.add_task(printable(label), total=total, count="")
            if self._bar.disable:
                complain(label)
        count = f"{done:,}/{total:,}" if total else f"{done:,}" if done else ""
        self._bar.update(self._task, completed=done, total=total, count=count)

    def say(self, message: str) -> None:
        complain(message)


@contextmanager
def showing_progress() -> Iterator[None]:
    """A live line on a terminal, and a plain line for each step in a log."""
    columns = [SpinnerColumn(), TextColumn("{task.description}", markup=False), BarColumn()]
    bar = Progress(
        *columns,
        TextColumn("{task.fields[count]}"),
        TimeElapsedColumn(),
        console=console(stderr=True),
        transient=True,
        redirect_stdout=False,
        disable=not sys.stderr.isatty(),
    )
    with listening(_ProgressLine(bar)):
        if bar.disable:
            yield
        else:
            with bar:
                yield
