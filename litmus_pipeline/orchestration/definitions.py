"""Everything that Dagster loads."""

import logging
import os
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import dagster as dg

from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.orchestration.broken_suites import build_suite_check
from litmus_pipeline.orchestration.jobs import pipeline_definitions
from litmus_pipeline.orchestration.namespace import UNPREFIXED, Namespace
from litmus_pipeline.orchestration.notifying import build_notify_job
from litmus_pipeline.orchestration.old_runs import build_old_runs_job
from litmus_pipeline.orchestration.refreshing import build_refresh_job
from litmus_pipeline.orchestration.resources import StoreResource, SuitesResource
from litmus_pipeline.orchestration.schedules import build_schedules
from litmus_pipeline.orchestration.sensors.gate import build_gate_sensor
from litmus_pipeline.orchestration.sensors.halt import build_halt_sensor
from litmus_pipeline.orchestration.sensors.lost_runs import build_lost_run_sensor
from litmus_pipeline.orchestration.sensors.store import build_store_sensor

_Path = str | os.PathLike[str]


def build_definitions(
    *,
    suites: _Path | Sequence[_Path] | None = None,
    store: _Path | None = None,
    key_prefix: str | Sequence[str] | None = None,
) -> dg.Definitions:
    """Return the pipeline's assets, jobs, sensors, schedules and resources, to merge with your own.

    Args:
        suites: Suite files, or folders of them. Default: LITMUS_SUITES, or else the bundled suites.
        store: A folder or an s3:// URL. Default: LITMUS_STORE, on the machine where a step runs.
        key_prefix: Goes before every asset key and name. With "safety", the asset `manifest` is
            `safety/manifest`, and the job `run_seed` is `safety__run_seed`.
    """
    return code_location(
        StoreResource(location=None if store is None else _absolute(store, "store")),
        SuitesResource(paths=None if suites is None else _suite_paths(suites)),
        _namespace(key_prefix or ()),
    )


@cache
def default_definitions() -> dg.Definitions:
    """Return `defs`. As a whole code location, it also sets the executor of runs from the asset graph."""
    return dg.Definitions.merge(build_definitions(), dg.Definitions(executor=dg.in_process_executor))


def code_location(
    store: StoreResource, suites: SuitesResource, namespace: Namespace = UNPREFIXED
) -> dg.Definitions:
    """Return the pipeline, with the sensors and schedules that drive it."""
    catalog = suites.read()
    for problem in catalog.problems:
        logging.getLogger("litmus_pipeline").warning("A suite is left out. %s", problem)
    pipeline = pipeline_definitions(store, suites, namespace)
    jobs = {job.name: job for job in pipeline.jobs or ()}
    notify_job = build_notify_job(namespace, pipeline.resources)
    refresh_job = build_refresh_job(namespace)
    automation = dg.Definitions(
        jobs=[build_old_runs_job(namespace), notify_job, refresh_job],
        sensors=[
            build_halt_sensor(namespace),
            build_gate_sensor(namespace, [*jobs.values(), notify_job]),
            build_lost_run_sensor(namespace),
            build_store_sensor(namespace, refresh_job),
        ],
        schedules=build_schedules(namespace, jobs[namespace.name("freeze_manifest")], catalog),
    )
    return dg.Definitions.merge(pipeline, automation, build_suite_check(namespace))


def _suite_paths(suites: _Path | Sequence[_Path]) -> list[str]:
    listed = [suites] if isinstance(suites, str | os.PathLike) else list(suites)
    if not listed:
        raise InputError("`suites` is empty. Name a suite file or a folder, or leave it out.")
    return [_absolute(path, "suites") for path in listed]


def _absolute(path: _Path, argument: str) -> str:
    """Return a path as it is seen from the folder in which the definitions load, or a URL as it is."""
    text = os.fspath(path)
    if not text.strip():
        raise InputError(f"`{argument}` has an empty path. Name one, or leave the argument out.")
    return text if "://" in text else str(Path(text).expanduser().absolute())


def _namespace(key_prefix: str | Sequence[str]) -> Namespace:
    prefix = (key_prefix,) if isinstance(key_prefix, str) else tuple(key_prefix)
    for part in prefix:
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", part):
            raise InputError(
                f"`key_prefix`: {quoted(part)} cannot be part of a name. Use letters, digits and "
                'underscores, starting with a letter. Give several parts as a list, such as ["ml", "safety"].'
            )
    return Namespace(prefix)
