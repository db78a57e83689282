"""Everything that Dagster loads."""

import logging

import dagster as dg

from litmus_pipeline.orchestration.jobs import pipeline_definitions
from litmus_pipeline.orchestration.old_runs import backfill_old_runs
from litmus_pipeline.orchestration.resources import StoreResource, SuitesResource
from litmus_pipeline.orchestration.schedules import build_schedules
from litmus_pipeline.orchestration.sensors.gate import gate_sensor
from litmus_pipeline.orchestration.sensors.halt import halt_sensor
from litmus_pipeline.orchestration.sensors.lost_runs import lost_run_sensor


def code_location(store: StoreResource, suites: SuitesResource) -> dg.Definitions:
    """Return the pipeline, with the sensors and schedules that drive it."""
    catalog = suites.read()
    for problem in catalog.problems:
        logging.getLogger("litmus_pipeline").warning("A suite is left out. %s", problem)
    automation = dg.Definitions(
        jobs=[backfill_old_runs],
        sensors=[halt_sensor, gate_sensor, lost_run_sensor],
        schedules=build_schedules(catalog),
    )
    return dg.Definitions.merge(pipeline_definitions(store, suites), automation)
