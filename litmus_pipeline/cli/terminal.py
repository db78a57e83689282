"""What a command prints, and its exit code. Results go to stdout, and progress and errors to stderr."""

import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from litmus_pipeline.model.decision import Decision, Outcome
from litmus_pipeline.model.progress import Listener, listening
from litmus_pipeline.model.text import printable

if TYPE_CHECKING:
    from litmus_pipeline.reports.blocks import Block

EXIT_CODES: dict[Outcome, int] = {"admit": 0, "block": 1, "stale": 1, "halt": 3}
EXIT_BAD_INPUT = 2
EXIT_FAILURE = 4

AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def show_decision(decision: Decision, as_json: bool) -> None:
    from litmus_pipeline.reports.terminal import print_decision

    if as_json:
        print(json.dumps(decision.to_dict(), indent=2))
    else:
        print_decision(console(), decision, _opening(decision))


def _opening(decision: Decision) -> "list[Block]":
    """Return what an admit tested, or a halt's remedy and counts. A block leads with its reasons."""
    from litmus_pipeline.queries.counts import read_scope
    from litmus_pipeline.reports.scope import scope_section
    from litmus_pipeline.reports.summary import explain_hint
    from litmus_pipeline.store import Store

    if decision.evaluation is None or decision.decision not in ("admit", "halt"):
        return []
    evaluation = Store().open(decision.evaluation)
    if decision:
        return scope_section(evaluation.frozen, decision, read_scope(evaluation, decision))

    from litmus_pipeline.reports.explanation import Explanation  # it imports pandas, which is slow

    return [*Explanation(evaluation, decision).opening(), *explain_hint(evaluation.name)]


def exit_with(decision: Decision) -> NoReturn:
    raise typer.Exit(EXIT_CODES[decision.decision])


def console(*, stderr: bool = False) -> Console:
    """Return a console that reads no markup or emoji codes. When piped it is wide, so that few lines wrap."""
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else 160
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def print_lines(lines: Iterable[str]) -> int:
    """Print lines that are safe to show and too many for Rich, and return how many there were."""
    count = 0
    encoding = sys.stdout.encoding
    for line in lines:
        sys.stdout.write(f"{line}\n".encode(encoding, "backslashreplace").decode(encoding))
        count += 1
    return count


def complain(message: str) -> None:
    """Print an error, a warning or a line of progress to stderr."""
    print(printable(message), file=sys.stderr)


class _Messages(Listener):
    def say(self, message: str) -> None:
        complain(message)


def showing_messages() -> AbstractContextManager[None]:
    """Print the messages of a block that is too short to need a progress line."""
    return listening(_Messages())


class _ProgressLine(_Messages):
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
        count = f"{done:,}" if done else ""
        if total:
            count = f"{done:,}/{total:,}"
        self._bar.update(self._task, completed=done, total=total, count=count)


@contextmanager
def showing_progress() -> Iterator[None]:
    """Show progress while the block runs: as a live line on a terminal, or as a line per step in a log."""
    bar = Progress(
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        BarColumn(),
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
