"""The sensor that keeps Dagster's pages in line with the store, which can change without this Dagster.

A tick only glances at a few evaluations. What they show is worked out in a run of `refresh_pages`.
"""

import time
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import dagster as dg
from pydantic import BaseModel

from litmus_pipeline.model.errors import InputError, StoreError
from litmus_pipeline.model.hashing import digest_of
from litmus_pipeline.orchestration import runs
from litmus_pipeline.orchestration.gate_pages import GatePages
from litmus_pipeline.orchestration.namespace import Namespace
from litmus_pipeline.orchestration.refreshing import refresh_request
from litmus_pipeline.store import Store
from litmus_pipeline.store.evaluation import Evaluation

NEW_PER_TICK = 25
"""Of the evaluations that have no partition, and of the pruned ones that still have one."""
KNOWN_PER_TICK = 5
"""Of the others, which take turns."""
QUIET_SECONDS = 30
"""An evaluation that has had a run this recently is left to its own runs."""
_TICK_SECONDS = 15
_PAUSE_AFTER_FAILURE_SECONDS = 300


class _Cursor(BaseModel):
    """What the sensor remembers between ticks."""

    last_new: str = ""
    last_known: str = ""
    checked: dict[str, str] = {}
    """For an evaluation that is shown as stale or halted though its files look decided: the glance at which
    a run last checked that. Only a run can see damage, and one is enough."""


def build_store_sensor(namespace: Namespace, refresh_job: dg.JobDefinition) -> dg.SensorDefinition:
    @dg.sensor(
        name=namespace.name("store_sensor"),
        job_name=refresh_job.name,
        required_resource_keys=namespace.resource_keys,
        minimum_interval_seconds=15,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def store_sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """Show the evaluations that were made, changed or pruned without this Dagster, or that it forgot."""
        started = time.time()
        instance = context.instance
        if not runs.may_start_again(instance, refresh_job.name, _PAUSE_AFTER_FAILURE_SECONDS):
            return dg.SensorResult(skip_reason="The last refresh has not ended, or has just failed.")
        store = namespace.store(context).open()
        cursor = _Cursor.model_validate_json(context.cursor or "{}")
        known = set(instance.get_dynamic_partitions(namespace.name("evaluation")))
        unfinished = runs.UnfinishedRuns(instance, namespace)

        def needs_refresh(name: str) -> bool:
            if unfinished.include(name) or runs.has_run_since(instance, name, started - QUIET_SECONDS):
                return False
            pages = GatePages(instance, namespace, store, name)
            return _looks_wrong(store, name, pages, name in known, cursor.checked)

        due = sorted(known.intersection(store.tombstones.names()))[:NEW_PER_TICK]
        turns = _next_turns(known.difference(due), cursor.last_known, KNOWN_PER_TICK)
        turns += _next_turns(set(store.names()) - known, cursor.last_new, NEW_PER_TICK)
        for name in turns:
            if needs_refresh(name):
                due.append(name)
            if name in known:
                cursor.last_known = name
            else:
                cursor.last_new = name
            if time.time() - started > _TICK_SECONDS:
                break
        cursor.checked = {name: glance for name, glance in cursor.checked.items() if name in known}
        state = cursor.model_dump_json(exclude_defaults=True)
        if not due:
            return dg.SensorResult(skip_reason="Those that were looked at are shown rightly.", cursor=state)
        return dg.SensorResult([refresh_request(namespace, sorted(due))], cursor=state)

    return store_sensor


def _next_turns(names: Collection[str], last: str, count: int) -> list[str]:
    """Return the names that come after the last one, and start again at the first."""
    return sorted(names, key=lambda name: (name <= last, name))[:count]


def _looks_wrong(
    store: Store, name: str, pages: GatePages, has_partition: bool, checked: dict[str, str]
) -> bool:
    """True if a glance at the evaluation's files gives another decision than Dagster shows."""
    outcome, inputs = _glance(store, name)
    shown = pages.shown()
    if outcome is None:
        return shown == "admit"
    if outcome == shown or not has_partition:
        checked.pop(name, None)
        return not has_partition or inputs != pages.shown_inputs()
    if shown not in ("stale", "halt"):
        return True
    glance = digest_of([outcome, inputs, time.strftime("%F")])[:8]  # damage may be mended, so check daily
    is_new = checked.get(name) != glance
    checked[name] = glance
    return is_new


def _glance(store: Store, name: str) -> tuple[str | None, str | None]:
    """Return the outcome that an evaluation seems to have, and the digest of what it was decided on.

    No seed's files are read, so this is a guess, which is never shown. The outcome is None if there is no
    such evaluation.
    """
    with suppress(StoreError):
        try:
            evaluation = store.find(name)
        except InputError:  # a stray folder, or a key typed in the UI
            evaluation = None
        if evaluation is None:
            return None, None
        if evaluation.is_halted():
            return "halt", None
        stored = evaluation.document("decision")
        if stored and (stored["decision"] != "admit" or _has_same_seeds(evaluation, stored)):
            return stored["decision"], stored["provenance"]["inputs_sha256"]
    return "stale", None


def _has_same_seeds(evaluation: Evaluation, admit: dict[str, Any]) -> bool:
    """True if no seed has joined since the admit, and no source is half read."""
    decided = {cell["seed"] for cell in admit["cells"]}
    return decided == set(evaluation.seeds()) and not evaluation.intake.was_cut_short()
