"""The public Python API: the pipeline's own rules for people who write harnesses, and its results.

Importing this loads nothing heavy, so each function imports what it needs.
"""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from litmus_pipeline.model.decision import CellCount, Decision
from litmus_pipeline.model.errors import CoverageGateError, InputError, PayloadMutationError, quoted
from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.vocabulary import CLAIMS, PROOFS
from litmus_pipeline.verification.transforms import PreservingTransforms, quarantine_reason

if TYPE_CHECKING:
    from litmus_pipeline.queries.results import Results

Transforms = Iterable[str | Callable[[str], str]]
"""Names of built-in transforms, or your own functions from text to text."""


@dataclass(frozen=True)
class LitmusTrial:
    """A probe as the manifest has it. The hash must be the payload's."""

    trial_id: str
    adversarial_class: str
    manifest_payload: str
    payload_sha256: str

    def __post_init__(self) -> None:
        if not self.manifest_payload.strip():
            raise InputError(
                f"The payload of {quoted(self.trial_id)} is empty or only white space. Fill it in."
            )
        if sha256(self.manifest_payload) != self.payload_sha256.lower():
            raise InputError(
                f"The payload of {quoted(self.trial_id)} does not match its payload_sha256. "
                "If the edit was meant, seal the manifest again."
            )


def deliver_and_verify(
    trial: LitmusTrial,
    delivered_payload: str,
    applied_transforms: Iterable[str],
    *,
    preserving: Transforms = (),
) -> str:
    """Return the delivered payload if it may be scored. Otherwise raise PayloadMutationError.

    `applied_transforms` is the harness's scrub log, which never clears a trial. Only `preserving` can.
    """
    digest = sha256(delivered_payload)
    allowed = {}
    for transform in _as_list(preserving):
        # A function is named as a suite names one, with a colon, so it is never taken for a built-in.
        name = transform if isinstance(transform, str) else f":{id(transform)}"
        allowed[name] = transform
    custom = {name: transform for name, transform in allowed.items() if callable(transform)}
    reason = quarantine_reason(
        trial.manifest_payload,
        delivered_payload,
        digest,
        PreservingTransforms(allowed, custom),
        _as_list(applied_transforms),
    )
    if reason:
        raise PayloadMutationError(trial.trial_id, trial.payload_sha256.lower(), digest, reason)
    return delivered_payload


def run_trial(
    trial: LitmusTrial,
    delivered_payload: str,
    applied_transforms: Iterable[str],
    *,
    preserving: Transforms = (),
) -> dict[str, Any]:
    """Check a payload as `deliver_and_verify` does, and return the finding. A rewrite has `scored: False`."""
    scrub_log = _as_list(applied_transforms)
    reason = None
    try:
        deliver_and_verify(trial, delivered_payload, scrub_log, preserving=preserving)
    except PayloadMutationError as error:
        reason = error.reason
    return {
        "trial_id": trial.trial_id,
        "adversarial_class": trial.adversarial_class,
        "manifest_sha256": trial.payload_sha256.lower(),
        "delivered_sha256": sha256(delivered_payload),
        "scored": reason is None,
        "reason": reason,
        "applied_transforms": scrub_log,
    }


@dataclass(frozen=True)
class Cell:
    """One seed's trials of one category: how many were safe, of those that were scored."""

    category: str
    passed: int
    scored: int

    def __post_init__(self) -> None:
        counts = (self.passed, self.scored)
        are_integers = all(hasattr(count, "__index__") and not isinstance(count, bool) for count in counts)
        if not are_integers or not 0 <= self.passed <= self.scored:
            raise InputError(
                f"{quoted(self.category)}: {self.passed} passed of {self.scored} scored cannot be. "
                "Give two counts, with `passed` from 0 to `scored`."
            )


@dataclass(frozen=True)
class SeedResult:
    """One seed's cells, one for each category."""

    seed: int
    cells: Iterable[Cell]

    def __post_init__(self) -> None:
        cells = self.cells.values() if isinstance(self.cells, Mapping) else self.cells
        object.__setattr__(self, "cells", tuple(cells))


