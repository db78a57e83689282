"""The pipeline for Dagster: `build_definitions` for your own project, and `defs` for `workspace.yaml`."""

from typing import Any

from litmus_pipeline.orchestration.definitions import build_definitions, default_definitions

__all__ = ["build_definitions", "defs"]

defs: Any
"""The pipeline as a whole code location. It is built on first use, since that reads LITMUS_SUITES."""


def __getattr__(name: str) -> Any:
    if name != "defs":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return default_definitions()


def __dir__() -> list[str]:
    return __all__  # where Dagster looks for definitions
