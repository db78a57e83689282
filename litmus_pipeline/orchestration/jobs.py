"""The three jobs, one for each kind of step in `stages/sequence.py`."""

import dagster as dg

from litmus_pipeline.orchestration.assets import build_assets
from litmus_pipeline.orchestration.namespace import Namespace
from litmus_pipeline.orchestration.resources import StoreResource, SuitesResource
from litmus_pipeline.orchestration.runs import ASSETS_OF_JOB

_DESCRIPTIONS = {
    "freeze_manifest": "Start here: materialize a partition named `<suite>.<label>`, such as "
    "`starter.first`. `gate_sensor` then runs its seeds and its gate.",
    "run_seed": "Deliver, verify and count one seed of an evaluation.",
    "decide_gate": "Admit, block or halt. The run succeeds only if it admits.",
}


def pipeline_definitions(
    store: StoreResource, suites: SuitesResource, namespace: Namespace
) -> dg.Definitions:
    """Return the assets with their jobs and resources."""
    jobs = [
        dg.define_asset_job(
            namespace.name(job),
            dg.AssetSelection.assets(*map(namespace.key, assets)),
            description=_DESCRIPTIONS[job],
            executor_def=dg.in_process_executor,  # a step takes far less time than starting a process for it
        )
        for job, assets in ASSETS_OF_JOB.items()
    ]
    return dg.Definitions(
        assets=build_assets(namespace), jobs=jobs, resources=namespace.resources(store, suites)
    )
