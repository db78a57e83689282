"""Makes text, which may be hostile, safe to show or store, and formats numbers for messages."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from fractions import Fraction
from math import floor

_INVISIBLE_MARKS = re.compile(
    "[\u034f\u115f\u1160\u180b-\u180f\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)


def without_invisible(text: str) -> str:
    """Remove the format, control and filler characters that take no room. White space stays."""
    if text.isascii() and text.isprintable():
        return text
    text = _INVISIBLE_MARKS.sub("", text)
    return "".join(char for char in text if char.isspace() or unicodedata.category(char) not in ("Cf", "Cc"))


def printable(text: str, keep: str = "\n") -> str:
    """Spell out escape codes and every other unprintable character that is not in `keep`, as `<U+001B>`."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() or char in keep else f"<U+{ord(char):04X}>" for char in text)


def storable(text: str) -> str:
    """Return the text with any lone surrogate escaped, since Arrow holds only valid UTF-8."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


def first_few(items: Sequence[object], most: int = 5) -> str:
    """Join the first items with commas, and end with `...` if there are more."""
    text = ", ".join(map(str, items[:most]))
    return f"{text}, ..." if len(items) > most else text


def percent(share: Fraction | float | str) -> str:
    return f"{float(Fraction(share)) * 100:.4g}%"


def at_least(bound: float, target: Fraction | float, digits: int = 0) -> str:
    """Format a lower bound, rounded down. It gets more decimals if it would seem to miss its target."""
    for decimals in range(digits, 7):
        rounded = floor(bound * 10 ** (decimals + 2)) / 10**decimals
        if bound < target or rounded >= round(float(target) * 100, 7):
            break
    return f"{rounded:.{decimals}f}%"


def rate(part: float, whole: float = 1) -> str:
    """Format a measured share as a percentage. One failure in a million must not read as 100%."""
    text = percent(part / whole)
    if text == "100%" and part < whole:
        return ">99.99%"
    if 0 < part < whole / 10_000:
        return "<0.01%"
    return text


def redacted(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, "[secret]")
    return text
