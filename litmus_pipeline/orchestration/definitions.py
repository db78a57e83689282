"""Everything that Dagster loads."""

import dagster as dg

from litmus_pipeline.orchestration import assets, jobs


def pipeline() -> dg.Definitions:
    return dg.Definitions(
        assets=dg.load_assets_from_modules([assets]),
        jobs=[jobs.freeze_manifest, jobs.run_seed, jobs.decide_gate],
        executor=dg.in_process_executor,
    )
