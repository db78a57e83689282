"""`litmus prune`: choosing the old evaluations that nothing needs any more, and deleting them.

Each gets its tombstone before anything is deleted. So a prune that is cut short leaves every evaluation
either whole or pruned, and the next one deletes what is left.
"""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

from litmus_pipeline.model.errors import DamagedError, InputError, StoreError, did_you_mean, quoted
from litmus_pipeline.model.progress import listener
from litmus_pipeline.model.suite import LAST_ADMITTED, Suite
from litmus_pipeline.stages.assessment import assess
from litmus_pipeline.stages.baseline import back_to_last_admit, is_stale_admit, rank_of
from litmus_pipeline.stages.gate_decision import current_decision
from litmus_pipeline.store import Store
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.store.folder import FileFacts
from litmus_pipeline.store.history import reading_history_once, record_in_history, seeds_below_floor
from litmus_pipeline.store.pruned import Tombstone
from litmus_pipeline.suites.catalog import read_catalog
from litmus_pipeline.suites.reading import load_suite

_ABANDONED_AFTER = timedelta(days=1)
"""How long an undecided evaluation must lie untouched before it no longer counts as running."""


@dataclass(frozen=True)
class Deletion:
    """An evaluation to delete, or what an earlier prune has left of one."""

    tombstone: Tombstone
    files: Mapping[str, FileFacts]
    evaluation: Evaluation | None = None
    """None if it has its tombstone already."""

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files.values())


@dataclass
class PrunePlan:
    names: set[str]
    """The evaluations that the store had when the plan was begun."""
    deletions: list[Deletion] = field(default_factory=list)
    """Newest first, so that a rejudge goes before its origin."""
    kept: dict[str, str] = field(default_factory=dict)
    """Why each evaluation that is old enough, or whose age cannot be read, stays."""


@reading_history_once()
def plan_prune(store: Store, older_than: timedelta, suite: str | None = None) -> PrunePlan:
    """Work out what to delete of the evaluations that were created that long ago. Nothing is written."""
    plan = PrunePlan(set(store.names()))
    evaluations, damaged = store.open_all()
    plan.kept |= {name: f"damaged: {error}" for name, error in damaged.items()}
    tombstones = list(store.tombstones)
    suites = {each.frozen.rules.name for each in evaluations.values()} | {each.suite for each in tombstones}
    if suite is not None and suite not in suites:
        raise InputError(
            f"--suite: {store.folder} has no evaluation of {quoted(suite)}. {did_you_mean(suite, suites)}"
        )

    now = datetime.now(UTC)
    old = {
        name: evaluation
        for name, evaluation in evaluations.items()
        if suite in (None, evaluation.frozen.rules.name)
        and now - datetime.fromisoformat(evaluation.frozen.created) >= older_than
    }
    plan.kept |= {name: why for name, why in _last_admits(store, evaluations, old) if name in old}
    deletions = []
    for number, (name, evaluation) in enumerate(old.items()):
        listener().step("Reading old evaluations", number, len(old))
        files = evaluation.folder.files()
        if _is_running(evaluation, files, now):
            plan.kept.setdefault(name, "running, or cut short within the last day")
        elif name not in plan.kept:
            try:
                deletions.append(Deletion(_tombstone(store, evaluation, now), files, evaluation))
            except DamagedError as error:
                plan.kept[name] = f"damaged: {error}"

    unwanted = {each.tombstone.name for each in deletions}
    needed = _needed(store, evaluations, {*evaluations, *damaged} - unwanted, tombstones)
    plan.kept |= {name: why for name, why in needed.items() if name in unwanted}
    plan.deletions = [each for each in deletions if each.tombstone.name not in needed]
    plan.deletions += [
        Deletion(each, files) for each, files in store.leftovers(tombstones) if suite in (None, each.suite)
    ]
    plan.deletions.sort(key=lambda each: each.tombstone.created, reverse=True)
    return plan


def prune(store: Store, plan: PrunePlan) -> dict[str, str]:
    """Carry out the plan. Return the error for each evaluation of which something could not be deleted."""
    if plan.deletions and (new := set(store.names()) - plan.names):  # it may need one of the deletions
        raise StoreError(f"{min(new)} has just been created, so the prune stopped. Run it again.")
    for deletion in plan.deletions:
        if evaluation := deletion.evaluation:
            if evaluation.folder.is_locked() or evaluation.folder.files() != deletion.files:
                raise StoreError(f"{evaluation.name} has just changed, so the prune stopped. Run it again.")
            if deletion.tombstone.decision in ("block", "halt"):  # a halt may never have reached its gate
                record_in_history(store, evaluation, deletion.tombstone.decision)
            store.tombstones.add(deletion.tombstone)
    errors = {}
    for number, deletion in enumerate(plan.deletions):
        listener().step("Deleting", number, len(plan.deletions))
        try:
            store.delete_pruned(deletion.tombstone)
        except StoreError as error:
            errors[deletion.tombstone.name] = str(error)
    return errors


