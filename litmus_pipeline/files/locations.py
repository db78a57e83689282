"""Where state and bundled data live."""

import os
from functools import cache
from importlib import metadata
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent


def home() -> Path:
    return Path(os.environ.get("LITMUS_HOME") or ".litmus").expanduser().absolute()


def store_location() -> str:
    return os.environ.get("LITMUS_STORE") or str(home() / "store")


def dagster_home() -> Path:
    return Path(os.environ.get("DAGSTER_HOME") or home() / "dagster").expanduser().absolute()


def bundled_data() -> Path:
    """`data/` is inside the package in a wheel, and beside it in a checkout."""
    installed = _PACKAGE / "data"
    return installed if installed.is_dir() else _PACKAGE.parent / "data"


@cache
def version() -> str:
    return metadata.version("litmus-pipeline")
