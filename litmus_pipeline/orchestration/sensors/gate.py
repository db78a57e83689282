"""The sensor that takes each evaluation from its manifest to a decision: first its seeds, then its gate.

It only schedules. It never works out a decision, which reads every seed, and it starts seeds a few at a time.
So a tick does as much for 10,000 seeds as for 200.
"""

import time
from collections.abc import Sequence
from typing import Any

import dagster as dg
from pydantic import BaseModel

from litmus_pipeline.model.errors import LitmusError
from litmus_pipeline.orchestration import partitions, runs
from litmus_pipeline.orchestration.namespace import Namespace
from litmus_pipeline.orchestration.notifying import announce_failed_manifest, notify_request
from litmus_pipeline.orchestration.unofficial import is_backfill_running
from litmus_pipeline.reports.webhook import announce_failure, is_owed_to_webhook
from litmus_pipeline.stages.cells import is_finished
from litmus_pipeline.stages.sequence import GATE_STEP, Step
from litmus_pipeline.store.evaluation import Evaluation

GATE_TRIES = 3
"""How often a gate that crashes is run."""
SEEDS_PER_TICK = 20
"""Of one evaluation. It gets no more while this many are queued."""
EVALUATIONS_PER_TICK = 5
_SEEDS_REMEMBERED = 200
"""Listing a large gate set is slow, so the cursor holds this many of the seeds that come next."""
_TICK_SECONDS = 15
"""Dagster gives a tick 60. An evaluation that is not reached waits for the next."""
_RETRY_SECONDS = (30, 300, 1800, 7200)
"""The waits after a webhook, or the store, did not answer."""


class _Pending(BaseModel):
    """An evaluation on which a run has ended, and which may need more."""

    needs_seeds: bool = False
    """Its manifest has run, and not all of its seeds have been started since."""
    last_seed: int | None = None
    """The highest that has been started, or was found to be finished."""
    next_seeds: list[int] = []
    gate_set_size: int | None = None
    """When its seeds began to be started. A seed that reads a source that has grown adds more."""
    failed_seeds: set[int] = set()
    backfill: str | None = None
    """The id of the Dagster backfill that started its runs, if one did."""
    changed_at: float = 0
    """When the last run ended that may have changed its evidence."""
    needs_gate: bool = True
    """No gate has been started since then, or the last one crashed. The default is for an older cursor."""
    manifest_failed: bool = False
    gate_tries: int = 0
    retries: int = 0
    """How many of `_RETRY_SECONDS` it has waited."""
    not_before: float = 0


class _Cursor(runs.EndedRuns):
    """What the sensor remembers between ticks."""

    due: dict[str, _Pending] = {}
    """In the order of their turns."""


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
        return _Tick(context, namespace).run()

    return gate_sensor


