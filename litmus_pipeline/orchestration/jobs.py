"""An evaluation is three kinds of run: its manifest, each of its seeds, and its gate."""

import dagster as dg

from litmus_pipeline.orchestration import assets

freeze_manifest = dg.define_asset_job("freeze_manifest", [assets.manifest])
run_seed = dg.define_asset_job(
    "run_seed", [assets.delivered_payloads, assets.verified_trials, assets.quarantine, assets.cells]
)
decide_gate = dg.define_asset_job("decide_gate", [assets.gate_decision])
