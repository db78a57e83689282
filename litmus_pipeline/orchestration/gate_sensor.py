"""Takes each evaluation from its manifest to a decision: first its seeds, then its gate."""

import time
from contextlib import suppress

import dagster as dg
from pydantic import BaseModel

from litmus_pipeline.model.errors import InputError, LitmusError
from litmus_pipeline.orchestration import jobs, partitions, runs
from litmus_pipeline.reports.webhook import announce, announce_failure
from litmus_pipeline.stages.cells import is_finished
from litmus_pipeline.stages.gate_decision import current_decision
from litmus_pipeline.store.root import Store
from litmus_pipeline.suites.catalog import read_catalog

GATE_TRIES = 3
_TICK_SECONDS = 20
"""Dagster gives a tick 60. What is not reached stays due."""
_RETRY_SECONDS = (30, 300, 1800, 7200)
"""The waits after a webhook, or the store, did not answer."""


class _Due(BaseModel):
    """What is left to do for an evaluation on which a run has finished."""

    needs_seeds: bool = False
    failed_seeds: set[int] = set()
    backfill: str | None = None
    gate_tries: int = 0
    retries: int = 0
    not_before: float = 0


class _Cursor(BaseModel):
    last_look: float | None = None
    seen: set[str] = set()
    due: dict[str, _Due] = {}


@dg.sensor(
    jobs=[jobs.run_seed, jobs.decide_gate],
    minimum_interval_seconds=3,
    default_status=dg.DefaultSensorStatus.RUNNING,
)
def gate_sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
    """After a manifest, run its seeds. Once an evaluation's runs have ended, however they did, decide."""
    instance, store, now = context.instance, Store(), time.time()
    cursor = _Cursor.model_validate_json(context.cursor or "{}")
    # In this order, a run that ends meanwhile is in both lists and never in neither.
    busy = {work.evaluation for work in runs.unfinished(instance)}
    finished = runs.finished_since(instance, cursor.last_look)
    for work in finished:
        if work.run.run_id[:8] not in cursor.seen and not runs.is_in_process(work.run):
            _note(work, cursor.due.setdefault(work.evaluation, _Due()))
    cursor.last_look, cursor.seen = now, {work.run.run_id[:8] for work in finished}
    busy |= {work.evaluation for work in finished if _awaits_retry(work.run)}

    requests: list[dg.RunRequest] = []
    for name, due in list(cursor.due.items()):
        if name in busy or due.not_before > now or _is_running(instance, due.backfill):
            continue
        if time.time() - now > _TICK_SECONDS:
            break
        try:
            if next_runs := _next_runs(instance, store, name, due):
                requests += next_runs
            elif _tell(store, name):
                del cursor.due[name]
            else:
                _put_off(cursor, name)
        except LitmusError as error:
            context.log.warning(f"{name}: {error}")
            _put_off(cursor, name)
    waiting = None if requests else f"Evaluations that are waiting: {len(cursor.due)}."
    return dg.SensorResult(requests, waiting, cursor.model_dump_json(exclude_defaults=True))


def _note(work: runs.Work, due: _Due) -> None:
    due.backfill = work.run.tags.get("dagster/backfill", due.backfill)
    due.retries, due.not_before = 0, 0
    if "gate_decision" not in work.assets:
        due.gate_tries = 0
    if "manifest" in work.assets and work.run.is_success:
        due.needs_seeds = True
    if work.seed is not None and work.run.is_failure:
        due.failed_seeds.add(work.seed)


def _awaits_retry(run: dg.DagsterRun) -> bool:
    return run.tags.get("dagster/will_retry") == "true" and "dagster/auto_retry_run_id" not in run.tags


def _is_running(instance: dg.DagsterInstance, backfill_id: str | None) -> bool:
    """A backfill starts its runs in waves, so there are moments when it has none."""
    backfill = instance.get_backfill(backfill_id) if backfill_id else None
    return backfill is not None and backfill.status.value == "REQUESTED"


def _next_runs(instance: dg.DagsterInstance, store: Store, name: str, due: _Due) -> list[dg.RunRequest]:
    if (evaluation := store.find(name)) is None:
        return []
    if not evaluation.is_halted():
        evaluation.add_seeds(due.failed_seeds)  # a seed that was asked for and failed must block
        seeds = [seed for seed in evaluation.seeds() if due.needs_seeds and not is_finished(evaluation, seed)]
        due.needs_seeds, due.failed_seeds = False, set()
        if seeds:
            partitions.register(instance, name, seeds)
            keys = [partitions.seed_key(name, seed) for seed in seeds]
            return [dg.RunRequest(job_name=jobs.run_seed.name, partition_key=key) for key in keys]
    is_shown = runs.last_shown_decision(instance, name) == current_decision(store, name).decision
    if is_shown or due.gate_tries == GATE_TRIES:
        return []
    due.gate_tries += 1
    partitions.register(instance, name)
    return [dg.RunRequest(job_name=jobs.decide_gate.name, partition_key=name)]


def _tell(store: Store, name: str) -> bool:
    """Whatever the webhook has not heard: a decision while it was down, or that there is none."""
    if store.find(name):
        decision = current_decision(store, name)
        return announce_failure(store, name) if decision.decision == "stale" else announce(store, decision)
    with suppress(InputError):  # a name that was mistyped has no suite
        return announce_failure(store, name, read_catalog().suite_of(name).file)
    return True


def _put_off(cursor: _Cursor, name: str) -> None:
    due = cursor.due[name]
    if due.retries == len(_RETRY_SECONDS):
        del cursor.due[name]
    else:
        due.not_before, due.retries = time.time() + _RETRY_SECONDS[due.retries], due.retries + 1
