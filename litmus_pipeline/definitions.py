"""What `workspace.yaml` points Dagster at."""

from litmus_pipeline.orchestration.definitions import pipeline

defs = pipeline()
