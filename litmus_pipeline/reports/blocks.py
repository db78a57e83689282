"""What a report is made of. All text in here is raw, and may be hostile: escaping is each format's job."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

CODE_SPAN = re.compile(r"`(?P<code>[\w .:-]+)`")
"""In a sentence: a key or a command, for a format that can set it as code."""

Tone = Literal["good", "bad", "doubtful", "plain"]
"""It picks a colour, and never says anything that the text does not."""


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
    aside: bool = False
    """Whether it is a legend or a remark, in small print."""


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]


@dataclass(frozen=True)
class Code:
    """Commands or suite lines, to be copied."""

    text: str


@dataclass(frozen=True)
class Entry:
    """A table's cell."""

    text: str
    tone: Tone = "plain"
    heat: float = 0
    """How strong its colour is, from 0 to 1."""
    bar: tuple[float, float] | None = None
    """A share and its limit, for a format that can draw them."""


@dataclass(frozen=True)
class Table:
    head: Sequence[str]
    rows: Sequence[Sequence[Entry]]


@dataclass(frozen=True)
class Facts:
    pairs: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Piece:
    text: str
    changed: bool = False


@dataclass(frozen=True)
class Quote:
    """A payload or a turn of a conversation."""

    label: str
    pieces: Sequence[Piece]
    is_committed: bool = False
    """In a diff, its changed pieces were lost, and not added."""

    def marked(self, piece: Piece) -> str:
        """For plain text, as `git diff --word-diff` marks a change."""
        if not piece.changed:
            return piece.text
        return f"[-{piece.text}-]" if self.is_committed else f"{{+{piece.text}+}}"


@dataclass(frozen=True)
class Folded:
    """Detail that a page shows on a click."""

    summary: str
    blocks: Sequence["Block"]


Block = Title | Heading | Paragraph | Bullets | Code | Table | Facts | Quote | Folded


def row(*entries: Entry | str) -> list[Entry]:
    return [Entry(entry) if isinstance(entry, str) else entry for entry in entries]
