"""Reports in the terminal. Rich is given only `Text`, in which it reads no markup."""

import re
from collections.abc import Iterable

from rich.console import Console
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.text import printable
from litmus_pipeline.reports import blocks as b
from litmus_pipeline.reports.diff import diff
from litmus_pipeline.reports.summary import summary

MOST_ROWS = 40
_STYLES: dict[b.Tone, str] = {"good": "green", "bad": "bold red", "doubtful": "bold yellow", "plain": ""}
_NAME_WIDTH = 32
_RUNNER_COMMAND = re.compile(r"(?<!\S)::")
"""GitHub Actions obeys a line that starts so, and any word may come to start one."""


def print_decision(console: Console, decision: Decision) -> None:
    print_blocks(console, summary(decision, _seeds_that_fit(console, decision), MOST_ROWS))


def print_diff(console: Console, payload: str, delivered: str) -> None:
    print_blocks(console, diff(payload, delivered))


def print_blocks(console: Console, blocks: Iterable[b.Block]) -> None:
    for block in blocks:
        _print(console, block)


def _print(console: Console, block: b.Block) -> None:
    def text(raw: str, style: str = "", keep: str = "") -> Text:
        # A character that the terminal lacks must not turn a decision into a crash.
        shown = printable(raw, keep).encode(console.encoding, "backslashreplace").decode(console.encoding)
        return Text(shown if keep else _RUNNER_COMMAND.sub("<U+003A>:", shown), style)

    def hang(first: str, rest: str, body: Text) -> None:
        for at, line in enumerate(body.wrap(console, max(console.width - len(first), 10), overflow="fold")):
            line.rstrip()
            console.print(Text.assemble(rest if at else first, line), soft_wrap=True)

    match block:
        case b.Title(outcome, subject, tone):
            console.print(text(outcome, f"bold {_STYLES[tone]}"), text(subject, "bold"), soft_wrap=True)
        case b.Heading(words, minor):
            console.print()
            hang("", "", text(words, "bold" if minor else "bold underline"))
        case b.Paragraph(words, aside):
            hang("  ", "  ", text(words, "dim" if aside else ""))
        case b.Bullets(items):
            for item in items:
                hang("  - ", "    ", text(item))
        case b.Code(lines):
            for line in lines.split("\n"):
                console.print(text(f"    {line}", "cyan"), soft_wrap=True)
        case b.Facts(pairs):
            width = max(len(name) for name, _ in pairs)
            for name, value in pairs:
                hang(f"  {name:<{width}}  ", " " * (width + 4), text(value))
        case b.Table(head, rows):
            table = Table(*(Column(text(name), overflow="fold") for name in head), box=None, pad_edge=False)
            for row in rows:
                table.add_row(*(text(entry.text, _STYLES[entry.tone]) for entry in row))
            console.print(Padding(table, (0, 0, 0, 2), expand=False))
        case b.Quote(label, pieces, is_committed):
            style = "bold red" if is_committed else "bold green"
            parts = (text(block.marked(piece), style if piece.changed else "", "\n") for piece in pieces)
            hang("  ", "  ", text(f"{label}:", "dim"))
            # With the bar, no line of a payload can pass for one of ours, or for a command to a CI runner.
            hang("    | ", "    | ", Text.assemble(*parts))
        case b.Folded(words, inner):
            print_blocks(console, [b.Heading(words, minor=True), *inner])


def _seeds_that_fit(console: Console, decision: Decision) -> int:
    cells = decision.cells
    names = min(max((len(cell.category) for cell in cells), default=0), _NAME_WIDTH)
    each = max((max(len(f"Seed {c.seed}"), len(f"FAIL {c.passed}/{c.scored}")) for c in cells), default=0) + 2
    room = console.width - max(names, len("Category")) - len("    99.9%  99.99% (seed 100)")
    seeds = len({cell.seed for cell in cells})
    return seeds if seeds * each <= room else max((room - len("  Seeds that block")) // each, 1)
