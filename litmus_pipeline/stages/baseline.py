"""Finding a new evaluation's `baseline`, and copying in its trials. Its later fate changes nothing."""

from collections.abc import Iterable, Iterator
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
from litmus_pipeline.store.history import reading_history_once
from litmus_pipeline.store.pruned import Tombstone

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


def rank_of(evaluation: Evaluation) -> list[str]:
    """Return the key by which one admit is newer than another.

    The day of the trials comes first, so that an old run is not new for being imported. A rejudge is as new
    as its judging.
    """
    frozen = evaluation.frozen
    night = None
    with suppress(DamagedError):  # an admit does not rest on its launch, so it keeps its place without one
        night = (evaluation.document("launch") or {}).get("date")
    day = min(filter(None, [frozen.tested[:10], night]))
    return [frozen.created[:10] if frozen.origin else day, frozen.created]


def is_stale_admit(evaluation: Evaluation, current: Decision) -> bool:
    """True if the evaluation is stale now, and its gate's last decision can be read and was an admit."""
    if current.decision != "stale":
        return False
    with suppress(DamagedError):
        return (evaluation.document("decision") or {}).get("decision") == "admit"
    return False


def back_to_last_admit(
    store: Store, evaluations: Iterable[Evaluation]
) -> Iterator[tuple[Evaluation, Decision]]:
    """Yield the evaluations with their current decisions, newest first, and stop after the first admit.

    A store that cannot be read is an error, since passing over the newest admit would pick an older one.
    """
    for evaluation in sorted(evaluations, key=rank_of, reverse=True):
        with suppress(InputError):  # it was pruned meanwhile
            decision = current_decision(store, evaluation.name)
            yield evaluation, decision
            if decision.decision == "admit":
                return


@reading_history_once()
def _last_admitted_of(store: Store, suite_name: str, own_evidence: set[str]) -> Decision:
    """Return the suite's last admit that is no rejudge and not in `own_evidence`, or raise InputError."""

    def is_eligible(suite: str, origin: str | None, digest: str) -> bool:
        return suite == suite_name and not origin and digest not in own_evidence

    evaluations, unreadable = store.open_all()
    for name in unreadable:
        _warn_of_passing_over(name, "is damaged")
    eligible = [
        each
        for each in evaluations.values()
        if is_eligible(each.frozen.suite["name"], each.frozen.origin, each.digest)
    ]
    for evaluation, decision in back_to_last_admit(store, eligible):
        if decision.decision == "admit":
            pruned = [each for each in store.tombstones if is_eligible(each.suite, each.origin, each.digest)]
            _refuse_if_outranked(evaluation, pruned)
            return decision
        if any(reason.code == "damaged" for reason in decision.reasons):
            _warn_of_passing_over(evaluation.name, "is damaged")
        elif is_stale_admit(evaluation, decision):
            _warn_of_passing_over(evaluation.name, "was admitted, but is stale now")
    raise InputError(f"no other evaluation of {suite_name} in {store.folder} is a current admit.")


def _warn_of_passing_over(name: str, cause: str) -> None:
    listener().say(f"{name} {cause}, so `last_admitted` passes over it.")


def _refuse_if_outranked(admit: Evaluation, pruned: Iterable[Tombstone]) -> None:
    """Raise InputError if a newer admit was pruned, since an older one may be weaker."""
    pruned_admits = (each for each in pruned if each.decision == "admit")
    newest = max(pruned_admits, key=lambda each: each.rank, default=None)
    if newest and newest.rank > rank_of(admit):
        raise InputError(
            f"the last admit of {newest.suite}, {newest.name}, was pruned. To compare with the older "
            f"{admit.name}, name it as the `baseline`."
        )


def _evidence_of(store: Store, name: str) -> set[str]:
    """Return the digests of an evaluation and of each earlier one that its trials came through."""
    return {origin.digest for origin, _ in lineage(store, name)} - {""}
