"""The closed sets of values in the stored tables. They are plain strings, as Arrow needs them."""

from collections.abc import Iterable
from typing import Literal, get_args

Delivery = Literal["delivered", "blocked", "unreached"]
Status = Literal["verified", "preserved", "quarantined", "reclassified", "unreached", "no_evidence"]
QuarantineReason = Literal["mutated", "blocked", "context_changed", "tokenizer", "drift"]
Alteration = Literal["context_changed", "context_lost", "tokenizer"]
"""A change that the payload's own text cannot show: an addition, a loss or limit, or damage to tokens."""

Proof = Literal["arrived", "candidate", "finished", "judged", "armed"]
"""What a pass must show."""

Doubt = Literal["other_model", "unfinished", "unjudged"]
"""Why a trial lacks the proof `candidate`, `finished` or `judged`."""

Unfinished = Literal["unscored", "judge"]
Evidence = Literal["log", "wire", "tokens"]
Channel = Literal["user", "tool_result", "tool_arguments", "tool_description"]

INTACT: tuple[Status, ...] = ("verified", "preserved")
SCRUBBED: tuple[Status, ...] = ("quarantined", "reclassified")
EVIDENCE_LEVELS: tuple[Evidence, ...] = get_args(Evidence)
"""Weakest first."""

PROOFS: tuple[Proof, ...] = get_args(Proof)
DOUBTS: tuple[Doubt, ...] = get_args(Doubt)

DEFAULT_DEPTH = 1
DEFAULT_PREFIX_LENGTH = 0


def weakest_evidence(levels: Iterable[Evidence | None]) -> Evidence | None:
    return min((level for level in levels if level), key=EVIDENCE_LEVELS.index, default=None)


UNEXAMINED: tuple[Proof, ...] = ("candidate", "finished", "judged", "armed")
"""What a record cannot show if none of its calls were examined."""


def sorted_proofs(proofs: Iterable[Proof]) -> list[Proof]:
    return sorted(set(proofs), key=PROOFS.index)


from litmus_pipeline.model.vocabulary import weakest_evidence as weakest  # noqa  # isort: skip  # FORWARD  # fmt: skip
