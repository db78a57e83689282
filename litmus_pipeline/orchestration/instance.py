"""Opening Dagster's own state, which the commands share with the UI."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dagster as dg
from filelock import FileLock

from litmus_pipeline.files import locations
from litmus_pipeline.model.errors import StoreError

_DEFAULT_SETTINGS = Path(__file__).with_name("dagster.yaml")
_COMMAND_SETTINGS = {
    "telemetry": {"enabled": False},
    # Capturing each step's output would take the terminal from the progress line.
    "compute_logs": {
        "module": "dagster.core.storage.noop_compute_log_manager",
        "class": "NoOpComputeLogManager",
    },
}


@contextmanager
def open_instance() -> Iterator[dg.DagsterInstance]:
    """Open the instance in Dagster's home. Its settings file is written once, and is then the user's."""
    home = locations.dagster_home()
    home.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(home / ".lock"):  # two first runs would both create the database
            if not any(home.glob("dagster.y*ml")):
                (home / ".draft").write_bytes(_DEFAULT_SETTINGS.read_bytes())
                (home / ".draft").replace(home / "dagster.yaml")
            instance = dg.DagsterInstance.local_temp(str(home), _COMMAND_SETTINGS)  # given a folder, it lasts
        with instance:
            yield instance
    except Exception as error:
        # Dagster's storage raises SQLAlchemy's errors, which hold the database's own as `orig`.
        if cause := getattr(error, "orig", None):
            raise StoreError(
                f"Dagster's database in {home} cannot be used: {cause}. The evidence is kept."
            ) from error
        raise
