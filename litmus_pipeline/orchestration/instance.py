"""Dagster's own state."""

import dagster as dg
from filelock import FileLock

from litmus_pipeline.model import places

_SETTINGS = "telemetry:\n  enabled: false\n"


def open_instance() -> dg.DagsterInstance:
    home = places.dagster_home()
    home.mkdir(parents=True, exist_ok=True)
    with FileLock(home / ".lock"):  # two first runs would both create the database
        if not (home / "dagster.yaml").exists():
            (home / "dagster.yaml").write_text(_SETTINGS)
        return dg.DagsterInstance.from_config(str(home))
