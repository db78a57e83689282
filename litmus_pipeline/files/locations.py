"""Where the store, Dagster's state and the bundled data are, and which version is installed."""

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


def bundled_data() -> Path:
    """Return `data/`, which is inside the package in a wheel, and beside it in a checkout."""
    installed = _PACKAGE / "data"
    return installed if installed.is_dir() else _PACKAGE.parent / "data"


@cache
def version() -> str:
    return metadata.version("litmus-pipeline")
