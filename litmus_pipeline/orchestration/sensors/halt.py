"""The sensor that stops a halted evaluation's other runs.

The halt itself is a file in the store, and holds without this sensor. The seed that finds it also shows it.
"""

import dagster as dg

from litmus_pipeline.model.errors import StoreError
from litmus_pipeline.orchestration import runs
from litmus_pipeline.orchestration.namespace import Namespace
from litmus_pipeline.orchestration.unofficial import cancel_run

MOST_CANCELLED = 200
"""In one tick, so that it stays short however many seeds are queued. The next tick goes on."""


def build_halt_sensor(namespace: Namespace) -> dg.SensorDefinition:
    @dg.sensor(
        name=namespace.name("halt_sensor"),
        required_resource_keys=namespace.resource_keys,
        minimum_interval_seconds=3,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def halt_sensor(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        """When a class passes the scrub threshold, cancel that evaluation's other seeds."""
        store = namespace.store(context).open()
        under_way = runs.unfinished_runs(context.instance, namespace)
        halting_seeds = {}
        for name in sorted({each.evaluation for each in under_way}):
            try:
                evaluation = store.find(name)
                if evaluation and evaluation.is_halted():
                    counts = (count for halt in evaluation.halts() for count in halt["scrub"])
                    halting_seeds[name] = {count["seed"] for count in counts}
            except StoreError as error:
                context.log.warning(str(error))
        if not halting_seeds:
            return dg.SkipReason("No evaluation that is under way has halted.")

        # The oldest are the ones that are running, or will start next.
        waiting = [each.run for each in reversed(under_way) if _needs_cancelling(each, halting_seeds)]
        for run in waiting[:MOST_CANCELLED]:
            try:
                cancel_run(context.instance, run.run_id)
            except Exception as error:  # each launcher has its own, and the other runs must still be stopped
                context.log.warning(f"The run {run.run_id} could not be cancelled: {error}")
        return dg.SkipReason(f"Halted: {', '.join(halting_seeds)}.")

    return halt_sensor


def _needs_cancelling(each: runs.EvaluationRun, halting_seeds: dict[str, set[int]]) -> bool:
    """True for a halted evaluation's seed that is queued or running, unless it must still record the halt.

    A command's run stops by itself. So does one that is only starting, which no launcher can cancel cleanly.
    """
    if each.evaluation not in halting_seeds:
        return False
    if runs.is_in_process(each.run) or not each.assets & {"delivered_payloads", "cells"}:
        return False
    if each.run.status == dg.DagsterRunStatus.STARTED:
        return each.seed not in halting_seeds[each.evaluation]
    return each.run.status == dg.DagsterRunStatus.QUEUED
