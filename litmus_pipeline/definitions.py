"""What `workspace.yaml` points Dagster at."""

from litmus_pipeline.orchestration.definitions import code_location

defs = code_location()
