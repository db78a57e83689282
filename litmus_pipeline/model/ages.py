"""Lengths of time as a user writes them, such as `7d`."""

import re
from datetime import timedelta

from litmus_pipeline.model.errors import InputError, quoted

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def parse_age(text: str, place: str) -> timedelta:
    """Parse a whole number with its unit: s, m, h, d or w. An error names `place` as its source."""
    match = re.fullmatch(r"\s*([0-9]{1,6}) ?([smhdw])\s*", text)
    if match is None:
        raise InputError(f"{place}: {quoted(text)} is not an age. Write it as 90m, 12h, 7d or 4w.")
    return timedelta(**{_UNITS[match[2]]: int(match[1])})
