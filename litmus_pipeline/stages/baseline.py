"""Finding a new evaluation's `baseline`, and copying in its trials. Its later fate changes nothing."""

from collections.abc import Iterable
from contextlib import suppress

import pyarrow as pa

from litmus_pipeline.gating.claims import Baseline
from litmus_pipeline.gating.comparison import PAIRING_INPUTS
from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.errors import DamagedError, InputError
from litmus_pipeline.model.masks import all_of, is_in
from litmus_pipeline.model.progress import listener
from litmus_pipeline.model.schemas import BaselineTrials, VerifiedTrials
from litmus_pipeline.model.suite import LAST_ADMITTED, Suite
from litmus_pipeline.stages.gate_decision import comparable_decision, current_decision, decided_seeds
from litmus_pipeline.stages.rejudging import lineage
from litmus_pipeline.store import Store
from litmus_pipeline.store.checksummed import StoredFile, encode_table
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.store.frozen import Launch

WITHOUT_BASELINE = (
    "To go without a baseline, as a first run must, pass `--no-baseline` (in Dagster, `no_baseline: true`). "
    "The decision records that."
)


def find_baseline(store: Store, suite: Suite, launch: Launch) -> Decision | None:
    """Return the decision of the suite's baseline. Raise InputError if it is missing, halted or stale."""
    if not suite.baseline or launch.no_baseline:
        return None
    own_evidence = _evidence_of(store, launch.origin) if launch.rejudge and launch.origin else set()
    name = suite.baseline.evaluation
    try:
        if name == LAST_ADMITTED:
            return _last_admitted_of(store, suite.name, own_evidence)
        decision = comparable_decision(store, name)
        if own_evidence & _evidence_of(store, name):
            raise InputError(f"{name} has the very trials that are judged again, so it can show no change.")
    except InputError as error:
        raise InputError(f"`baseline`: {error}\n{WITHOUT_BASELINE}") from None
    return decision


def copy_baseline(store: Store, decision: Decision, suite: Suite) -> tuple[Baseline, StoredFile]:
    """Return what is frozen of the baseline, and the file of its trials.

    A category that was of another kind there is left out, since a pass meant something else.
    """
    evaluation = store.open(decision.evaluation or "")
    theirs = evaluation.frozen.rules.categories
    shared = [
        name for name, ours in suite.categories.items() if name in theirs and theirs[name].kind == ours.kind
    ]
    tables = [BaselineTrials.arrow.empty_table()]
    for seed in decided_seeds(decision):
        trials = evaluation.table(VerifiedTrials, seed, PAIRING_INPUTS)
        tables.append(trials.filter(all_of(trials["stands"], is_in(trials["category"], shared))))
    if defended := sum(cell.defended for cell in decision.cells if cell.category in shared):
        listener().say(
            f"A defence stopped {defended:,} of the trials of the baseline {evaluation.name}, so a change "
            "in those is the system's, and need not be the model's."
        )
    file = encode_table(BaselineTrials, pa.concat_tables(tables))
    judges = {name: decision.provenance.judges.get(name, []) for name in shared}
    return Baseline(name=evaluation.name, judges=judges, trials_file=file.digest), file


def last_admitted(store: Store, evaluations: Iterable[Evaluation]) -> Decision | None:
    """Return the newest current admit among these evaluations that is no rejudge.

    A store that cannot be read is an error, since passing over the newest admit would pick an older one.
    """
    ages = {}
    for evaluation in evaluations:
        frozen = evaluation.frozen
        with suppress(DamagedError):  # it does not admit
            if not frozen.origin and (launch := evaluation.document("launch")):
                # The day of its trials comes first, so that an old run is not new for being imported.
                day = min(filter(None, [frozen.tested[:10], launch.get("date")]))
                ages[evaluation.name] = (day, frozen.created)
    for name in sorted(ages, key=ages.__getitem__, reverse=True):
        with suppress(InputError):  # it was pruned meanwhile
            decision = current_decision(store, name)
            if decision.decision == "admit":
                return decision
            if any(reason.code == "damaged" for reason in decision.reasons):
                listener().say(f"{name} is damaged, so `last_admitted` passes over it.")
    return None


def _last_admitted_of(store: Store, suite_name: str, own_evidence: set[str]) -> Decision:
    """Return the suite's last admit that does not hold `own_evidence`, or raise InputError."""
    evaluations = []
    for name in store.names():
        with suppress(DamagedError, InputError):  # neither a damaged evaluation nor a stray folder admits
            evaluation = store.open(name)
            if evaluation.frozen.suite["name"] == suite_name and evaluation.digest not in own_evidence:
                evaluations.append(evaluation)
    decision = last_admitted(store, evaluations)
    if decision is None:
        raise InputError(f"no other evaluation of {suite_name} in {store.folder} is a current admit.")
    return decision


def _evidence_of(store: Store, name: str) -> set[str]:
    """Return the digests of an evaluation and of each earlier one that its trials came through."""
    return {origin.digest for origin, _ in lineage(store, name)} - {""}
