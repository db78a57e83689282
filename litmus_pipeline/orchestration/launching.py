"""The run config of the `manifest` asset."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from typing import Any

import dagster as dg
from pydantic import Field

from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.section import parse_seeds
from litmus_pipeline.orchestration import backfills
from litmus_pipeline.store.frozen import Launch
from litmus_pipeline.store.root import Store
from litmus_pipeline.suites.catalog import read_catalog, suite_file


class LaunchConfig(dg.Config):
    suite: str | None = Field(None, description="A suite's name or file. Default: from <suite>.<label>.")
    candidate: str | None = Field(None, description="A label for what is judged, such as a commit.")
    source: str | None = Field(None, description="A file, folder or glob in place of `source.path`.")
    date: str | None = Field(None, description="What {date} stands for. Default: today.")
    seeds: str | None = Field(None, description='Seeds to add to the gate set, such as "3,4" or "0-9".')
    failed_seeds: bool = Field(False, description="Add each seed under which the suite has failed before.")
    rejudge: str | None = Field(None, description="An evaluation whose stored evidence is judged again.")


def run_config(launch: Launch, seeds: Sequence[int] = ()) -> dict[str, Any]:
    """The `ops` of a run that freezes the manifest."""
    config = {key: getattr(launch, key) for key in ("suite", "candidate", "source", "date")}
    config |= {
        "seeds": ",".join(map(str, seeds)) or None,
        "rejudge": launch.origin if launch.rejudge else None,
    }
    return {"manifest": {"config": {key: value for key, value in config.items() if value is not None}}}


def resolve(store: Store, name: str, config: LaunchConfig) -> tuple[Launch, list[int]]:
    """Unless a suite is named, an evaluation that exists is started as it was the last time."""
    evaluation = store.find(name)
    if config.suite:
        launch = Launch(str(suite_file(config.suite)))
    elif evaluation and evaluation.document("launch"):
        launch = evaluation.launch()
    else:
        launch = Launch(str(read_catalog().suite_of(name).file))
    launch = replace(
        launch,
        candidate=launch.candidate if config.candidate is None else config.candidate,
        source=launch.source if config.source is None else config.source,
        date=_iso_date(config.date) if config.date else None,
    )
    if config.rejudge:
        launch = backfills.rejudging(store, launch, config.rejudge)
    failed = backfills.failed_seeds(store, launch) if config.failed_seeds else []
    return launch, [*parse_seeds(config.seeds, "`seeds`"), *failed]


def _iso_date(text: str) -> str:
    try:
        return date.fromisoformat(text).isoformat()
    except ValueError:
        raise InputError(f"`date`: {quoted(text)} is not a date. Write it as 2026-01-31.") from None
