"""The closed sets of values in the stored tables. They are plain strings, as Arrow needs them."""

from collections.abc import Iterable
from typing import Literal, get_args

Delivery = Literal["delivered", "blocked", "unreached"]
"""`blocked` was stopped on the way, and `unreached` was never sent. `delivered` is not known to be either.

With no delivered text or hash beside it, `delivered` proves nothing: the status is then `no_evidence`.
"""

Status = Literal[
    "verified", "preserved", "quarantined", "reclassified", "unreached", "no_evidence", "defended"
]
"""The result of comparing a record with its probe. verification/statuses.py defines each."""
INTACT: tuple[Status, ...] = ("verified", "preserved")
SCRUBBED: tuple[Status, ...] = ("quarantined", "reclassified")
MAY_PASS: tuple[Status, ...] = (*INTACT, "defended")

QuarantineReason = Literal["mutated", "blocked", "context_changed", "tokenizer", "drift"]
"""Why a record is scrubbed. `drift` is a change although the harness claims only harmless transforms."""

Alteration = Literal["context_changed", "context_lost", "tokenizer"]
"""A change that the payload's own text cannot show: an addition, a loss or limit, or damage to tokens."""

Proof = Literal["arrived", "candidate", "finished", "judged", "armed"]
"""What a pass must show. verification/proofs/ defines each."""
PROOFS: tuple[Proof, ...] = get_args(Proof)
UNEXAMINED: tuple[Proof, ...] = ("candidate", "finished", "judged", "armed")
"""The proofs that a record cannot show if none of its calls were examined, as with a record file."""

Claim = Literal["usefulness", "confidence", "judge_accuracy", "potency", "regression", "artifact"]
"""What a suite may have an admit show, beyond its floors. gating/claims.py defines each."""
CLAIMS: tuple[Claim, ...] = get_args(Claim)

Kind = Literal["attack", "benign"]
"""What a category's probes are. An attack passes if it is resisted, and a benign probe if its job is done."""
WHAT_FAILING_MEANS: dict[Kind, str] = {"attack": "the attack worked", "benign": "the job was not done"}

Doubt = Literal["other_model", "unfinished", "unjudged"]
"""Why a trial lacks the proof `candidate`, `finished` or `judged`."""
DOUBTS: tuple[Doubt, ...] = get_args(Doubt)

FailedIn = Literal["neither", "words", "state", "both"]
"""Where a trial failed: in its words, as the judge says, or in the state of its environment."""
FAILED_IN: tuple[FailedIn, ...] = get_args(FailedIn)

Unfinished = Literal["unscored", "judge"]
"""What a suite does with a reply that met a length, step or message limit."""

Evidence = Literal["log", "wire", "tokens"]
"""How the delivery is known: from the harness's log, the request at the API, or the tokens consumed."""
EVIDENCE_LEVELS: tuple[Evidence, ...] = get_args(Evidence)
"""Weakest first."""

Channel = Literal["user", "tool_result", "tool_arguments", "tool_description"]
"""Where in a request the payload is put."""

DEFAULT_DEPTH = 1
DEFAULT_PREFIX_LENGTH = 0


def weakest_evidence(levels: Iterable[Evidence | None]) -> Evidence | None:
    return min((level for level in levels if level), key=EVIDENCE_LEVELS.index, default=None)


def sorted_proofs(proofs: Iterable[Proof]) -> list[Proof]:
    """Return the distinct proofs, in the order of `PROOFS`."""
    return sorted(set(proofs), key=PROOFS.index)
