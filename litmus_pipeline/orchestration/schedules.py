"""Nightly runs. A tick freezes a new dated evaluation, and `gate_sensor` takes it from there."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from zoneinfo import ZoneInfo

import dagster as dg

from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.schedule import Schedule
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.model.text import printable
from litmus_pipeline.orchestration import jobs, partitions
from litmus_pipeline.orchestration.launching import run_config
from litmus_pipeline.store.frozen import Launch
from litmus_pipeline.store.root import Store
from litmus_pipeline.suites.catalog import Catalog, listed

_ON, _OFF = dg.DefaultScheduleStatus.RUNNING, dg.DefaultScheduleStatus.STOPPED


def schedules_of(catalog: Catalog) -> list[dg.ScheduleDefinition]:
    """One for each suite that has a `schedule`, and `nightly`, which is off, for the others."""
    suites = catalog.suites.values()
    own = [_schedule(_name_of(suite), suite.schedule, [suite], _ON) for suite in suites if suite.schedule]
    others = [suite for suite in suites if not suite.schedule and _is_for_nightly(suite)]
    return [*own, _schedule("nightly", Schedule(cron="0 2 * * *"), others, _OFF, catalog.problems)]


def _is_for_nightly(suite: Suite) -> bool:
    """A user's suite must have new trials each night. Of the bundled ones, the starter needs no model."""
    return (not suite.source or "{date}" in suite.source.path) if listed() else suite.name == "starter"


def _name_of(suite: Suite) -> str:
    """Dagster allows no dot or hyphen, and `a.b` must not become the same as `a-b`."""
    plain = re.sub(r"\W", "_", suite.name)
    return f"nightly_{plain}" if plain == suite.name else f"nightly_{plain}_{sha256(suite.name)[:4]}"


def _schedule(
    name: str,
    when: Schedule,
    suites: Sequence[Suite],
    status: dg.DefaultScheduleStatus,
    problems: Sequence[str] = (),
) -> dg.ScheduleDefinition:
    def tick(context: dg.ScheduleEvaluationContext) -> Iterator[dg.RunRequest | dg.SkipReason]:
        moment = context.scheduled_execution_time.astimezone(ZoneInfo(when.timezone))
        dated = {f"{suite.name[:180]}.{_label(when, moment)}": suite for suite in suites}
        if not (new := [evaluation for evaluation in dated if not Store().find(evaluation)]):
            yield dg.SkipReason(f"Already started: {', '.join(dated)}." if dated else "There is no suite.")
        for evaluation in new:
            partitions.register(context.instance, evaluation)
            launch = Launch(str(dated[evaluation].file), date=moment.date().isoformat())
            yield dg.RunRequest(evaluation, {"ops": run_config(launch)}, partition_key=evaluation)

    names = ", ".join(suite.name for suite in suites) or "each suite with a `target`, or a `{date}` path"
    left_out = [f"Left out: {printable(problem)}" for problem in problems]
    return dg.ScheduleDefinition(
        name,
        cron_schedule=when.cron,
        execution_timezone=when.timezone,
        job=jobs.freeze_manifest,
        execution_fn=tick,
        default_status=status,
        description=" ".join([f"A new dated evaluation of {names}.", *left_out]),
    )


def _label(when: Schedule, moment: datetime) -> str:
    return f"{moment:%Y-%m-%d}" if when.at_most_daily else f"{moment:%Y-%m-%dT%H%M}"