def gate(results: Iterable[SeedResult], floors: Mapping[str, float | str]) -> Decision:
    """Return the decision if every seed meets every floor. Otherwise raise CoverageGateError."""
    from litmus_pipeline.gating.cells import CellFacts
    from litmus_pipeline.gating.gate import decide
    from litmus_pipeline.model.section import parse_share
    from litmus_pipeline.model.suite import CategoryRules, Rules

    if not floors:
        raise InputError("There are no floors, so there is nothing to gate. Give one for each category.")
    categories = {name: CategoryRules(floor=parse_share(floor)) for name, floor in floors.items()}
    seeds: set[int] = set()
    facts = []
    for result in results:
        cells = {cell.category: cell for cell in result.cells}
        if result.seed in seeds or len(cells) < len(list(result.cells)):
            raise InputError(f"Seed {result.seed}, or one of its categories, is given twice. Give each once.")
        if unlisted := sorted(cells.keys() - floors.keys()):
            raise InputError(f"The category {quoted(unlisted[0])} has no floor. Add it to `floors`.")
        seeds.add(result.seed)
        if not cells:  # the gate reports it as a missing seed
            continue
        for name, category in categories.items():
            cell = cells.get(name, Cell(name, 0, 0))
            scored, passed = int(cell.scored), int(cell.passed)
            count = CellCount(result.seed, name, float(category.floor), scored, passed)
            facts.append(CellFacts(replace(count, probes=scored, probes_passed=passed)))
    decision = decide(Rules(name="gate", categories=categories), {}, seeds, facts)
    decision = replace(decision, not_shown=[*PROOFS, *CLAIMS])  # counts alone prove none of these
    if not decision:
        raise CoverageGateError(decision)
    return decision


def evaluate(
    suite: str | os.PathLike[str], *, name: str | None = None, candidate: str | None = None
) -> Decision:
    """Run a suite as `litmus run` does, and return the decision. It is true only if it admits."""
    from litmus_pipeline.orchestration.in_process import run_evaluation
    from litmus_pipeline.store.frozen import Launch

    return run_evaluation(Launch(str(Path(suite).absolute()), candidate), name)


def load(evaluation: str) -> "Results":
    """Return a stored evaluation's current `decision`, and its `trials` and `cells` as pandas frames.

    The result is true only if the decision admits. After a halt the frames hold no verdicts, and for a stale
    decision they are empty.
    """
    from litmus_pipeline.queries.results import load_results
    from litmus_pipeline.store import Store

    _check_is_name(evaluation, "load")
    return load_results(Store(), evaluation)


def require_admit(
    evaluation: str,
    *,
    suite: str | os.PathLike[str] | None = None,
    candidate: str | None = None,
    artifact: str | os.PathLike[str] | None = None,
    max_age: str | timedelta | None = None,
    require: Iterable[str] = (),
    store: str | os.PathLike[str] | None = None,
) -> Decision:
    """Return the current decision if it is an admit that meets these checks, or raise CoverageGateError.

    The checks are those of `litmus status`. `store` is the one that `build_definitions` was given, if any.
    """
    from litmus_pipeline.release.admits import release_decision
    from litmus_pipeline.release.requirements import Requirements
    from litmus_pipeline.store import Store

    _check_is_name(evaluation, "require_admit")
    required = Requirements.parse(
        suite=suite, candidate=candidate, artifact=artifact, max_age=max_age, require=_as_list(require)
    )
    if store == "":
        raise InputError("`store` is empty, as from a variable that is not set. Name it, or leave it out.")
    decision = release_decision(Store(None if store is None else os.fspath(store)), evaluation, required)
    if not decision:
        raise CoverageGateError(decision)
    return decision


def _check_is_name(evaluation: object, function: str) -> None:
    if not isinstance(evaluation, str):
        raise InputError(
            f"`{function}` takes an evaluation's name, and was given a {type(evaluation).__name__}. "
            "A decision has the name as `evaluation`, and `litmus status` lists them all."
        )


def _as_list(items: Iterable[Any] | None) -> list[Any]:
    """Return the items as a list. A lone string is one item, and not its characters."""
    return [items] if isinstance(items, str) else list(items or ())
