"""The only calls to methods of DagsterInstance that Dagster does not mark as public.

It has no public way to do these things. test_unofficial.py tries each, to catch an upgrade that breaks one.
"""

import dagster as dg


def tag_run(instance: dg.DagsterInstance, run_id: str, tags: dict[str, str]) -> None:
    """Add tags to a run that already exists."""
    instance.add_run_tags(run_id, tags)


def cancel_run(instance: dg.DagsterInstance, run_id: str) -> None:
    """Cancel a queued or running run, and keep Dagster from retrying it."""
    # A run that ends just as it is cancelled looks like a crash.
    tag_run(instance, run_id, {"dagster/max_retries": "0"})
    instance.run_coordinator.cancel_run(run_id)


def end_lost_run(instance: dg.DagsterInstance, run: dg.DagsterRun) -> None:
    """Mark a run whose process has died as failed or, if it was being cancelled, as cancelled."""
    if run.status == dg.DagsterRunStatus.CANCELING:
        instance.report_run_canceled(run)
    else:
        instance.report_run_failed(run, "Its process is gone. Its finished trials are kept.")


def is_backfill_running(instance: dg.DagsterInstance, backfill_id: str) -> bool:
    """True if the backfill may still start runs. It starts them in waves, so at times it has none."""
    backfill = instance.get_backfill(backfill_id)
    return backfill is not None and backfill.status.value == "REQUESTED"


def planned_assets(instance: dg.DagsterInstance, run_id: str) -> set[dg.AssetKey]:
    """Return the assets that a run set out to materialize."""
    planned = instance.get_records_for_run(run_id, of_type=dg.DagsterEventType.ASSET_MATERIALIZATION_PLANNED)
    return {record.asset_key for record in planned.records if record.asset_key}
