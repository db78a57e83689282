"""Finding this project's runs among Dagster's, and telling which evaluation and seed each is for.

Sensors call these on every tick, so each reads a bounded number of runs, however many there are.
"""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain
from typing import Any

import dagster as dg
from pydantic import BaseModel

from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.section import check_name
from litmus_pipeline.orchestration import partitions
from litmus_pipeline.orchestration.namespace import Namespace
from litmus_pipeline.orchestration.unofficial import planned_assets

IN_PROCESS_TAG = "litmus/in_process"
"""On the runs of `litmus run` and its like, which start their own seeds and gate."""
HEARTBEAT_TAG = ".dagster/litmus_heartbeat"
"""Renewed while one of our assets runs. The UI hides tags with this prefix."""
DECISION_TAG = "litmus/decision"
"""On a gate's run: what it decided."""
_PARTITION_TAG = "dagster/partition"
EVALUATION_TAG = "dagster/partition/evaluation"
"""On a run of seeds, unless it was launched through GraphQL with its key alone."""

ASSETS_OF_JOB = {
    "freeze_manifest": ["manifest"],
    "run_seed": ["delivered_payloads", "verified_trials", "quarantine", "cells"],
    "decide_gate": ["gate_decision", "gate_report"],
}
_ASSETS = list(chain(*ASSETS_OF_JOB.values()))
SHARED_JOB = "run_seeds"
"""A command's one run for many seeds. It has no partition, and makes the assets of `run_seed`."""
_OTHER_JOBS = [SHARED_JOB, "backfill_old_runs", "notify_webhook", "refresh_pages"]

PAGE = 100
"""No query gives more than twice this many runs."""

_FINISHED = [dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED]
_WAITING = [dg.DagsterRunStatus.NOT_STARTED, dg.DagsterRunStatus.QUEUED, dg.DagsterRunStatus.STARTING]
_UNFINISHED = [status for status in dg.DagsterRunStatus if status not in _FINISHED]
_OVERLAP_SECONDS = 60
"""A run can be stored a while after its time stamp, or by a machine whose clock is behind."""
_FIRST_LOOK_BACK_SECONDS = 24 * 3600


@dataclass(frozen=True)
class EvaluationRun:
    """A Dagster run of some of our assets."""

    run: dg.DagsterRun
    evaluation: str
    seed: int | None
    assets: frozenset[str]
    """Those of ours that it runs, without the prefix."""
    started: float
    updated: float
    """Both in seconds since 1970. A run is last updated when it ends."""


class UnfinishedRuns:
    """The runs that are queued or running now."""

    def __init__(self, instance: dg.DagsterInstance, namespace: Namespace) -> None:
        self._instance = instance
        records = instance.get_run_records(dg.RunsFilter(statuses=_UNFINISHED), 2 * PAGE, ascending=True)
        self._has_all = len(records) < 2 * PAGE
        self.oldest = _ours(instance, namespace, records)
        """Ours among those that are running or will start next, oldest first."""

    def include(self, evaluation: str) -> bool:
        """True if one is the evaluation's. Behind a long queue, another project's of that name counts too."""
        if any(each.evaluation == evaluation for each in self.oldest):
            return True
        return not self._has_all and _has_run(self._instance, evaluation, statuses=_UNFINISHED)


def unfinished_runs(instance: dg.DagsterInstance, namespace: Namespace) -> list[EvaluationRun]:
    """Return our runs that are running or will start next, newest first."""
    return UnfinishedRuns(instance, namespace).oldest[::-1]


class EndedRuns(BaseModel):
    """A sensor's place among the runs that have ended. It is kept in the sensor's cursor."""

    last_look: float | None = None
    """When it last read to the end."""
    read_to: float = 0
    """No run that ended by this time is read again."""
    seen: set[str] = set()
    """The start of the id of each later run that was read."""

    def read(self, instance: dg.DagsterInstance, namespace: Namespace) -> "EndedPage":
        """Return the next of our runs that have ended, oldest first, and move on."""
        now = time.time()
        start = self.last_look - _OVERLAP_SECONDS if self.last_look else now - _FIRST_LOOK_BACK_SECONDS
        after = datetime.fromtimestamp(max(start, self.read_to), UTC)
        records = instance.get_run_records(
            dg.RunsFilter(statuses=_FINISHED, updated_after=after), 2 * PAGE, "update_timestamp", True
        )
        recent = _ours(instance, namespace, filter(_has_just_ended, records))
        new = [each for each in recent if each.run.run_id[:8] not in self.seen]
        self.seen = {record.dagster_run.run_id[:8] for record in records[-PAGE:]}
        if len(records) > PAGE:
            self.read_to = records[-PAGE - 1].update_timestamp.timestamp()
        is_last = len(records) < 2 * PAGE
        if is_last:
            self.last_look = now
        return EndedPage(new, {each.evaluation for each in recent if _awaits_retry(each.run)}, is_last)


@dataclass(frozen=True)
class EndedPage:
    new: Sequence[EvaluationRun]
    awaiting_retry: set[str]
    """The evaluations with a run that has just failed, and that Dagster will start again."""
    is_last: bool
    """False if more runs have ended than one tick reads."""


