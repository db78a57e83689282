"""What failed before, which outlasts a prune: blocks and halts, and the seeds that were below a floor.

The blocks and halts of each suite and target are kept so that rerunning until green shows in the decision.
An entry is an empty file named `<time>_<decision>_<evaluation>`, so one listing reads a whole history.
"""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.hashing import digest_of
from litmus_pipeline.store import Store
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.store.folder import Folder

_ENTRY = r"[0-9]+_(block|halt)_[A-Za-z0-9._-]+"


class _History(NamedTuple):
    """One history's entries, oldest first."""

    timestamps: list[str]
    refusals: list[tuple[str, str]]


_histories_read: ContextVar[dict[str, _History]] = ContextVar("histories_read")


@contextmanager
def reading_history_once() -> Iterator[None]:
    """Read each history only once within the block, which works out many evaluations' decisions.

    Otherwise its time would grow with the square of their number. A history gives a note, and never a reason.
    """
    token = _histories_read.set({})
    try:
        yield
    finally:
        _histories_read.reset(token)


def record_in_history(store: Store, evaluation: Evaluation, decision: str) -> None:
    """Give the evaluation an entry if its decision is a block or a halt, and remove any other that it had."""
    folder = _history_folder(store, evaluation)
    for refusal in ("block", "halt"):
        entry = f"{_timestamp(evaluation)}_{refusal}_{evaluation.name}"
        if refusal == decision:
            folder.write(entry, b"")
        else:
            folder.remove_or_warn(entry)


def earlier_refusals(store: Store, evaluation: Evaluation) -> list[tuple[str, str]]:
    """Return the name and decision of each earlier block or halt of this suite and target, newest first."""
    history = _read_history(_history_folder(store, evaluation))
    return history.refusals[: bisect_left(history.timestamps, _timestamp(evaluation))][::-1]


def seeds_that_failed(store: Store, suite: str) -> list[int]:
    """Return every seed under which an evaluation of this suite, pruned or not, was below a floor."""
    seeds: set[int] = set()
    for evaluation in store.evaluations():
        if evaluation.frozen.suite["name"] == suite:
            seeds |= seeds_below_floor(evaluation)
    for tombstone in store.tombstones:  # read second, so that one that is pruned meanwhile is not missed
        if tombstone.suite == suite:
            seeds.update(tombstone.failed_seeds)
    return sorted(seeds)


def seeds_below_floor(evaluation: Evaluation, now: Decision | None = None) -> set[int]:
    """Return the seeds that were below a floor when the evaluation's gate last decided, or are so `now`."""
    decisions = [evaluation.document("decision") or {}, {} if now is None else now.to_dict()]
    reasons = [reason for decision in decisions for reason in decision.get("reasons", [])]
    return {reason["seed"] for reason in reasons if reason["code"] == "below_floor"}


def _read_history(folder: Folder) -> _History:
    known = _histories_read.get({})
    if str(folder) not in known:
        entries = sorted(entry.split("_", 2) for entry in folder.names(_ENTRY))
        refusals = [(name, decision) for _, decision, name in entries]
        known[str(folder)] = _History([timestamp for timestamp, *_ in entries], refusals)
    return known[str(folder)]


def _history_folder(store: Store, evaluation: Evaluation) -> Folder:
    frozen = evaluation.frozen
    target = frozen.suite.get("target", {})
    model = target.get("model") or frozen.model
    identity = [frozen.rules.name, target.get("api"), target.get("function"), model]
    return store.folder / "history" / digest_of(identity)[:16]


def _timestamp(evaluation: Evaluation) -> str:
    """Return the digits of the time at which the evaluation was created, which sort as text."""
    return "".join(filter(str.isdigit, evaluation.frozen.created))[:20]
