"""Nightly runs. A tick freezes a new dated evaluation, and `gate_sensor` takes it from there.

The night of a suite that does not load is started too. Its run fails with the cause, and the webhook is told.
"""

import re
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

import dagster as dg

from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.schedule import Schedule
from litmus_pipeline.model.text import printable
from litmus_pipeline.orchestration import partitions
from litmus_pipeline.orchestration.launching import manifest_run_config
from litmus_pipeline.orchestration.namespace import Namespace
from litmus_pipeline.stages.nights import find_same_run, known_names, night_name, stored_launch
from litmus_pipeline.store import Store
from litmus_pipeline.store.frozen import Launch
from litmus_pipeline.suites.catalog import Catalog
from litmus_pipeline.suites.outlines import DEFAULT_SCHEDULE, Outline, read_outline


def build_schedules(namespace: Namespace, manifest_job: Any, catalog: Catalog) -> list[dg.ScheduleDefinition]:
    """Return a schedule for each suite that has a `schedule`, and `nightly`, which is off, for the others."""
    scheduled = {outline.file: outline for outline in catalog.outlines.values() if outline.schedule}

    def others(now: Catalog) -> list[Outline]:
        return [each for each in _for_nightly(now) if each.file not in scheduled]

    schedules = [_suite_schedule(namespace, manifest_job, outline) for outline in scheduled.values()]
    names = ", ".join(each.name for each in others(catalog))
    nightly = dg.ScheduleDefinition(
        name=namespace.name("nightly"),
        default_status=dg.DefaultScheduleStatus.STOPPED,
        description=_describe(names or "each suite with a `target`, or a `{date}` path", catalog.problems),
        **_ticking(namespace, manifest_job, DEFAULT_SCHEDULE, others),
    )
    return [*schedules, nightly]


def _suite_schedule(namespace: Namespace, manifest_job: Any, outline: Outline) -> dg.ScheduleDefinition:
    def its_suite(now: Catalog) -> list[Outline]:
        """The suite of that file, even if mending it has changed its name. Or of that name, if it moved.

        If the catalog has neither, the file is read by itself, so that a night is never lost in silence.
        """
        scheduled = [each for each in now.outlines.values() if each.schedule]
        by_file = [each for each in scheduled if each.file == outline.file]
        if found := by_file or [each for each in scheduled if each.name == outline.name]:
            return found
        own = read_outline(outline.file)
        if own.problem:
            return [outline.model_copy(update={"problem": own.problem})]
        return [own] if own.schedule else []

    assert outline.schedule
    return dg.ScheduleDefinition(
        name=namespace.name(_schedule_name(outline.name)),
        default_status=dg.DefaultScheduleStatus.RUNNING,
        description=_describe(outline.name, [outline.problem] if outline.problem else []),
        **_ticking(namespace, manifest_job, outline.schedule, its_suite),
    )


def _for_nightly(catalog: Catalog) -> list[Outline]:
    """Return the suites with new trials each night, or the bundled starter, which needs no model."""
    if catalog.is_bundled:
        return [each for each in catalog.outlines.values() if each.name == "starter"]
    return [each for each in catalog.outlines.values() if each.has_new_trials]


def _schedule_name(suite: str) -> str:
    """Return a name without dots or hyphens, which Dagster forbids. A hash keeps `a.b` apart from `a-b`."""
    plain = re.sub(r"\W", "_", suite)
    if plain == suite:
        return f"nightly_{plain}"
    return f"nightly_{plain}_{sha256(suite)[:4]}"


def _describe(suites: str, problems: list[str]) -> str:
    faults = [f"Broken at the last reload: {printable(problem)}" for problem in problems]
    return " ".join([*faults, f"A new dated evaluation of {suites}."])


def _ticking(
    namespace: Namespace, manifest_job: Any, when: Schedule, select: Callable[[Catalog], list[Outline]]
) -> dict[str, Any]:
    """Return the arguments of a schedule that starts the suites which `select` finds at each tick."""

    def start_evaluations(context: dg.ScheduleEvaluationContext) -> Iterator[dg.RunRequest | dg.SkipReason]:
        moment = context.scheduled_execution_time.astimezone(ZoneInfo(when.timezone))
        catalog = namespace.suites(context).read()
        catalog.remember()
        store = namespace.store(context).open()
        nights = [_plan_night(store, catalog, outline, when, moment) for outline in select(catalog)]
        due = [night for night in nights if not isinstance(night, str)]
        if not due:
            yield dg.SkipReason(" ".join(map(str, nights)) or "There is no suite.")
        for name, launch in due:
            partitions.register(context.instance, namespace, name)
            yield dg.RunRequest(name, manifest_run_config(namespace, launch), partition_key=name)

    return {
        "execution_fn": start_evaluations,
        "cron_schedule": when.cron,
        "execution_timezone": when.timezone,
        "job": manifest_job,
        "required_resource_keys": namespace.resource_keys,
    }


def _plan_night(
    store: Store, catalog: Catalog, outline: Outline, when: Schedule, moment: datetime
) -> tuple[str, Launch] | str:
    """Return the name and launch of the suite's evaluation for this tick, or the reason why it needs none."""
    day = moment.date().isoformat()
    name = night_name(outline.name, day if when.at_most_daily else f"{moment:%Y-%m-%dT%H%M}")
    # With no file named, the run looks the suite up by its name, and fails since two files have it.
    launch = Launch("" if outline.name in catalog.shared_names else str(outline.file), date=day)
    suite = catalog.suites.get(outline.name)
    if suite and suite.file == outline.file and suite.source and when.at_most_daily:
        same = find_same_run(store, suite, launch, known_names(store))
        if same and (old_run := _old_run(store, same)):  # `backfill --each` was first
            if not store.is_pruned(same):  # it may be unfinished, or unknown to the webhook
                return same, old_run
            name = same
        elif _old_run(store, name):  # of other files, or under other rules
            name += ".night"
    if store.is_pruned(name):
        return f"{name} was pruned, and is not judged again."
    if store.find(name):
        return f"Already started: {name}."
    return name, launch


def _old_run(store: Store, name: str) -> Launch | None:
    """Return the evaluation's launch if it names a source of its own, as a backfill's does."""
    launch = stored_launch(store, name)
    return launch if launch and launch.source else None
