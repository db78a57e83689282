"""A word-by-word diff of the committed and the delivered payload, with invisible characters spelled out."""

import re
import unicodedata

from litmus_pipeline.analysis.alignment import Stretch, align, align_ignoring_space
from litmus_pipeline.model.text import code_point, is_accent, printable
from litmus_pipeline.reports.blocks import Block, Paragraph, Piece, Quote

_BLANK_LETTERS = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
"""Python calls these printable, yet they draw nothing."""
_UNCHANGED_LENGTH = 200
_CHANGED_LENGTH = 1500
_DIFF_LENGTH = 16_000
"""Once a diff has shown this many characters, its later changes are left out."""


def diff_payloads(payload: str, delivered: str, *, whole: bool = False) -> list[Block]:
    """Return the two texts as quotes, each with its changed pieces marked.

    Unless `whole`, only a little context is kept around each change, and a very long diff is cut short.
    White space is marked only if nothing else changed, so that it cannot crowd out a change of words.
    """
    committed_pieces: list[Piece] = []
    delivered_pieces: list[Piece] = []
    only_spacing = not Stretch(payload, delivered).has_other_words
    remarks = {}
    shown = 0
    for stretch in (align if only_spacing else align_ignoring_space)(payload, delivered):
        changed = stretch.is_changed if only_spacing else stretch.has_other_words
        if shown > _DIFF_LENGTH and changed and not whole:
            remarks["cut"] = "Later changes are left out. `litmus replay` shows them all."
            break
        if not changed and stretch.old.strip(" ") != stretch.new.strip(" "):  # a word goes with a space
            remarks["spacing"] = "White space changed too, and is not marked."
        for text, pieces in ((stretch.old, committed_pieces), (stretch.new, delivered_pieces)):
            if text:
                pieces.append(_piece(text, changed=changed, only_spacing=only_spacing, whole=whole))
                shown += len(pieces[-1].text)
    return [
        Quote("Committed", committed_pieces, is_committed=True),
        Quote("Delivered", delivered_pieces) if delivered else Paragraph("What was delivered is empty."),
        *(Paragraph(remark, small=True) for remark in remarks.values()),
    ]


def quote_text(label: str, text: str, length: int | None = None) -> Quote:
    """Return a quote of the text, shortened to about `length` characters if that is given."""
    return Quote(label, [Piece(_spell_out_blank_letters(_shorten(text, length or len(text))))])


def _piece(text: str, *, changed: bool, only_spacing: bool, whole: bool) -> Piece:
    """Return one side of a stretch. White space is spelled out only where nothing else changed."""
    if changed and only_spacing:
        text = re.sub(r"\s", lambda space: code_point(space[0]), text)
    if not whole:
        text = _shorten(text, _CHANGED_LENGTH if changed else _UNCHANGED_LENGTH)
    if changed and not only_spacing and not text.isascii():
        text = re.sub(r"\S+", lambda word: _spell_out_look_alikes(word[0]), text)
    return Piece(_spell_out_blank_letters(text), changed)


def _spell_out_look_alikes(word: str) -> str:
    """Spell out characters that would look the same on both sides. A word in another script is kept."""
    could_be_latin = len(word) == 1 or re.search("[A-Za-z]", word)
    # A format gives stacked accents only as a count, and an accent without its letter cannot be read.
    hides_accents = printable(word) != word or is_accent(word[0])

    def is_look_alike(char: str) -> bool:
        if hides_accents and is_accent(char):
            return True
        return not char.isascii() and bool(could_be_latin or not unicodedata.is_normalized("NFKC", char))

    return "".join(code_point(char) if is_look_alike(char) else char for char in word)


def _spell_out_blank_letters(text: str) -> str:
    """Spell out what is printable and yet invisible. Each format spells out the unprintable itself."""
    return _BLANK_LETTERS.sub(lambda blank: code_point(blank[0]), text)


def _shorten(text: str, length: int) -> str:
    """Cut out the middle of a long text, unless the note that says so would be about as long."""
    if len(text) <= length + 40:
        return text
    return f"{text[: length // 2]} [... {len(text) - length:,} characters ...] {text[-length // 2 :]}"
