"""Nightly runs. A tick freezes a new dated evaluation, and `gate_sensor` takes it from there."""

import re
from collections.abc import Iterator, Sequence
from typing import Any
from zoneinfo import ZoneInfo

import dagster as dg

from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.schedule import Schedule
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.model.text import printable
from litmus_pipeline.orchestration import partitions
from litmus_pipeline.orchestration.launching import manifest_run_config
from litmus_pipeline.orchestration.namespace import Namespace
from litmus_pipeline.store.frozen import Launch
from litmus_pipeline.suites.catalog import Catalog


def build_schedules(namespace: Namespace, manifest_job: Any, catalog: Catalog) -> list[dg.ScheduleDefinition]:
    """Return a schedule for each suite that has a `schedule`, and `nightly`, which is off, for the others."""
    schedules = []
    others = []
    for suite in catalog.suites.values():
        if suite.schedule:
            schedules.append(
                _schedule(
                    namespace,
                    manifest_job,
                    _schedule_name(suite),
                    suite.schedule,
                    [suite],
                    dg.DefaultScheduleStatus.RUNNING,
                )
            )
        elif _is_for_nightly(suite, catalog):
            others.append(suite)
    nightly = _schedule(
        namespace,
        manifest_job,
        "nightly",
        Schedule(cron="0 2 * * *"),
        others,
        dg.DefaultScheduleStatus.STOPPED,
        catalog.problems,
    )
    return [*schedules, nightly]


def _is_for_nightly(suite: Suite, catalog: Catalog) -> bool:
    """True for a suite with new trials each night, or for the bundled starter, which needs no model."""
    if catalog.is_bundled:
        return suite.name == "starter"
    return suite.source is None or "{date}" in suite.source.path


def _schedule_name(suite: Suite) -> str:
    """Return a name without dots or hyphens, which Dagster forbids. A hash keeps `a.b` apart from `a-b`."""
    plain = re.sub(r"\W", "_", suite.name)
    if plain == suite.name:
        return f"nightly_{plain}"
    return f"nightly_{plain}_{sha256(suite.name)[:4]}"


def _schedule(
    namespace: Namespace,
    manifest_job: Any,
    name: str,
    when: Schedule,
    suites: Sequence[Suite],
    status: dg.DefaultScheduleStatus,
    problems: Sequence[str] = (),
) -> dg.ScheduleDefinition:
    """Return a schedule that starts one evaluation of each suite, named after the tick's date."""
    names = ", ".join(suite.name for suite in suites) or "each suite with a `target`, or a `{date}` path"
    left_out = [f"Left out: {printable(problem)}" for problem in problems]

    @dg.schedule(
        name=namespace.name(name),
        cron_schedule=when.cron,
        execution_timezone=when.timezone,
        job=manifest_job,
        required_resource_keys=namespace.resource_keys,
        default_status=status,
        description=" ".join([f"A new dated evaluation of {names}.", *left_out]),
    )
    def start_evaluations(context: dg.ScheduleEvaluationContext) -> Iterator[dg.RunRequest | dg.SkipReason]:
        moment = context.scheduled_execution_time.astimezone(ZoneInfo(when.timezone))
        label = f"{moment:%Y-%m-%d}" if when.at_most_daily else f"{moment:%Y-%m-%dT%H%M}"
        by_evaluation = {f"{suite.name[:180]}.{label}": suite for suite in suites}
        store = namespace.store(context).open()
        new = [evaluation for evaluation in by_evaluation if not store.find(evaluation)]
        if not suites:
            yield dg.SkipReason("There is no suite.")
        elif not new:
            yield dg.SkipReason(f"Already started: {', '.join(by_evaluation)}.")
        for evaluation in new:
            partitions.register(context.instance, namespace, evaluation)
            launch = Launch(str(by_evaluation[evaluation].file), date=moment.date().isoformat())
            yield dg.RunRequest(evaluation, manifest_run_config(namespace, launch), partition_key=evaluation)

    return start_evaluations
