"""Earlier refusals of the same suite and target, so that rerunning until green shows."""

from dataclasses import replace

from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.hashing import digest_of
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.store.folder import Folder
from litmus_pipeline.store.root import Store

_SHOWN = 5
_PAST_TENSE = {"block": "blocked", "halt": "halted"}
_ENTRY = r"[0-9]+_(block|halt)_[A-Za-z0-9._-]+"


def record(store: Store, evaluation: Evaluation, decision: Decision) -> None:
    """An entry is an empty file whose name says it all, so one listing reads a whole history."""
    for outcome in _PAST_TENSE:
        entry = f"{_moment(evaluation)}_{outcome}_{evaluation.name}"
        if outcome == decision.decision:
            _folder(store, evaluation).write(entry, b"")
        else:
            _folder(store, evaluation).remove(entry)


def with_earlier_refusals(store: Store, evaluation: Evaluation, decision: Decision) -> Decision:
    entries = [name.split("_", 2) for name in _folder(store, evaluation).names(_ENTRY)]
    earlier = [
        f"{name} ({_PAST_TENSE[outcome]})" for at, outcome, name in entries if at < _moment(evaluation)
    ]
    if not earlier:
        return decision
    more = f", and {len(earlier) - _SHOWN} more" if len(earlier) > _SHOWN else ""
    latest = ", ".join(earlier[::-1][:_SHOWN])
    note = f"Earlier evaluations of this suite and target were not admitted: {latest}{more}."
    return replace(decision, notes=[*decision.notes, note])


def _folder(store: Store, evaluation: Evaluation) -> Folder:
    frozen = evaluation.frozen
    target = frozen.suite.get("target", {})
    identity = [
        frozen.rules.name,
        target.get("api"),
        target.get("function"),
        target.get("model") or frozen.model,
    ]
    return store.folder / "history" / digest_of(identity)[:16]


def _moment(evaluation: Evaluation) -> str:
    return "".join(filter(str.isdigit, evaluation.frozen.created))[:20]
