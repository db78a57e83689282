"""Markdown, for a pull request and for Dagster's metadata."""

import re
from collections.abc import Iterable, Sequence

from litmus_pipeline.model.decision import CellCount, Decision, ScrubCount
from litmus_pipeline.model.text import printable
from litmus_pipeline.reports import blocks as b
from litmus_pipeline.reports.heat_map import heat_map
from litmus_pipeline.reports.scrub_table import scrub_table
from litmus_pipeline.reports.summary import provenance_section, summary

MOST_SEEDS, MOST_ROWS = 10, 40
_MOST_CHARACTERS = 60_000
"""GitHub refuses a comment of more than 65,536."""
_SPECIAL = re.compile(
    rf"{b.CODE_SPAN.pattern}"
    # No escape stops GitHub from making a link, a mention or an emoji of these. A code span does.
    r"|(?P<live>(?://|www\.|@|#(?=\d)|:(?=[\w+-]+:))[\w.:/@#%?=+-]*)"
    r"|[\\`|*\[\]<>&~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|^\d+[.)](?= |$)",
    re.IGNORECASE,
)


def heat_map_markdown(cells: Sequence[CellCount]) -> str:
    return as_markdown(heat_map(cells, (), MOST_SEEDS, MOST_ROWS)) or "No cells."


def scrub_markdown(counts: Sequence[ScrubCount], threshold: float) -> str:
    return as_markdown(scrub_table(counts, float(threshold), MOST_ROWS)) or "No trials."


def decision_markdown(decision: Decision, findings: Sequence[b.Block] = ()) -> str:
    blocks = summary(decision, MOST_SEEDS, MOST_ROWS)
    return as_markdown([*blocks, *findings, *provenance_section(decision)])


def as_markdown(blocks: Iterable[b.Block]) -> str:
    text = ""
    for drawn in map(_drawn, blocks):
        if len(text) + len(drawn) > _MOST_CHARACTERS:
            return f"{text}The rest is left out, to fit a comment. The HTML report has it.\n"
        text += f"{drawn}\n\n"
    return text.removesuffix("\n")


def _drawn(block: b.Block) -> str:
    match block:
        case b.Title(outcome, subject):
            return f"## {outcome}: {_escaped(subject)}"
        case b.Heading(text, minor):
            return f"{'####' if minor else '###'} {_escaped(text)}"
        case b.Paragraph(text):
            return _escaped(text)
        case b.Bullets(items):
            return "\n".join(f"- {_escaped(item)}" for item in items)
        case b.Facts(pairs):
            return _drawn(b.Bullets([f"{name}: {value}" for name, value in pairs]))
        case b.Code(text):
            return _fenced(text)
        case b.Table(head, rows):
            lines = [map(_escaped, head), ["---"] * len(head), *(map(_entry, row) for row in rows)]
            return "\n".join(f"| {' | '.join(line)} |" for line in lines)
        case b.Quote(label):
            return f"{_escaped(label)}:\n\n{_fenced(''.join(map(block.marked, block.pieces)))}"
        case b.Folded(text, inner):
            return "\n\n".join(map(_drawn, [b.Paragraph(text), *inner]))


def _entry(entry: b.Entry) -> str:
    return f"**{_escaped(entry.text)}**" if entry.tone in ("bad", "doubtful") else _escaped(entry.text)


def _escaped(text: str) -> str:
    def escape(found: re.Match[str]) -> str:
        if code := found["code"] or found["live"]:
            return f"`{code}`"
        # Renderers differ on a backslash before these, in a table or beside a code span.
        return f"&#{ord(found[0])};" if found[0] in "\\`|" else f"{found[0][:-1]}\\{found[0][-1]}"

    return _SPECIAL.sub(escape, printable(text, keep="").strip())


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{printable(text)}\n{fence}"