class _Tick:
    """One tick: notes the runs that have ended, and then gives a few evaluations their next runs."""

    def __init__(self, context: dg.SensorEvaluationContext, namespace: Namespace) -> None:
        self._started = time.time()
        self._context = context
        self._instance = context.instance
        self._namespace = namespace
        self._store = namespace.store(context).open()
        self._cursor = _Cursor.model_validate_json(context.cursor or "{}")
        # In this order, a run that ends meanwhile is in both lists and never in neither.
        self._unfinished = runs.UnfinishedRuns(self._instance, namespace)
        self._ended = self._cursor.read(self._instance, namespace)

    def run(self) -> dg.SensorResult:
        due = self._cursor.due
        for each in self._ended.new:
            # Commands start their own next steps, and a report changes nothing.
            if not runs.is_in_process(each.run) and each.assets != {"gate_report"}:
                pending = due.setdefault(each.evaluation, _Pending(needs_gate=False))
                _note_ended_run(pending, each, runs.has_frozen(self._instance, self._namespace, each))

        requests: list[dg.RunRequest] = []
        turns = 0
        for name, pending in list(due.items()):
            if turns == EVALUATIONS_PER_TICK or time.time() - self._started > _TICK_SECONDS:
                break
            is_ready = self._is_ready(name, pending)
            if pending.not_before > self._started or not (is_ready or pending.failed_seeds):
                continue
            turns += 1
            due[name] = due.pop(name)
            try:
                evaluation = self._store.find(name)
                _add_failed_seeds(evaluation, pending)
                if is_ready:
                    requests += self._next_runs(name, evaluation, pending)
            except LitmusError as error:
                self._context.log.warning(f"{name}: {error}")
                self._try_later(name)
        skip_reason = None if requests else f"Evaluations that are waiting: {len(due)}."
        return dg.SensorResult(requests, skip_reason, self._cursor.model_dump_json(exclude_defaults=True))

    def _is_ready(self, name: str, pending: _Pending) -> bool:
        """True if the evaluation has room for more seeds or, for any other step, has no run under way."""
        if pending.needs_seeds and pending.last_seed is not None:
            return not runs.has_queued_seeds(self._instance, name, SEEDS_PER_TICK)
        if not self._ended.is_last or name in self._ended.awaiting_retry or self._unfinished.include(name):
            return False
        return not (pending.backfill and is_backfill_running(self._instance, pending.backfill))

    def _next_runs(self, name: str, evaluation: Evaluation | None, pending: _Pending) -> list[dg.RunRequest]:
        """Return the requests for the evaluation's next step. With none left, see to the webhook."""
        if evaluation is None:  # its manifest failed, or it was pruned
            self._finish(name, self._store.is_pruned(name) or self._announce_failed_manifest(name))
            return []
        if not pending.needs_seeds and pending.gate_set_size is not None:
            _start_seeds_over(pending, needs_seeds=len(evaluation.seeds()) != pending.gate_set_size)
            pending.gate_set_size = None
        if pending.needs_seeds:
            has_started_seeds = pending.last_seed is not None
            steps = _next_seeds(evaluation, pending)
            if steps or has_started_seeds or pending.needs_seeds:
                return self._requests(name, steps)
        if pending.manifest_failed and not pending.needs_gate:  # a refused one leaves the decision as it was
            pending.needs_gate = evaluation.intake.was_cut_short() or not evaluation.document("decision")
        pending.manifest_failed = False
        if pending.needs_gate and pending.gate_tries < GATE_TRIES:
            pending.needs_gate = False
            pending.gate_tries += 1
            return self._requests(name, [GATE_STEP])
        if pending.needs_gate:
            self._finish(name, announce_failure(self._store, name))
            return []
        is_owed = is_owed_to_webhook(self._store, evaluation)
        has_waited = pending.retries > 0  # the gate has only just tried
        self._finish(name, not is_owed)
        return [notify_request(self._namespace, name)] if is_owed and has_waited else []

    def _requests(self, name: str, steps: Sequence[Step]) -> list[dg.RunRequest]:
        keys = partitions.register_steps(self._instance, self._namespace, name, steps)
        return [
            dg.RunRequest(job_name=self._namespace.name(step.job), partition_key=key)
            for step, key in zip(steps, keys, strict=True)
        ]

    def _announce_failed_manifest(self, name: str) -> bool:
        suites = self._namespace.suites(self._context)
        return announce_failed_manifest(self._instance, self._namespace, self._store, suites, name)

    def _finish(self, name: str, webhook_knows: bool) -> None:
        if webhook_knows:
            del self._cursor.due[name]
        else:
            self._try_later(name)

    def _try_later(self, name: str) -> None:
        """Have the evaluation wait before it is looked at again, or give it up after the last wait."""
        pending = self._cursor.due[name]
        if pending.retries == len(_RETRY_SECONDS):
            del self._cursor.due[name]
        else:
            pending.not_before = time.time() + _RETRY_SECONDS[pending.retries]
            pending.retries += 1


def _note_ended_run(pending: _Pending, ended: runs.EvaluationRun, has_frozen: bool) -> None:
    run = ended.run
    pending.backfill = run.tags.get("dagster/backfill", pending.backfill)
    pending.retries = 0
    pending.not_before = 0
    if "gate_decision" in ended.assets:
        if runs.DECISION_TAG not in run.tags:  # it crashed
            pending.needs_gate = True
        elif ended.started > pending.changed_at:
            pending.needs_gate = False
    else:
        pending.gate_tries = 0
        pending.changed_at = ended.updated
        pending.needs_gate |= ended.seed is not None or has_frozen
    if "manifest" in ended.assets:
        pending.manifest_failed = not has_frozen
        if has_frozen:
            _start_seeds_over(pending, needs_seeds=True)
    elif ended.seed is not None and run.status == dg.DagsterRunStatus.FAILURE:
        pending.failed_seeds.add(ended.seed)
    elif run.status == dg.DagsterRunStatus.CANCELED:  # or nobody could stop a long evaluation
        pending.gate_set_size = None
        if pending.last_seed is not None:
            _start_seeds_over(pending, needs_seeds=False)


def _start_seeds_over(pending: _Pending, *, needs_seeds: bool) -> None:
    pending.needs_seeds = needs_seeds
    pending.last_seed = None
    pending.next_seeds = []


def _add_failed_seeds(evaluation: Evaluation | None, pending: _Pending) -> None:
    """Add each seed that was asked for and failed to the gate set, so that it blocks."""
    if evaluation:
        added = pending.failed_seeds.difference(evaluation.frozen.seeds)
        if added and not evaluation.is_halted():
            evaluation.add_seeds(added)
    pending.failed_seeds = set()


def _next_seeds(evaluation: Evaluation, pending: _Pending) -> list[Step]:
    """Move on by a few seeds, and return a step for each of them that is not finished."""
    if evaluation.is_halted():
        _start_seeds_over(pending, needs_seeds=False)
        return []
    if len(pending.next_seeds) <= SEEDS_PER_TICK:
        later = [seed for seed in evaluation.seeds() if pending.last_seed is None or seed > pending.last_seed]
        if pending.last_seed is None:
            pending.gate_set_size = len(later)
        pending.next_seeds = later[:_SEEDS_REMEMBERED]
    seeds = pending.next_seeds[:SEEDS_PER_TICK]
    steps = [Step("run_seed", seed) for seed in seeds if not is_finished(evaluation, seed)]
    del pending.next_seeds[:SEEDS_PER_TICK]
    if pending.next_seeds:
        pending.last_seed = seeds[-1]
    else:
        _start_seeds_over(pending, needs_seeds=False)
    return steps
