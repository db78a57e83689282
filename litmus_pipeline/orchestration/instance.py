"""Dagster's own state."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dagster as dg
from dagster._core.instance.ref import InstanceRef
from filelock import FileLock
from sqlalchemy.exc import DatabaseError

from litmus_pipeline.files import locations
from litmus_pipeline.model.errors import StoreError
from litmus_pipeline.orchestration.quick_sqlite import quick_sqlite

_SETTINGS = Path(__file__).with_name("dagster.yaml")
_IN_PROCESS = {
    "telemetry": {"enabled": False},
    # Capturing each step's output would take the terminal from the progress line.
    "compute_logs": {
        "module": "dagster._core.storage.noop_compute_log_manager",
        "class": "NoOpComputeLogManager",
    },
}


@contextmanager
def open_instance() -> Iterator[dg.DagsterInstance]:
    """The instance that the UI shows. Its settings are written once, and are then the user's."""
    home = locations.dagster_home()
    home.mkdir(parents=True, exist_ok=True)
    try:
        with quick_sqlite():
            with FileLock(home / ".lock"):  # two first runs would both create the database
                if not any(home.glob("dagster.y*ml")):
                    (home / ".draft").write_bytes(_SETTINGS.read_bytes())
                    (home / ".draft").replace(home / "dagster.yaml")
                instance = dg.DagsterInstance.from_ref(InstanceRef.from_dir(str(home), overrides=_IN_PROCESS))
            with instance:
                yield instance
    except DatabaseError as error:
        raise StoreError(
            f"Dagster's database in {home} cannot be used: {error.orig}. The evidence is kept."
        ) from error