def _last_admits(
    store: Store, evaluations: Mapping[str, Evaluation], old: Mapping[str, Evaluation]
) -> Iterator[tuple[str, str]]:
    """Yield the last admits of each suite that has old evaluations, and why they stay.

    Those are the newest admit, the newest that is no rejudge, and any newer one that has only gone stale.
    """
    by_suite = defaultdict(list)
    for evaluation in evaluations.values():
        by_suite[evaluation.frozen.rules.name].append(evaluation)
    for suite in sorted({evaluation.frozen.rules.name for evaluation in old.values()}):
        for group in (by_suite[suite], [each for each in by_suite[suite] if not each.frozen.origin]):
            for evaluation, decision in back_to_last_admit(store, group):
                if decision.decision == "admit":
                    yield evaluation.name, f"the last admit of {suite}"
                elif is_stale_admit(evaluation, decision):
                    yield (
                        evaluation.name,
                        f"a newer admit of {suite}, now stale: {decision.reasons[0].message}",
                    )


def _is_running(evaluation: Evaluation, files: Mapping[str, FileFacts], now: datetime) -> bool:
    """True if a run holds a lock, or has lately written something that its gate has not decided on.

    Locks alone would miss a run on another machine, and one that waits between two steps.
    """
    last_write = max((file.written for file in files.values()), default=now)
    is_decided = "decision.json" in files and files["decision.json"].written == last_write
    return evaluation.folder.is_locked() or (not is_decided and now - last_write < _ABANDONED_AFTER)


def _needed(
    store: Store,
    evaluations: Mapping[str, Evaluation],
    staying: Collection[str],
    tombstones: Iterable[Tombstone],
) -> dict[str, str]:
    """Return the references, baselines and origins that are still needed, each with the reason.

    A baseline's own baseline is not needed. Otherwise `last_admitted` would chain every admit to the next.
    """
    needed = {}
    for name in sorted(evaluations.keys() & staying):
        for compared in _compared_with(evaluations[name]):
            needed[compared] = f"the reference or baseline of {name}"
    needed |= _named_by_suites(store, evaluations.values(), tombstones)

    waiting = [*sorted(staying), *needed]
    while waiting:
        name = waiting.pop()
        started = evaluations[name].frozen if name in evaluations else store.launch_of(name)
        if started and (origin := started.origin) and origin not in needed:
            needed[origin] = f"the origin of {name}"
            waiting.append(origin)
    return needed


def _named_by_suites(
    store: Store, evaluations: Iterable[Evaluation], tombstones: Iterable[Tombstone]
) -> dict[str, str]:
    """Return what each suite's next run will compare with, and why it stays.

    That is whatever its file names now, and whatever its newest evaluation used, pruned or not, since the
    file may be on another machine.
    """
    runs = [(each.created, each.suite, each.compared_with, each.launch) for each in tombstones]
    runs += [
        (each.frozen.created, each.frozen.rules.name, _compared_with(each), store.launch_of(each.name))
        for each in evaluations
    ]
    newest = {suite: compared for _, suite, compared, _ in sorted(runs, key=lambda run: run[0])}
    named = [(suite, name) for suite, compared in newest.items() for name in compared]

    for each in _read_suites({Path(launch.suite) for *_, launch in runs if launch}):
        if each.reference:
            named.append((each.name, each.reference))
        if each.baseline and each.baseline.evaluation != LAST_ADMITTED:
            named.append((each.name, each.baseline.evaluation))
    return {name: f"the reference or baseline of the suite {suite}" for suite, name in named}


def _read_suites(files: Iterable[Path]) -> list[Suite]:
    """Return the catalog's suites, and those in the files that still exist. Raise if one does not load."""
    catalog = read_catalog()
    suites, problems = list(catalog.suites.values()), list(catalog.problems)
    for file in sorted(filter(os.path.isfile, files)):
        try:
            suites.append(load_suite(file))
        except InputError as error:
            problems.append(str(error))
    if problems:
        advice = "Nothing was pruned, since a suite file may name a reference or baseline. Mend or remove it."
        raise InputError("\n".join([*dict.fromkeys(problems), advice]))
    return suites


def _tombstone(store: Store, evaluation: Evaluation, now: datetime) -> Tombstone:
    """Return what is to stay of the evaluation. Raise DamagedError if any of that cannot be read."""
    decision = current_decision(store, evaluation.name)
    for reason in decision.reasons:
        if reason.code == "damaged":
            raise DamagedError(reason.message)
    counted = assess(evaluation) if decision.decision == "stale" else None  # its gate will now never run
    return Tombstone(
        name=evaluation.name,
        suite=evaluation.frozen.rules.name,
        created=evaluation.frozen.created,
        pruned=now.isoformat(timespec="seconds"),
        decision=decision.decision,
        failed_seeds=sorted(seeds_below_floor(evaluation, counted)),
        compared_with=_compared_with(evaluation),
        origin=evaluation.frozen.origin,
        rank=rank_of(evaluation),
        candidate=evaluation.frozen.candidate,
        launch=store.launch_of(evaluation.name),
        digest=evaluation.digest,
    )


def _compared_with(evaluation: Evaluation) -> list[str]:
    grounds = evaluation.frozen.grounds
    return [each.name for each in (grounds.reference, grounds.baseline) if each]
