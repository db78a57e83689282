"""Showing text that may be hostile."""

import re
import unicodedata

_INVISIBLE_MARKS = re.compile(
    "[\u034f\u115f\u1160\u180b-\u180f\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)


def without_invisible(text: str) -> str:
    """The text without the format, control and filler characters that take no room. White space stays."""
    if text.isascii() and text.isprintable():
        return text
    text = _INVISIBLE_MARKS.sub("", text)
    return "".join(char for char in text if char.isspace() or unicodedata.category(char) not in ("Cf", "Cc"))


def printable(text: str, keep: str = "\n") -> str:
    """The text with escape codes and every other unprintable character spelled out, as `<U+001B>`."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() or char in keep else f"<U+{ord(char):04X}>" for char in text)
