"""What `workspace.yaml` points Dagster at."""

from litmus_pipeline.orchestration.definitions import code_location
from litmus_pipeline.orchestration.resources import StoreResource, SuitesResource

defs = code_location(StoreResource(), SuitesResource())
