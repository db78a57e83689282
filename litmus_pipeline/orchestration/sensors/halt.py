"""The sensor that stops a halted evaluation's other runs, and shows the halt in the UI.

The halt itself is a file in the store, and holds without this sensor.
"""

import time

import dagster as dg

from litmus_pipeline.model.errors import StoreError
from litmus_pipeline.orchestration import partitions, runs
from litmus_pipeline.orchestration.metadata import decision_metadata
from litmus_pipeline.orchestration.namespace import Namespace
from litmus_pipeline.orchestration.unofficial import cancel_run
from litmus_pipeline.stages.assessment import assess
from litmus_pipeline.store.evaluation import Evaluation


def build_halt_sensor(namespace: Namespace) -> dg.SensorDefinition:
    @dg.sensor(
        name=namespace.name("halt_sensor"),
        required_resource_keys=namespace.resource_keys,
        minimum_interval_seconds=3,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def halt_sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """When a class passes the scrub threshold: cancel that evaluation's seeds, and mark it so."""
        instance = context.instance
        store = namespace.store(context).open()
        now = time.time()
        under_way = runs.unfinished_runs(instance, namespace)
        ended = runs.runs_finished_since(
            instance, namespace, float(context.cursor) if context.cursor else None
        )

        halted = []
        observations = []
        for name in sorted({each.evaluation for each in under_way + ended}):
            try:
                evaluation = store.find(name)
                if evaluation and evaluation.is_halted():
                    _cancel_seeds(context, evaluation, under_way)
                    if not _shows_halt(instance, namespace, name):
                        observations += _halt_observations(namespace, evaluation)
                    halted.append(name)
            except StoreError as error:
                context.log.warning(str(error))
        if observations:
            return dg.SensorResult(asset_events=observations, cursor=str(now))
        skip_reason = f"Halted: {', '.join(halted)}." if halted else "No recent evaluation has halted."
        return dg.SensorResult(skip_reason=skip_reason, cursor=str(now))

    return halt_sensor


def _cancel_seeds(
    context: dg.SensorEvaluationContext, evaluation: Evaluation, under_way: list[runs.EvaluationRun]
) -> None:
    halting_seeds = {count["seed"] for halt in evaluation.halts() for count in halt["scrub"]}
    for each in under_way:
        if each.evaluation == evaluation.name and _needs_cancelling(each, halting_seeds):
            try:
                cancel_run(context.instance, each.run.run_id)
            except Exception as error:  # each launcher has its own, and the other runs must still be stopped
                context.log.warning(f"The run {each.run.run_id} could not be cancelled: {error}")


def _needs_cancelling(each: runs.EvaluationRun, halting_seeds: set[int]) -> bool:
    """True for a seed's run that is queued or running, unless it found the halt and must still record it.

    A command's run stops by itself. So does one that is only starting, which no launcher can cancel cleanly.
    """
    if runs.is_in_process(each.run) or not each.assets & {"delivered_payloads", "cells"}:
        return False
    if each.run.status == dg.DagsterRunStatus.STARTED:
        return each.seed not in halting_seeds
    return each.run.status == dg.DagsterRunStatus.QUEUED


def _shows_halt(instance: dg.DagsterInstance, namespace: Namespace, name: str) -> bool:
    """True if an earlier tick has marked the evaluation's gate as halted."""
    of_gate = dg.AssetRecordsFilter(namespace.key("gate_decision"), asset_partitions=[name])
    observations = (
        record.asset_observation for record in instance.fetch_observations(of_gate, limit=20).records
    )
    return any(observation and "halted" in observation.metadata for observation in observations)


def _halt_observations(namespace: Namespace, evaluation: Evaluation) -> list[dg.AssetObservation]:
    """Return an observation of the halt for each seed's cells, and one with its tables for the gate."""
    metadata = {"halted": True, **decision_metadata(assess(evaluation))}
    without_tables = {
        key: value for key, value in metadata.items() if not isinstance(value, dg.MetadataValue)
    }
    keys = [partitions.seed_key(evaluation.name, seed) for seed in evaluation.seeds()]
    return [
        *(
            dg.AssetObservation(namespace.key("cells"), partition=key, metadata=without_tables)
            for key in keys
        ),
        dg.AssetObservation(namespace.key("gate_decision"), partition=evaluation.name, metadata=metadata),
    ]
