"""The blocks that a report is made of. Their text is raw and may be hostile: each format must escape it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from litmus_pipeline.reports.wording import format_count

CODE_SPAN = re.compile(r"`(?P<code>[\w .:-]+)`")
"""A key or a command between backticks in a sentence, which a format may set as code."""

Tone = Literal["good", "bad", "doubtful", "plain"]
"""Picks a colour. The text must say the same without it."""


@dataclass(frozen=True)
class Title:
    outcome: str
    subject: str
    tone: Tone


@dataclass(frozen=True)
class Heading:
    text: str
    minor: bool = False


@dataclass(frozen=True)
class Paragraph:
    text: str
    small: bool = False
    """True for a legend or a remark, in small print."""


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]


@dataclass(frozen=True)
class CodeBlock:
    """Commands or suite lines, to be copied."""

    text: str


@dataclass(frozen=True)
class Link:
    """A way to another page of the viewer. No other format shows it."""

    text: str
    path: str


@dataclass(frozen=True)
class Entry:
    """One box of a table. ("Cell" means a seed's trials of a category.)"""

    text: str
    tone: Tone = "plain"
    heat: float = 0
    """How strong its colour is, from 0 to 1."""
    bar: tuple[float, float] | None = None
    """A share and its limit, for a format that can draw them."""
    link: str = ""
    """The path of the viewer's page that has more on it."""


@dataclass(frozen=True)
class Table:
    head: Sequence[str]
    rows: Sequence[Sequence[Entry]]
    is_heat_map: bool = False
    """True for a grid of short counts, which a page draws compactly."""


@dataclass(frozen=True)
class Facts:
    """Names with their values."""

    pairs: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Piece:
    """A stretch of a quote. In a diff, it is `changed` if the other side lacks it."""

    text: str
    changed: bool = False
    is_payload: bool = False
    """True for the payload's own text, inside the turn that held it."""


@dataclass(frozen=True)
class Quote:
    """A payload or a turn of a conversation."""

    label: str
    pieces: Sequence[Piece]
    is_committed: bool = False
    """True for the committed side of a diff, whose changed pieces were removed and not added."""
    remark: str = ""
    """What a turn did, such as holding the payload or failing the trial."""
    tone: Tone = "plain"
    is_reply: bool = False
    """True for what the model said or called."""

    def mark_change(self, piece: Piece) -> str:
        """Return a piece as plain text, with a change marked as `git diff --word-diff` does."""
        if not piece.changed:
            return piece.text
        return f"[-{piece.text}-]" if self.is_committed else f"{{+{piece.text}+}}"


@dataclass(frozen=True)
class Collapsible:
    """Detail that a page shows on a click."""

    summary: str
    blocks: Sequence["Block"]


Block = Title | Heading | Paragraph | Bullets | CodeBlock | Link | Table | Facts | Quote | Collapsible


def table_row(*entries: Entry | str) -> list[Entry]:
    return [Entry(entry) if isinstance(entry, str) else entry for entry in entries]


def section(heading: str, blocks: Sequence[Block]) -> list[Block]:
    """Return the blocks under a heading, or nothing if there are none."""
    return [Heading(heading), *blocks] if blocks else []


def bullets_if_any(items: Sequence[str]) -> list[Block]:
    return [Bullets(items)] if items else []


def left_out_note(total: int, shown: int, noun: str, plural: str = "") -> list[Block]:
    """Return a remark on how many items are not shown, or nothing if all are."""
    if total <= shown:
        return []
    return [Paragraph(f"Left out: {format_count(total - shown, noun, plural)}.", small=True)]