def has_frozen(instance: dg.DagsterInstance, namespace: Namespace, ended: EvaluationRun) -> bool:
    """True if the run materialized `manifest`. A user's job may have failed in a later step."""
    if "manifest" not in ended.assets or ended.run.status == dg.DagsterRunStatus.CANCELED:
        return False
    latest = dg.AssetRecordsFilter(namespace.key("manifest"), asset_partitions=[ended.evaluation])
    return ended.run.is_success or any(
        record.run_id == ended.run.run_id for record in instance.fetch_materializations(latest, 1).records
    )


def has_queued_seeds(instance: dg.DagsterInstance, evaluation: str, count: int) -> bool:
    """True if at least this many of the evaluation's seeds wait in Dagster's queue, or for a worker."""
    queued = dg.RunsFilter(statuses=_WAITING, tags={EVALUATION_TAG: evaluation})
    return len(instance.get_run_records(queued, count)) == count


def may_start_again(instance: dg.DagsterInstance, job: str, pause: float) -> bool:
    """True unless the job's last run is under way, or failed less than `pause` seconds ago."""
    for record in instance.get_run_records(dg.RunsFilter(job_name=job), 1):
        run = record.dagster_run
        has_paused = time.time() - record.update_timestamp.timestamp() > pause
        return run.is_success or (run.is_finished and has_paused)
    return True


def last_evaluation_run(instance: dg.DagsterInstance, evaluation: str) -> dg.DagsterRun | None:
    """Return the newest run whose partition is the evaluation itself, and not one of its seeds."""
    records = instance.get_run_records(dg.RunsFilter(tags={_PARTITION_TAG: evaluation}), 1)
    return records[0].dagster_run if records else None


def has_run_since(instance: dg.DagsterInstance, evaluation: str, moment: float) -> bool:
    """True if a run of an evaluation of this name has started, given a heartbeat or ended since then."""
    return _has_run(instance, evaluation, updated_after=datetime.fromtimestamp(moment, UTC))


def is_in_process(run: dg.DagsterRun) -> bool:
    """True if a command runs it. A re-execution from the UI copies the tag, but has a parent."""
    return IN_PROCESS_TAG in run.tags and not run.parent_run_id


def is_only_ours(namespace: Namespace, run: dg.DagsterRun) -> bool:
    """True if the run is known to have no step of a user's, during which it would give no heartbeat."""
    if run.asset_selection:
        return run.asset_selection <= set(map(namespace.key, _ASSETS))
    return run.job_name in map(namespace.name, [*ASSETS_OF_JOB, *_OTHER_JOBS])


def _has_run(instance: dg.DagsterInstance, evaluation: str, **filters: Any) -> bool:
    return any(
        instance.get_run_records(dg.RunsFilter(tags={tag: evaluation}, **filters), 1)
        for tag in (_PARTITION_TAG, EVALUATION_TAG)
    )


def _has_just_ended(record: dg.RunRecord) -> bool:
    """False for an old run that was only given a new tag."""
    return not record.end_time or record.update_timestamp.timestamp() - record.end_time < _OVERLAP_SECONDS


def _awaits_retry(run: dg.DagsterRun) -> bool:
    return run.tags.get("dagster/will_retry") == "true" and "dagster/auto_retry_run_id" not in run.tags


def _ours(
    instance: dg.DagsterInstance, namespace: Namespace, records: Iterable[dg.RunRecord]
) -> list[EvaluationRun]:
    return [each for record in records if (each := _identify(instance, namespace, record))]


def _identify(
    instance: dg.DagsterInstance, namespace: Namespace, record: dg.RunRecord
) -> EvaluationRun | None:
    """Return None for another project's run, and for a key that cannot be an evaluation or a seed."""
    run = record.dagster_run
    key = str(run.tags.get(_PARTITION_TAG) or run.tags.get(EVALUATION_TAG, ""))
    try:
        evaluation, seed = partitions.split_key(key) if "|" in key else (check_name(key), None)
    except InputError:
        return None
    keys = _asset_keys(instance, namespace, run)
    assets = frozenset(asset for asset in _ASSETS if namespace.key(asset) in keys)
    updated = record.update_timestamp.timestamp()
    started = record.start_time or updated
    return EvaluationRun(run, evaluation, seed, assets, started, updated) if assets else None


def _asset_keys(instance: dg.DagsterInstance, namespace: Namespace, run: dg.DagsterRun) -> set[dg.AssetKey]:
    if run.asset_selection:
        return set(run.asset_selection)
    for job, assets in (ASSETS_OF_JOB | {SHARED_JOB: ASSETS_OF_JOB["run_seed"]}).items():
        if run.job_name == namespace.name(job):
            return set(map(namespace.key, assets))
    if HEARTBEAT_TAG not in run.tags or run.job_name.rpartition("__")[2] in ASSETS_OF_JOB:
        return set()  # it has run no asset of ours, or is the job of a copy with another prefix
    return planned_assets(instance, run.run_id)  # it is a user's own job
