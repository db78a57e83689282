"""The sensor that ends runs whose process has died.

Not every launcher notices such a death, and the run would hold up its evaluation and a slot for ever.
"""

from datetime import UTC, datetime, timedelta

import dagster as dg

from litmus_pipeline.orchestration.namespace import Namespace
from litmus_pipeline.orchestration.runs import HEARTBEAT_TAG, is_in_process, is_only_ours
from litmus_pipeline.orchestration.supervision import HEARTBEAT_SECONDS
from litmus_pipeline.orchestration.unofficial import end_lost_run

SILENCE = timedelta(seconds=6 * HEARTBEAT_SECONDS)
"""How long a run may go without a heartbeat."""


def build_lost_run_sensor(namespace: Namespace) -> dg.SensorDefinition:
    @dg.sensor(
        name=namespace.name("lost_run_sensor"),
        minimum_interval_seconds=HEARTBEAT_SECONDS,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def lost_run_sensor(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        """Fail this project's runs after a minute with no heartbeat, so that they are retried or gated."""
        silent = dg.RunsFilter(
            statuses=[
                dg.DagsterRunStatus.NOT_STARTED,
                dg.DagsterRunStatus.STARTED,
                dg.DagsterRunStatus.CANCELING,
            ],
            updated_before=datetime.now(UTC) - SILENCE,
        )
        runs = [record.dagster_run for record in context.instance.get_run_records(silent)]
        lost = [run for run in runs if is_only_ours(namespace, run) and _should_be_beating(run)]
        for run in lost:
            end_lost_run(context.instance, run)
        return dg.SkipReason(f"Runs that were lost: {len(lost)}.")

    return lost_run_sensor


def _should_be_beating(run: dg.DagsterRun) -> bool:
    if HEARTBEAT_TAG not in run.tags:
        return False
    # A command starts its run at once. Any other run that has not started may be waiting for a worker.
    return run.status != dg.DagsterRunStatus.NOT_STARTED or is_in_process(run)
