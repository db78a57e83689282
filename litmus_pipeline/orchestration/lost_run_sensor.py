"""Ends runs whose process has died, which would otherwise hold their evaluation and a slot for ever."""

from datetime import UTC, datetime, timedelta

import dagster as dg

from litmus_pipeline.orchestration import runs
from litmus_pipeline.orchestration.steps import HEARTBEAT_SECONDS

SILENCE = timedelta(seconds=6 * HEARTBEAT_SECONDS)


@dg.sensor(minimum_interval_seconds=HEARTBEAT_SECONDS, default_status=dg.DefaultSensorStatus.RUNNING)
def lost_run_sensor(context: dg.SensorEvaluationContext) -> dg.SkipReason:
    """Fail this project's runs after a minute with no heartbeat, so that they are retried or gated."""
    status = dg.DagsterRunStatus
    statuses = [status.NOT_STARTED, status.STARTED, status.CANCELING]
    silent = context.instance.get_runs(
        dg.RunsFilter(statuses=statuses, updated_before=datetime.now(UTC) - SILENCE)
    )
    lost = [
        run
        for run in silent
        if runs.HEARTBEAT_TAG in run.tags and (run.status != status.NOT_STARTED or runs.is_in_process(run))
    ]
    for run in lost:
        if run.status == status.CANCELING:
            context.instance.report_run_canceled(run)
        else:
            context.instance.report_run_failed(run, "Its process is gone. Its finished trials are kept.")
    return dg.SkipReason(f"Runs that were lost: {len(lost)}.")
