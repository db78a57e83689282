"""Dagster's runs, read as work on evaluations."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime

import dagster as dg

from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.section import check_name
from litmus_pipeline.orchestration import partitions

IN_PROCESS_TAG = "litmus/in_process"
"""On the runs of `litmus run` and its like, which start their own seeds and gate."""
HEARTBEAT_TAG = ".dagster/litmus_heartbeat"
"""The UI hides tags with this prefix."""
DECISION_TAG = "litmus/decision"
PARTITION_TAG = "dagster/partition"

ASSETS_OF_JOB = {
    "freeze_manifest": ["manifest"],
    "run_seed": ["delivered_payloads", "verified_trials", "quarantine", "cells"],
    "decide_gate": ["gate_decision"],
}
_FINISHED = [dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED]
_OVERLAP_SECONDS = 60
"""A run can be stored a while after its time stamp, or by a machine whose clock is behind."""
_FIRST_LOOK_BACK_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Work:
    run: dg.DagsterRun
    evaluation: str
    seed: int | None
    assets: frozenset[str]


def is_in_process(run: dg.DagsterRun) -> bool:
    """Running one again from the UI copies its tags, and gives it a parent."""
    return IN_PROCESS_TAG in run.tags and not run.parent_run_id


def work_of(run: dg.DagsterRun) -> Work | None:
    """None for the runs of other projects, and for keys that cannot be an evaluation or a seed."""
    key = str(run.tags.get(PARTITION_TAG, ""))
    try:
        evaluation, seed = partitions.split_key(key) if "|" in key else (check_name(key), None)
    except InputError:
        return None
    job = run.job_name
    if job not in ASSETS_OF_JOB and HEARTBEAT_TAG in run.tags:  # a user's own job of these assets
        job = (
            "run_seed"
            if seed is not None
            else "decide_gate"
            if DECISION_TAG in run.tags
            else "freeze_manifest"
        )
    selected = [key.to_user_string() for key in run.asset_selection or ()]
    assets = frozenset(selected or ASSETS_OF_JOB.get(job, []))
    ours = {asset for assets in ASSETS_OF_JOB.values() for asset in assets}
    return Work(run, evaluation, seed, assets) if assets and assets <= ours else None


def unfinished(instance: dg.DagsterInstance) -> list[Work]:
    statuses = [status for status in dg.DagsterRunStatus if status not in _FINISHED]
    return list(filter(None, map(work_of, instance.get_runs(dg.RunsFilter(statuses=statuses)))))


def finished_since(instance: dg.DagsterInstance, last_look: float | None) -> list[Work]:
    """Oldest first, with some that the last look saw too. Older evaluations cost nothing."""
    start = last_look - _OVERLAP_SECONDS if last_look else time.time() - _FIRST_LOOK_BACK_SECONDS
    recent = dg.RunsFilter(statuses=_FINISHED, updated_after=datetime.fromtimestamp(start, UTC))
    return list(filter(None, map(work_of, instance.get_runs(recent, ascending=True))))


def last_shown_decision(instance: dg.DagsterInstance, evaluation: str) -> str | None:
    """What the evaluation's latest gate run decided. None if there is none, or if it crashed."""
    runs = instance.get_runs(dg.RunsFilter(tags={PARTITION_TAG: evaluation}), limit=20)
    gates = (work.run for work in map(work_of, runs) if work and "gate_decision" in work.assets)
    return next((run.tags.get(DECISION_TAG) for run in gates), None)
