"""The closed sets of values in the stored tables. They are plain strings, as Arrow needs them."""

from collections.abc import Iterable
from typing import Literal, get_args

Delivery = Literal["delivered", "blocked", "unreached"]
Status = Literal["verified", "preserved", "quarantined", "reclassified", "unreached", "no_evidence"]
QuarantineReason = Literal["mutated", "blocked", "context_changed", "tokenizer", "drift"]
Alteration = Literal["context_changed", "tokenizer"]
"""A change that a comparison of the payload's slot cannot show."""
Evidence = Literal["log", "wire", "tokens"]
Channel = Literal["user", "tool_result", "tool_arguments", "tool_description"]

INTACT: tuple[Status, ...] = ("verified", "preserved")
SCRUBBED: tuple[Status, ...] = ("quarantined", "reclassified")
EVIDENCE_LEVELS: tuple[Evidence, ...] = get_args(Evidence)
"""Weakest first."""

DEFAULT_DEPTH = 1
DEFAULT_PREFIX_LENGTH = 0


def weakest(levels: Iterable[Evidence | None]) -> Evidence | None:
    return min((level for level in levels if level), key=EVIDENCE_LEVELS.index, default=None)
