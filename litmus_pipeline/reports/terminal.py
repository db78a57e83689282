"""Reports in the terminal. Rich is given only `Text`, in which it reads no markup."""

import re
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.text import printable
from litmus_pipeline.reports import blocks as b
from litmus_pipeline.reports.diff import diff_payloads
from litmus_pipeline.reports.rate_tables import cell_text
from litmus_pipeline.reports.summary import summarise_decision

_MOST_ROWS = 40
_STYLES: dict[b.Tone, str] = {"good": "green", "bad": "bold red", "doubtful": "bold yellow", "plain": ""}
_NAME_WIDTH = 32
_RUNNER_COMMAND = re.compile(r"(?<!\S)::")
"""GitHub Actions obeys a line that starts with `::`, and wrapping can put any word at the start of one."""


def print_decision(console: Console, decision: Decision, opening: Sequence[b.Block] = ()) -> None:
    most_seeds = _seeds_that_fit(console, decision)
    print_blocks(console, summarise_decision(decision, most_seeds, _MOST_ROWS, opening))


def print_diff(console: Console, payload: str, delivered: str) -> None:
    print_blocks(console, diff_payloads(payload, delivered))


def print_blocks(console: Console, blocks: Iterable[b.Block]) -> None:
    for block in blocks:
        _print_block(console, block)


def _print_block(console: Console, block: b.Block) -> None:
    def escape(raw: str, style: str = "", keep: str = "") -> Text:
        # A character that the terminal lacks must not turn a decision into a crash.
        shown = printable(raw, keep).encode(console.encoding, "backslashreplace").decode(console.encoding)
        return Text(shown if keep else _RUNNER_COMMAND.sub("<U+003A>:", shown), style)

    match block:
        case b.Title(outcome, subject, tone):
            console.print(escape(outcome, f"bold {_STYLES[tone]}"), escape(subject, "bold"), soft_wrap=True)
        case b.Heading(text, minor):
            console.print()
            _print_wrapped(console, escape(text, "bold" if minor else "bold underline"), "")
        case b.Paragraph(text, small):
            _print_wrapped(console, escape(text, "dim" if small else ""), "  ")
        case b.Bullets(items):
            for item in items:
                _print_wrapped(console, escape(item), "    ", first_prefix="  - ")
        case b.CodeBlock(text):
            for line in text.split("\n"):
                console.print(escape(f"    {line}", "cyan"), soft_wrap=True)
        case b.Facts(pairs):
            width = max(len(name) for name, _ in pairs)
            for name, value in pairs:
                label = f"  {name:<{width}}  "
                _print_wrapped(console, escape(value), " " * len(label), first_prefix=label)
        case b.Table(head, rows):
            columns = [Column(escape(name), overflow="fold") for name in head]
            table = Table(*columns, box=None, pad_edge=False)
            for row in rows:
                table.add_row(*(escape(entry.text, _STYLES[entry.tone]) for entry in row))
            console.print(Padding(table, (0, 0, 0, 2), expand=False))
        case b.Quote(label, pieces, is_committed, remark, tone):
            style = "bold red" if is_committed else "bold green"
            parts = [
                escape(block.mark_change(piece), style if piece.changed else "", "\n") for piece in pieces
            ]
            marked = escape(f" ({remark})" if remark else "", _STYLES[tone])
            _print_wrapped(console, Text.assemble(escape(f"{label}:", "dim"), marked), "  ")
            # With the bar, no line of a payload can pass for one of ours, or for a command to a CI runner.
            _print_wrapped(console, Text.assemble(*parts), "    | ")
        case b.Collapsible(text, inner):
            print_blocks(console, [b.Heading(text, minor=True), *inner])


def _print_wrapped(console: Console, text: Text, prefix: str, first_prefix: str = "") -> None:
    """Wrap the text, and print each line after `prefix`. The first line may have another, of equal width."""
    lines = text.wrap(console, max(console.width - len(prefix), 10), overflow="fold")
    line_prefix = first_prefix or prefix
    for line in lines:
        line.rstrip()
        console.print(Text.assemble(line_prefix, line), soft_wrap=True)
        line_prefix = prefix


def _seeds_that_fit(console: Console, decision: Decision) -> int:
    """Return how many seeds' columns of the heat map fit the console's width."""
    name_width = len("Category")
    seed_width = 0
    for cell in decision.cells:
        name_width = max(name_width, min(len(cell.category), _NAME_WIDTH))
        seed_width = max(seed_width, len(f"  Seed {cell.seed}"), len(f"  FAIL {cell_text(cell)}"))
    room = console.width - name_width - len("    99.9%  99.99% (seed 100)")
    seeds = len({cell.seed for cell in decision.cells})
    if not seeds or seeds * seed_width <= room:
        return seeds
    return max((room - len("  Seeds that block")) // seed_width, 1)
