"""Reports as Markdown, for a pull request and for Dagster's metadata."""

import re
from collections.abc import Iterable, Sequence
from fractions import Fraction

from litmus_pipeline.model.decision import Decision, Reason, ScrubCount
from litmus_pipeline.model.text import RIGHT_TO_LEFT, printable
from litmus_pipeline.reports import blocks as b
from litmus_pipeline.reports.rate_tables import heat_map, scrub_table
from litmus_pipeline.reports.summary import provenance_section, summarise_decision

_MOST_SEEDS = 10
_MOST_ROWS = 40
_MOST_CHARACTERS = 60_000
"""GitHub refuses a comment of more than 65,536."""
_LEFT_OUT = "A long part is left out here, to fit a comment. The HTML report has it."
_SPECIAL = re.compile(
    rf"{b.CODE_SPAN.pattern}"
    # No escape stops GitHub from making a link, a mention or an emoji of these. A code span does.
    # No emoji's name starts as the minutes or seconds of a time do.
    r"|(?P<live>(?://|www\.|@|#(?=\d)|:(?!\d\d[:+-])(?=[\w+-]+:))[\w.:/@#%?=+-]*)"
    r"|[\\`|*\[\]<>&~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|^\d+[.)](?= |$)",
    re.IGNORECASE,
)


def decision_markdown(
    decision: Decision, findings: Sequence[b.Block] = (), opening: Sequence[b.Block] = ()
) -> str:
    """Return the whole report: the summary, an explanation's `opening` and `findings`, the provenance."""
    summary = summarise_decision(decision, _MOST_SEEDS, _MOST_ROWS, opening)
    return as_markdown([*summary, *findings, *provenance_section(decision)])


def pass_rates_markdown(decision: Decision) -> str:
    """Return the heat map alone. It marks only the cells that are below their floor or have no pass rate."""
    reasons = [reason for reason in decision.reasons if reason.code in ("below_floor", "empty_cell")]
    return as_markdown(heat_map(decision.cells, reasons, _MOST_SEEDS, _MOST_ROWS)) or "No cells."


def scrub_markdown(
    counts: Sequence[ScrubCount], threshold: Fraction | float, reasons: Sequence[Reason] = ()
) -> str:
    """Return the table of scrub rates alone."""
    return as_markdown(scrub_table(counts, threshold, reasons, _MOST_ROWS)) or "No trials."


def as_markdown(blocks: Iterable[b.Block]) -> str:
    """Return the blocks. The longest are left out, each with a remark, until they fit a GitHub comment."""
    parts = list(filter(None, map(_draw, blocks)))
    excess = sum(len(part) + 2 for part in parts) - _MOST_CHARACTERS
    for position, part in sorted(enumerate(parts), key=lambda each: -len(each[1])):
        if excess > 0:
            excess -= len(part) - len(_LEFT_OUT)
            parts[position] = _LEFT_OUT
    return "\n".join(f"{part}\n" for part in parts)


def _draw(block: b.Block) -> str:
    match block:
        case b.Title(outcome, subject):
            return f"## {outcome}: {_escape(subject)}"
        case b.Heading(text, minor):
            level = "####" if minor else "###"
            return f"{level} {_escape(text)}"
        case b.Paragraph(text):
            return _escape(text)
        case b.Bullets(items):
            return "\n".join(f"- {_escape(item)}" for item in items)
        case b.Facts(pairs):
            return _draw(b.Bullets([f"{name}: {value}" for name, value in pairs]))
        case b.CodeBlock(text):
            return _fence(text)
        case b.Link():
            return ""
        case b.Table(head, rows):
            lines = [[_escape(name) for name in head], ["---"] * len(head)]
            lines += [[_draw_entry(entry) for entry in row] for row in rows]
            return "\n".join(f"| {' | '.join(line)} |" for line in lines)
        case b.Quote(label, pieces):
            text = "".join(map(block.mark_change, pieces))
            return f"{_escape(label)}:\n\n{_fence(text)}"
        case b.Collapsible(text, inner):
            return "\n\n".join(map(_draw, [b.Paragraph(text), *inner]))


def _draw_entry(entry: b.Entry) -> str:
    text = _escape(entry.text)
    return f"**{text}**" if entry.tone in ("bad", "doubtful") else text


def _escape(text: str) -> str:
    """Return the text as one line that GitHub shows as it is."""
    escaped = _SPECIAL.sub(_escape_match, printable(text, keep="").strip())
    return RIGHT_TO_LEFT.sub("\\g<0>\u200e", escaped)  # the mark keeps the numbers that follow in their place


def _escape_match(found: re.Match[str]) -> str:
    if code := found["code"] or found["live"]:
        return f"`{code}`"
    special = found[0]
    if special in "\\`|":  # renderers differ on a backslash before these, in a table or beside a code span
        return f"&#{ord(special)};"
    return f"{special[:-1]}\\{special[-1]}"  # in "12." it is the dot that starts a list


def _fence(text: str) -> str:
    """Return the text as a code block, whose fence is longer than any run of backticks inside it."""
    longest_run = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(longest_run + 1, 3)
    return f"{fence}text\n{printable(text)}\n{fence}"
