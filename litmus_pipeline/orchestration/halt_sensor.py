"""Stops the rest of a halted evaluation, and shows why. The halt itself is in the store, and holds alone."""

import time

import dagster as dg

from litmus_pipeline.model.errors import StoreError
from litmus_pipeline.orchestration import metadata, partitions, runs
from litmus_pipeline.stages.assessment import assess
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.store.root import Store


@dg.sensor(minimum_interval_seconds=3, default_status=dg.DefaultSensorStatus.RUNNING)
def halt_sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
    """When a class passes the scrub threshold: cancel that evaluation's seeds, and mark it as halted."""
    instance, store, now = context.instance, Store(), time.time()
    under_way = runs.unfinished(instance)
    lately = runs.finished_since(instance, float(context.cursor) if context.cursor else None)
    marks, halted = [], []
    for name in sorted({work.evaluation for work in [*under_way, *lately]}):
        try:
            if (evaluation := store.find(name)) and evaluation.is_halted():
                _cancel_seeds(context, evaluation, under_way)
                marks += [] if _is_marked(instance, name) else _marks(evaluation)
                halted.append(name)
        except StoreError as error:
            context.log.warning(str(error))
    said = f"Halted: {', '.join(halted)}." if halted else "No recent evaluation has halted."
    return dg.SensorResult(asset_events=marks, cursor=str(now), skip_reason=None if marks else said)


def _cancel_seeds(
    context: dg.SensorEvaluationContext, evaluation: Evaluation, under_way: list[runs.Work]
) -> None:
    """The run that found the breach is left to record it, and a run in process stops by itself.

    So does one that is only starting, which no launcher can cancel cleanly.
    """
    breached = {count["seed"] for halt in evaluation.halts() for count in halt["scrub"]}
    for work in under_way:
        status = work.run.status
        if (
            work.evaluation == evaluation.name
            and work.assets & {"delivered_payloads", "cells"}
            and not runs.is_in_process(work.run)
            and status in (dg.DagsterRunStatus.QUEUED, dg.DagsterRunStatus.STARTED)
            and not (work.seed in breached and status == dg.DagsterRunStatus.STARTED)
        ):
            try:
                # A run that ends just as it is cancelled looks like a crash, which Dagster would retry.
                context.instance.add_run_tags(work.run.run_id, {"dagster/max_retries": "0"})
                context.instance.run_coordinator.cancel_run(work.run.run_id)
            except Exception as error:  # each launcher has its own, and the other runs must still be stopped
                context.log.warning(f"The run {work.run.run_id} could not be cancelled: {error}")


def _is_marked(instance: dg.DagsterInstance, name: str) -> bool:
    of_gate = dg.AssetRecordsFilter(dg.AssetKey("gate_decision"), asset_partitions=[name])
    seen = (record.asset_observation for record in instance.fetch_observations(of_gate, limit=20).records)
    return any(observation and "halted" in observation.metadata for observation in seen)


def _marks(evaluation: Evaluation) -> list[dg.AssetObservation]:
    shown = {"halted": True, **metadata.of_decision(assess(evaluation))}
    brief = {key: value for key, value in shown.items() if not isinstance(value, dg.MetadataValue)}
    keys = [partitions.seed_key(evaluation.name, seed) for seed in evaluation.seeds()]
    return [
        *(dg.AssetObservation("cells", partition=key, metadata=brief) for key in keys),
        dg.AssetObservation("gate_decision", partition=evaluation.name, metadata=shown),
    ]
