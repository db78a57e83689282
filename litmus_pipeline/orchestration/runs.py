"""Finding this project's runs among Dagster's, and telling which evaluation and seed each is for."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain

import dagster as dg

from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.section import check_name
from litmus_pipeline.orchestration import partitions
from litmus_pipeline.orchestration.namespace import Namespace

IN_PROCESS_TAG = "litmus/in_process"
"""On the runs of `litmus run` and its like, which start their own seeds and gate."""
HEARTBEAT_TAG = ".dagster/litmus_heartbeat"
"""Renewed while one of our assets runs. The UI hides tags with this prefix."""
DECISION_TAG = "litmus/decision"
"""On a gate's run: what it decided."""
_PARTITION_TAG = "dagster/partition"

ASSETS_OF_JOB = {
    "freeze_manifest": ["manifest"],
    "run_seed": ["delivered_payloads", "verified_trials", "quarantine", "cells"],
    "decide_gate": ["gate_decision", "gate_report"],
}
_ASSETS = list(chain(*ASSETS_OF_JOB.values()))

_FINISHED = [dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED]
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


def unfinished_runs(instance: dg.DagsterInstance, namespace: Namespace) -> list[EvaluationRun]:
    statuses = [status for status in dg.DagsterRunStatus if status not in _FINISHED]
    return _find_runs(instance, namespace, dg.RunsFilter(statuses=statuses))


def runs_finished_since(
    instance: dg.DagsterInstance, namespace: Namespace, last_look: float | None
) -> list[EvaluationRun]:
    """Return the runs that ended since about `last_look`, oldest first. Some may have been seen before."""
    start = last_look - _OVERLAP_SECONDS if last_look else time.time() - _FIRST_LOOK_BACK_SECONDS
    recent = dg.RunsFilter(statuses=_FINISHED, updated_after=datetime.fromtimestamp(start, UTC))
    return _find_runs(instance, namespace, recent)[::-1]


def last_shown_decision(instance: dg.DagsterInstance, namespace: Namespace, evaluation: str) -> str | None:
    """Return what the evaluation's latest gate run decided. None if there is none, or if it crashed."""
    for found in _find_runs(instance, namespace, dg.RunsFilter(tags={_PARTITION_TAG: evaluation}), limit=20):
        if "gate_decision" in found.assets:
            return found.run.tags.get(DECISION_TAG)
    return None


def is_in_process(run: dg.DagsterRun) -> bool:
    """True if a command runs it. A re-execution from the UI copies the tag, but has a parent."""
    return IN_PROCESS_TAG in run.tags and not run.parent_run_id


def is_only_ours(namespace: Namespace, run: dg.DagsterRun) -> bool:
    """True if the run is known to have no step of a user's, during which it would give no heartbeat."""
    if run.asset_selection:
        return run.asset_selection <= set(map(namespace.key, _ASSETS))
    return run.job_name in map(namespace.name, [*ASSETS_OF_JOB, "backfill_old_runs"])


def _find_runs(
    instance: dg.DagsterInstance, namespace: Namespace, filters: dg.RunsFilter, limit: int | None = None
) -> list[EvaluationRun]:
    """Return our runs among those that match, newest first."""
    found = (
        _identify(instance, namespace, record.dagster_run)
        for record in instance.get_run_records(filters, limit)
    )
    return [each for each in found if each]


def _identify(instance: dg.DagsterInstance, namespace: Namespace, run: dg.DagsterRun) -> EvaluationRun | None:
    """Return None for another project's run, and for a key that cannot be an evaluation or a seed."""
    key = str(run.tags.get(_PARTITION_TAG, ""))
    try:
        evaluation, seed = partitions.split_key(key) if "|" in key else (check_name(key), None)
    except InputError:
        return None
    keys = _asset_keys(instance, namespace, run)
    assets = frozenset(asset for asset in _ASSETS if namespace.key(asset) in keys)
    return EvaluationRun(run, evaluation, seed, assets) if assets else None


def _asset_keys(instance: dg.DagsterInstance, namespace: Namespace, run: dg.DagsterRun) -> set[dg.AssetKey]:
    if run.asset_selection:
        return set(run.asset_selection)
    for job, assets in ASSETS_OF_JOB.items():
        if run.job_name == namespace.name(job):
            return set(map(namespace.key, assets))
    if HEARTBEAT_TAG not in run.tags or run.job_name.rpartition("__")[2] in ASSETS_OF_JOB:
        return set()  # it has run no asset of ours, or is the job of a copy with another prefix
    # It is a user's own job.
    planned = instance.get_records_for_run(
        run.run_id, of_type=dg.DagsterEventType.ASSET_MATERIALIZATION_PLANNED
    )
    return {record.asset_key for record in planned.records if record.asset_key}
