"""The three jobs, one for each kind of step in `stages/sequence.py`."""

from typing import Any

import dagster as dg

from litmus_pipeline.orchestration import assets
from litmus_pipeline.orchestration.resources import StoreResource, SuitesResource
from litmus_pipeline.orchestration.runs import ASSETS_OF_JOB


def _job(name: str, description: str) -> Any:
    return dg.define_asset_job(name, dg.AssetSelection.assets(*ASSETS_OF_JOB[name]), description=description)


freeze_manifest = _job(
    "freeze_manifest",
    "Start here: materialize a partition named `<suite>.<label>`, such as `starter.first`. "
    "`gate_sensor` then runs its seeds and its gate.",
)
run_seed = _job("run_seed", "Deliver, verify and count one seed of an evaluation.")
decide_gate = _job("decide_gate", "Admit, block or halt. The run succeeds only if it admits.")


def pipeline_definitions(store: StoreResource, suites: SuitesResource) -> dg.Definitions:
    """Return the assets with their jobs and resources."""
    return dg.Definitions(
        assets=dg.load_assets_from_modules([assets]),
        jobs=[freeze_manifest, run_seed, decide_gate],
        resources={"litmus_store": store, "litmus_suites": suites},
        executor=dg.in_process_executor,  # a step takes far less time than starting a process for it
    )
