"""The run config of the `manifest` asset, which says what to evaluate."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

import dagster as dg
from pydantic import Field

from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.progress import listener
from litmus_pipeline.model.section import parse_seeds
from litmus_pipeline.orchestration.namespace import Namespace
from litmus_pipeline.orchestration.resources import SuitesResource
from litmus_pipeline.stages.rejudging import as_rejudge
from litmus_pipeline.store import Store
from litmus_pipeline.store.frozen import Launch
from litmus_pipeline.store.history import seeds_that_failed
from litmus_pipeline.suites.reading import load_suite


class LaunchConfig(dg.Config):
    suite: str | None = Field(
        default=None, description="A suite's name or file. Default: from <suite>.<label>."
    )
    candidate: str | None = Field(default=None, description="A label for what is judged, such as a commit.")
    source: str | None = Field(default=None, description="A file, folder or glob in place of `source.path`.")
    date: str | None = Field(default=None, description="What {date} stands for. Default: today.")
    seeds: str | None = Field(
        default=None, description='Seeds to add to the gate set, such as "3,4" or "0-9".'
    )
    failed_seeds: bool = Field(
        default=False, description="Add each seed under which the suite has failed before."
    )
    rejudge: str | None = Field(
        default=None, description="An evaluation whose stored evidence is judged again."
    )
    no_baseline: bool = Field(
        default=False, description="Go without the suite's baseline, as a first run must."
    )
    artifact: str | None = Field(
        default=None, description="What is to be released: a file, a folder or sha256:HEX."
    )


def resolve_launch(
    store: Store, suites: SuitesResource, name: str, config: LaunchConfig
) -> tuple[Launch, list[int]]:
    """Return the launch that the config asks for, and the seeds to add.

    Unless the config names a suite, an evaluation that exists is started as it was the last time.
    """
    evaluation = store.find(name)
    if config.suite:
        launch = Launch(str(suites.find_file(config.suite)))
    elif evaluation and evaluation.document("launch"):
        launch = evaluation.launch()
    else:
        launch = Launch(str(suites.read().suite_of(name).file))
    launch = replace(
        launch,
        candidate=launch.candidate if config.candidate is None else config.candidate,
        source=launch.source if config.source is None else config.source,
        date=_iso_date(config.date) if config.date else None,
        no_baseline=config.no_baseline,
        artifact=config.artifact,
    )
    if config.rejudge:
        launch = as_rejudge(store, launch, config.rejudge)
    seeds = parse_seeds(config.seeds, "`seeds`")
    if config.failed_seeds:
        seeds += failed_seeds(store, launch)
    return launch, seeds


def manifest_run_config(namespace: Namespace, launch: Launch, seeds: Sequence[int] = ()) -> dict[str, Any]:
    """Return the run config from which `resolve_launch` gives this launch and these seeds."""
    config = LaunchConfig(
        suite=launch.suite,
        candidate=launch.candidate,
        source=launch.source,
        date=launch.date,
        seeds=",".join(map(str, seeds)) or None,
        rejudge=launch.origin if launch.rejudge else None,
        no_baseline=launch.no_baseline,
        artifact=launch.artifact,
    )
    return {"ops": {namespace.name("manifest"): {"config": config.model_dump(exclude_defaults=True)}}}


def failed_seeds(store: Store, launch: Launch) -> list[int]:
    """Return every seed under which an evaluation of the launch's suite was below a floor."""
    suite = load_suite(Path(launch.suite)).name
    seeds = seeds_that_failed(store, suite)
    listed = ", ".join(map(str, seeds)) or "none"
    listener().say(f"Seeds under which an earlier evaluation of {suite} failed: {listed}.")
    return seeds


def _iso_date(text: str) -> str:
    try:
        return date.fromisoformat(text).isoformat()
    except ValueError:
        raise InputError(f"`date`: {quoted(text)} is not a date. Write it as 2026-01-31.") from None
