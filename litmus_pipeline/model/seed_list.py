"""Seeds as they are typed, on the command line or in the UI."""

import re

from litmus_pipeline.model import limits
from litmus_pipeline.model.errors import InputError, quoted


def parse_seeds(text: str | None, place: str = "--seeds") -> list[int]:
    """`3,4`, `0-9` or both."""
    seeds: set[int] = set()
    for piece in text.split(",") if text is not None else ():
        match = re.fullmatch(r"\s*(-?[0-9]{1,19})\s*(?:(?:-|\.\.)\s*(-?[0-9]{1,19})\s*)?", piece)
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (1, 0)
        if not -(2**63) <= first <= last < 2**63:
            raise InputError(f"{place}: {quoted(piece)} is not a seed or a range. Write them as 3,4 or 0-9.")
        if len(seeds) + last - first >= limits.SEEDS:
            raise InputError(f"{place}: an evaluation may have up to {limits.SEEDS:,} seeds. Give fewer.")
        seeds.update(range(first, last + 1))
    return sorted(seeds)
