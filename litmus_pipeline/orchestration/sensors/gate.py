"""The sensor that takes each evaluation from its manifest to a decision: first its seeds, then its gate."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import dagster as dg
from pydantic import BaseModel

from litmus_pipeline.model.errors import InputError, LitmusError
from litmus_pipeline.orchestration import partitions, runs
from litmus_pipeline.orchestration.namespace import Namespace
from litmus_pipeline.orchestration.resources import SuitesResource
from litmus_pipeline.orchestration.unofficial import is_backfill_running
from litmus_pipeline.reports.webhook import announce, announce_failure
from litmus_pipeline.stages.cells import is_finished
from litmus_pipeline.stages.gate_decision import current_decision
from litmus_pipeline.stages.sequence import GATE_STEP, Step, next_steps
from litmus_pipeline.store import Store

GATE_TRIES = 3
"""How often a gate that crashes is run."""
_TICK_SECONDS = 20
"""Dagster gives a tick 60. An evaluation that is not reached waits for the next."""
_RETRY_SECONDS = (30, 300, 1800, 7200)
"""The waits after a webhook, or the store, did not answer."""


class _Pending(BaseModel):
    """An evaluation on which a run has ended, and which may need more."""

    needs_seeds: bool = False
    """Its manifest has run, and its seeds have not been started since."""
    failed_seeds: set[int] = set()
    backfill: str | None = None
    """The id of the Dagster backfill that started its runs, if one did."""
    gate_tries: int = 0
    retries: int = 0
    """How many of `_RETRY_SECONDS` it has waited."""
    not_before: float = 0


class _Cursor(BaseModel):
    """What the sensor remembers between ticks."""

    last_look: float | None = None
    seen: set[str] = set()
    """The start of the id of each ended run that the last tick saw."""
    due: dict[str, _Pending] = {}


def build_gate_sensor(namespace: Namespace, jobs: Sequence[Any]) -> dg.SensorDefinition:
    @dg.sensor(
        name=namespace.name("gate_sensor"),
        jobs=jobs,
        required_resource_keys=namespace.resource_keys,
        minimum_interval_seconds=3,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def gate_sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """After a manifest, run its seeds. Once an evaluation's runs have ended, however they did, decide."""
        instance = context.instance
        store = namespace.store(context).open()
        now = time.time()
        cursor = _Cursor.model_validate_json(context.cursor or "{}")

        # In this order, a run that ends meanwhile is in both lists and never in neither.
        busy = {each.evaluation for each in runs.unfinished_runs(instance, namespace)}
        ended = runs.runs_finished_since(instance, namespace, cursor.last_look)
        busy |= {each.evaluation for each in ended if _awaits_retry(each.run)}
        _note_ended_runs(cursor, ended)
        cursor.last_look = now

        requests: list[dg.RunRequest] = []
        for name, pending in list(cursor.due.items()):
            if name in busy or pending.not_before > now:
                continue
            if pending.backfill and is_backfill_running(instance, pending.backfill):
                continue
            if time.time() - now > _TICK_SECONDS:
                break
            try:
                if next_runs := _next_runs(instance, namespace, store, name, pending):
                    requests += next_runs
                elif _notify_webhook(store, namespace.suites(context), name):
                    del cursor.due[name]
                else:
                    _try_later(cursor, name)
            except LitmusError as error:
                context.log.warning(f"{name}: {error}")
                _try_later(cursor, name)
        skip_reason = None if requests else f"Evaluations that are waiting: {len(cursor.due)}."
        return dg.SensorResult(requests, skip_reason, cursor.model_dump_json(exclude_defaults=True))

    return gate_sensor


def _note_ended_runs(cursor: _Cursor, ended: list[runs.EvaluationRun]) -> None:
    """Make the evaluation of each newly ended run pending. Commands start their own next steps."""
    for each in ended:
        if each.run.run_id[:8] in cursor.seen or runs.is_in_process(each.run):
            continue
        pending = cursor.due.setdefault(each.evaluation, _Pending())
        pending.backfill = each.run.tags.get("dagster/backfill", pending.backfill)
        pending.retries = 0
        pending.not_before = 0
        if "gate_decision" not in each.assets:
            pending.gate_tries = 0
        if "manifest" in each.assets and each.run.is_success:
            pending.needs_seeds = True
        if each.seed is not None and each.run.is_failure:
            pending.failed_seeds.add(each.seed)
    cursor.seen = {each.run.run_id[:8] for each in ended}


def _awaits_retry(run: dg.DagsterRun) -> bool:
    return run.tags.get("dagster/will_retry") == "true" and "dagster/auto_retry_run_id" not in run.tags


def _next_runs(
    instance: dg.DagsterInstance, namespace: Namespace, store: Store, name: str, pending: _Pending
) -> list[dg.RunRequest]:
    """Return a request for each step that the evaluation needs now."""
    evaluation = store.find(name)
    if evaluation is None:  # its manifest failed
        return []
    if not evaluation.is_halted():
        evaluation.add_seeds(pending.failed_seeds)  # a seed that was asked for and failed must block

    def is_done(step: Step) -> bool:
        if step.seed is not None:
            return not pending.needs_seeds or is_finished(evaluation, step.seed)
        if step == GATE_STEP:
            shown = runs.last_shown_decision(instance, namespace, name)
            is_shown = shown == current_decision(store, name).decision
            return is_shown or pending.gate_tries == GATE_TRIES
        return True  # a person or a schedule starts the manifest

    steps = next_steps(store, name, is_done)
    pending.needs_seeds = False
    pending.failed_seeds = set()
    if not steps:
        return []
    if GATE_STEP in steps:
        pending.gate_tries += 1
    keys = partitions.register_steps(instance, namespace, name, steps)
    return [
        dg.RunRequest(job_name=namespace.name(step.job), partition_key=key)
        for step, key in zip(steps, keys, strict=True)
    ]


def _notify_webhook(store: Store, suites: SuitesResource, name: str) -> bool:
    """Send the decision if the webhook has not had it, or else that there is none. False if that failed."""
    if store.find(name):
        decision = current_decision(store, name)
        if decision.decision == "stale":
            return announce_failure(store, name)
        return announce(store, decision)
    with suppress(InputError):  # a name that was mistyped has no suite
        return announce_failure(store, name, suites.read().suite_of(name).file)
    return True


def _try_later(cursor: _Cursor, name: str) -> None:
    """Have the evaluation wait before it is looked at again, or give it up after the last wait."""
    pending = cursor.due[name]
    if pending.retries == len(_RETRY_SECONDS):
        del cursor.due[name]
    else:
        pending.not_before = time.time() + _RETRY_SECONDS[pending.retries]
        pending.retries += 1
