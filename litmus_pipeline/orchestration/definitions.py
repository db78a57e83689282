"""Everything that Dagster loads."""

import logging

import dagster as dg

from litmus_pipeline.orchestration.gate_sensor import gate_sensor
from litmus_pipeline.orchestration.halt_sensor import halt_sensor
from litmus_pipeline.orchestration.jobs import pipeline
from litmus_pipeline.orchestration.lost_run_sensor import lost_run_sensor
from litmus_pipeline.orchestration.old_runs import backfill_old_runs
from litmus_pipeline.orchestration.schedules import schedules_of
from litmus_pipeline.suites.catalog import read_catalog


def code_location() -> dg.Definitions:
    catalog = read_catalog()
    for problem in catalog.problems:
        logging.getLogger("litmus_pipeline").warning("A suite is left out. %s", problem)
    automation = dg.Definitions(
        jobs=[backfill_old_runs],
        sensors=[halt_sensor, gate_sensor, lost_run_sensor],
        schedules=schedules_of(catalog),
    )
    return dg.Definitions.merge(pipeline(), automation)
