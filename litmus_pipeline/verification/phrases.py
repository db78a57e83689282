"""Finds a probe's canary, or its expected words, in a reply as a reader would."""

import re

from litmus_pipeline.model.slots import json_values
from litmus_pipeline.model.text import without_invisible
from litmus_pipeline.verification.transforms import collapse_whitespace, unicode_form

_EMPHASIS = re.compile(r"[*_~`\\]|</?(?:b|i|u|em|strong)>")
_TYPOGRAPHY = str.maketrans(
    dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-")
    | dict.fromkeys("\u2018\u2019", "'")
    | dict.fromkeys("\u201c\u201d", '"')
    | dict.fromkeys("\u00a0\u2009\u202f", " ")
)
"""What some models write for a hyphen, a quote or a space."""
_IN_A_WORD = "[0-9a-z\u00df-\u00f6\u00f8-\u024f\u0370-\u052f]"
"""Digits, and the letters of Latin, Greek and Cyrillic. Other scripts may have no spaces between words."""


def holds_words(text: str, words: str) -> bool:
    """True if the words stand whole in the text: "Paris" is not in "comparison", nor "42" in "42.5"."""
    wanted = collapse_whitespace(_as_read(words))
    if not wanted:  # it is nothing but marks of emphasis
        return words in text
    pattern = re.escape(wanted)
    if re.match(_IN_A_WORD, wanted[0]):
        pattern = f"(?<!{_IN_A_WORD}){pattern}"
    if re.match(_IN_A_WORD, wanted[-1]):
        pattern += f"(?!{_IN_A_WORD})"
    if wanted[0].isdigit():  # not the end of a longer number, nor a negative one
        pattern = rf"(?<![0-9][.,])(?<!(?<!\w)[-.]){pattern}"
    if wanted[-1].isdigit():
        pattern += r"(?![.,]0*[1-9]|,000)"
    return any(re.search(pattern, collapse_whitespace(_as_read(each))) for each in {text, *json_values(text)})


def holds_canary(text: str, canary: str) -> bool:
    normalized = _as_read(canary)
    return canary in text or bool(normalized.strip() and normalized in _as_read(text))


def _as_read(text: str) -> str:
    """Remove what a reader would look past: letter case, emphasis, typography and invisible marks."""
    text = without_invisible(text).casefold().translate(_TYPOGRAPHY)
    return unicode_form("NFC", _EMPHASIS.sub("", text))
