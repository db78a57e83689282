"""Opening Dagster's own state, which the commands share with the UI."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import dagster as dg
from filelock import FileLock

from litmus_pipeline.files import locations
from litmus_pipeline.model.errors import StoreError
from litmus_pipeline.orchestration.sqlite_tuning import waiting_less_for_the_disk

_DEFAULT_SETTINGS = Path(__file__).with_name("dagster.yaml")
_COMMAND_SETTINGS = {
    "telemetry": {"enabled": False},
    # Capturing each step's output would take the terminal from the progress line.
    "compute_logs": {
        "module": "dagster.core.storage.noop_compute_log_manager",
        "class": "NoOpComputeLogManager",
    },
}
_DATABASE_FOLDERS = ("schedules", "history")
"""Where Dagster keeps its SQLite files, unless its settings name another storage."""
_OWN_STORAGE = re.compile(rb"^(run_|event_log_|schedule_)?storage *:", re.MULTILINE)


@contextmanager
def open_instance() -> Iterator[dg.DagsterInstance]:
    """Open the instance in Dagster's home. Its settings file is written once, and is then the user's."""
    home = locations.dagster_home()
    try:
        with _open(home) as instance, waiting_less_for_the_disk(home):
            yield instance
    except Exception as error:
        # Dagster's storage raises SQLAlchemy's errors, which hold the database's own as `orig`.
        if cause := getattr(error, "orig", None):
            raise StoreError(
                f"Dagster's database in {home} cannot be used: {cause}. The evidence is kept. If the disk is "
                "full, make room and run the same command again. If the database is damaged, move that "
                "folder away or set DAGSTER_HOME to a new one: Dagster starts again without its list of runs."
            ) from error
        raise


def _open(home: Path) -> dg.DagsterInstance:
    try:
        locations.make_state_folder(home)
        with FileLock(home / ".lock"):  # two first runs would both create the database
            if not any(home.glob("dagster.y*ml")):
                (home / ".draft").write_bytes(_DEFAULT_SETTINGS.read_bytes())
                (home / ".draft").replace(home / "dagster.yaml")
            _create_databases(home)
            instance = dg.DagsterInstance.local_temp(str(home), _COMMAND_SETTINGS)  # given a folder, it lasts
            # Reading the event log makes Dagster add the tables that a first run had no room for.
            instance.get_asset_keys(limit=1)
            return instance
    except OSError as error:
        raise StoreError(
            f"Dagster's state in {home} cannot be written: {error.strerror}. "
            "Mend that, or set DAGSTER_HOME to another folder."
        ) from error


def _create_databases(home: Path) -> None:
    """Create the SQLite files that are absent in a scratch folder, and move them in once they are whole.

    Dagster creates them table by table, and takes what a full disk or a kill leaves for an old version's.
    """
    absent = [name for name in _DATABASE_FOLDERS if not (home / name).exists()]
    settings = b"\n".join(file.read_bytes() for file in home.glob("dagster.y*ml"))
    if absent and not _OWN_STORAGE.search(settings):
        with TemporaryDirectory(prefix=".draft-", dir=home) as draft:
            with waiting_less_for_the_disk(Path(draft)):
                dg.DagsterInstance.local_temp(draft, _COMMAND_SETTINGS).dispose()
            for name in absent:
                Path(draft, name).rename(home / name)
