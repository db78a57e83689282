"""Finding this project's runs among Dagster's, and telling which evaluation and seed each is for."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain

import dagster as dg

from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.section import check_name
from litmus_pipeline.orchestration import partitions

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
    "decide_gate": ["gate_decision"],
}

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


def unfinished_runs(instance: dg.DagsterInstance) -> list[EvaluationRun]:
    statuses = [status for status in dg.DagsterRunStatus if status not in _FINISHED]
    return _find_runs(instance, dg.RunsFilter(statuses=statuses))


def runs_finished_since(instance: dg.DagsterInstance, last_look: float | None) -> list[EvaluationRun]:
    """Return the runs that ended since about `last_look`, oldest first. Some may have been seen before."""
    start = last_look - _OVERLAP_SECONDS if last_look else time.time() - _FIRST_LOOK_BACK_SECONDS
    recent = dg.RunsFilter(statuses=_FINISHED, updated_after=datetime.fromtimestamp(start, UTC))
    return _find_runs(instance, recent)[::-1]


def last_shown_decision(instance: dg.DagsterInstance, evaluation: str) -> str | None:
    """Return what the evaluation's latest gate run decided. None if there is none, or if it crashed."""
    for found in _find_runs(instance, dg.RunsFilter(tags={_PARTITION_TAG: evaluation}), limit=20):
        if "gate_decision" in found.assets:
            return found.run.tags.get(DECISION_TAG)
    return None


def is_in_process(run: dg.DagsterRun) -> bool:
    """True if a command runs it. A re-execution from the UI copies the tag, but has a parent."""
    return IN_PROCESS_TAG in run.tags and not run.parent_run_id


def _find_runs(
    instance: dg.DagsterInstance, filters: dg.RunsFilter, limit: int | None = None
) -> list[EvaluationRun]:
    """Return our runs among those that match, newest first."""
    found = (_identify(record.dagster_run) for record in instance.get_run_records(filters, limit))
    return [each for each in found if each]


def _identify(run: dg.DagsterRun) -> EvaluationRun | None:
    """Return None for another project's run, and for a key that cannot be an evaluation or a seed."""
    key = str(run.tags.get(_PARTITION_TAG, ""))
    try:
        evaluation, seed = partitions.split_key(key) if "|" in key else (check_name(key), None)
    except InputError:
        return None
    assets = frozenset(_assets_of(run, seed))
    if assets and assets.issubset(chain(*ASSETS_OF_JOB.values())):
        return EvaluationRun(run, evaluation, seed, assets)
    return None


def _assets_of(run: dg.DagsterRun, seed: int | None) -> list[str]:
    if run.asset_selection:
        return ["/".join(key.path) for key in run.asset_selection]
    if run.job_name in ASSETS_OF_JOB:
        return ASSETS_OF_JOB[run.job_name]
    if HEARTBEAT_TAG not in run.tags:
        return []
    # It is a user's own job of our assets.
    if seed is not None:
        return ASSETS_OF_JOB["run_seed"]
    if DECISION_TAG in run.tags:
        return ASSETS_OF_JOB["decide_gate"]
    return ASSETS_OF_JOB["freeze_manifest"]
