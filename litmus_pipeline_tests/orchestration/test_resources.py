"""The store and the suites as resources, in our definitions and in a user's."""

import dagster as dg

from litmus_pipeline.definitions import defs
from litmus_pipeline.orchestration.definitions import code_location
from litmus_pipeline.orchestration.resources import StoreResource, SuitesResource
from litmus_pipeline.stages.gate_decision import current_decision
from litmus_pipeline.store import Store
from litmus_pipeline_tests.building import records, write_lines, write_suite


def test_the_names_that_users_refer_to_are_unchanged():
    repository = defs.get_repository_def()
    assets = {key.path[0] for asset in defs.assets for key in asset.keys}
    assert assets == {
        "manifest",
        "delivered_payloads",
        "verified_trials",
        "quarantine",
        "cells",
        "gate_decision",
        "gate_report",
    }
    assert {job.name for job in defs.jobs} == {
        "freeze_manifest",
        "run_seed",
        "decide_gate",
        "backfill_old_runs",
        "notify_webhook",
        "refresh_pages",
        "check_suites",
    }
    assert {sensor.name for sensor in repository.sensor_defs} == {
        "gate_sensor",
        "halt_sensor",
        "lost_run_sensor",
        "store_sensor",
        "suite_sensor",
    }
    assert [schedule.name for schedule in repository.schedule_defs] == ["nightly"]


def test_runs_use_the_resources_and_not_the_environment(tmp_path, instance):
    write_suite(tmp_path / "theirs", records(), name="theirs")
    write_lines(tmp_path / "theirs" / "old" / "2026-01-31.jsonl", records())
    store = StoreResource(location=str(tmp_path / "elsewhere"))
    repository = code_location(store, SuitesResource(paths=[str(tmp_path / "theirs")])).get_repository_def()

    config = {"ops": {"judge_old_runs": {"config": {"suite": "theirs", "each": "old/*"}}}}
    assert repository.get_job("backfill_old_runs").execute_in_process(config, instance).success
    assert current_decision(store.open(), "theirs.2026-01-31").decision == "admit"
    assert Store().names() == []


def test_the_definitions_merge_with_a_project_that_has_its_own_store():
    @dg.asset(deps=["gate_decision"])
    def deploy(store: dg.ResourceParam[str]) -> None:
        pass

    own = dg.Definitions(assets=[deploy], resources={"store": "theirs"})
    assert dg.AssetKey("deploy") in dg.Definitions.merge(defs, own).get_repository_def().assets_defs_by_key
