"""Makes text, which may be hostile, safe to show or store, and formats numbers for messages."""

import re
import unicodedata
from collections.abc import Sequence
from fractions import Fraction
from itertools import groupby
from math import floor

_INVISIBLE_MARKS = re.compile(
    "[\u034f\u115f\u1160\u180b-\u180f\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
_RIGHT_TO_LEFT_LETTERS = "\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff"
RIGHT_TO_LEFT = re.compile(f"[{_RIGHT_TO_LEFT_LETTERS}]+(?:[ _-][{_RIGHT_TO_LEFT_LETTERS}]+)*")
"""A word or phrase in a script such as Hebrew or Arabic."""
_LONGEST_RUN = 8
_MOST_MARKS = 5
_RUN_BEYOND_ASCII = re.compile(r"([^ -~])\1*")
_BLANK_LINES = re.compile(rf"\n(?:[^\S\n]*\n){{{_LONGEST_RUN},}}")
_NOT_LETTERS = re.compile(rf"[^\w\x00-\x7f]{{{_MOST_MARKS + 1},}}")
"""Python's patterns have no class for combining marks. These runs hold them all."""


def without_invisible(text: str) -> str:
    """Remove the format, control and filler characters that take no room. White space stays."""
    if text.isascii() and text.isprintable():
        return text
    text = _INVISIBLE_MARKS.sub("", text)
    controls = [char for char in set(text) if unicodedata.category(char) in ("Cf", "Cc")]
    invisible = {ord(char): None for char in controls if not char.isspace()}
    return text.translate(invisible) if invisible else text


def printable(text: str, keep: str = "\n") -> str:
    """Spell out escape codes and every other unprintable character that is not in `keep`, as `<U+001B>`.

    A long run of one of them, or of line breaks or stacked accents, is given as a count.
    """
    if not text.isascii():
        text = _NOT_LETTERS.sub(_without_stacked_marks, text)
    if text.isprintable():
        return text
    if "\n" in keep:
        text = _BLANK_LINES.sub(_count_line_breaks, text)

    def spell_out(run: re.Match[str]) -> str:
        char, count = run[1], len(run[0])
        if char.isprintable() or char in keep:
            return run[0]
        return code_point(char) * count if count <= _LONGEST_RUN else f"<U+{ord(char):04X} x {count:,}>"

    return _RUN_BEYOND_ASCII.sub(spell_out, text)


def code_point(char: str) -> str:
    return f"<U+{ord(char):04X}>"


def is_accent(char: str) -> bool:
    """True for a mark that is drawn on the letter before it."""
    return unicodedata.category(char) in ("Mn", "Me")


def _count_line_breaks(blank_lines: re.Match[str]) -> str:
    count = blank_lines[0].count("\n")
    return f"\n<{count:,} line breaks>\n"


def _without_stacked_marks(run: re.Match[str]) -> str:
    """Keep the few accents that a script puts on one letter. More would cover the lines around it."""
    pieces = []
    for is_mark, group in groupby(run[0], is_accent):
        chars = "".join(group)
        is_stacked = is_mark and len(chars) > _MOST_MARKS
        pieces.append(f"<{len(chars):,} combining marks>" if is_stacked else chars)
    return "".join(pieces)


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
