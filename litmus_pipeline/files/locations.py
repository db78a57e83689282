"""Where the store, Dagster's state and the bundled data are, who may read them, and the installed version."""

import os
from functools import cache
from importlib import metadata
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent


def home() -> Path:
    """Return the folder that holds all local state by default."""
    return Path(os.environ.get("LITMUS_HOME") or ".litmus").expanduser().absolute()


def store_location() -> str:
    """Return the store's folder or URL."""
    return os.environ.get("LITMUS_STORE") or str(home() / "store")


def dagster_home() -> Path:
    return Path(os.environ.get("DAGSTER_HOME") or home() / "dagster").expanduser().absolute()


def make_state_folder(folder: Path) -> None:
    """Create the folder, if it is absent, so that only its owner can reach what is in it.

    Inside `home()`, it is that folder which is closed to others. One that exists keeps its permissions, so
    whoever wants to share state makes the folder themselves.
    """
    folder = folder.absolute()
    outermost = home() if folder.is_relative_to(home()) else folder
    outermost.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(parents=True, exist_ok=True)


def bundled_data() -> Path:
    """Return `data/`, which is inside the package in a wheel, and beside it in a checkout."""
    installed = _PACKAGE / "data"
    return installed if installed.is_dir() else _PACKAGE.parent / "data"


@cache
def version() -> str:
    return metadata.version("litmus-pipeline")
