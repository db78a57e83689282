"""The sensors and the pages, when something changes or fails beside an evaluation's own runs."""

import json
import time

import dagster as dg
import pytest

from litmus_pipeline.orchestration.namespace import UNPREFIXED
from litmus_pipeline.orchestration.runs import DECISION_TAG
from litmus_pipeline.orchestration.sensors import store as store_sensor
from litmus_pipeline.stages.gate_decision import current_decision
from litmus_pipeline.store import Store
from litmus_pipeline_tests.building import records, run_stages, write_suite
from litmus_pipeline_tests.orchestration.ticking import Ticker


def drive(ticker, sensor="gate_sensor", ticks=6):
    """Run all that the sensor asks for, and return the jobs' names."""
    jobs = []
    for _ in range(ticks):
        for request in ticker.tick(sensor):
            ticker.execute(request)
            jobs.append(request.job_name)
    return jobs


@dg.asset(deps=["manifest"], partitions_def=UNPREFIXED.evaluations)
def announcement():
    raise RuntimeError("The chat is down.")


@pytest.mark.parametrize("failing", ["announcement", "gate_decision"])
def test_the_seeds_follow_a_manifest_whose_job_fails_in_another_step(tmp_path, instance, failing):
    write_suite(tmp_path, records())
    job = dg.define_asset_job("theirs", ["manifest", failing], executor_def=dg.in_process_executor)
    ticker = Ticker(instance, dg.Definitions(assets=[announcement], jobs=[job]))
    instance.add_dynamic_partitions("evaluation", ["suite.e"])
    assert not ticker.execute(dg.RunRequest(job_name="theirs", partition_key="suite.e")).success
    assert drive(ticker) == ["run_seed", "decide_gate"]
    assert current_decision(Store(), "suite.e")


def test_a_seed_that_the_source_gains_meanwhile_is_run_before_the_gate(tmp_path, instance, materialize):
    write_suite(tmp_path, records())
    ticker = Ticker(instance)
    materialize("manifest", "suite.e")
    write_suite(tmp_path, records() + records(seed=1))
    assert drive(ticker) == ["run_seed", "run_seed", "decide_gate"]
    assert len(current_decision(Store(), "suite.e").cells) == 2


def test_a_gate_that_a_released_sensors_cursor_still_owes_is_run(tmp_path, instance):
    run_stages(write_suite(tmp_path, records()), "suite.e")
    ticker = Ticker(instance)
    ticker.cursors["gate_sensor"] = json.dumps({"last_look": time.time(), "due": {"suite.e": {}}})
    assert drive(ticker) == ["decide_gate"]


def test_the_same_outcome_on_other_evidence_renews_the_rates(tmp_path, instance, monkeypatch):
    monkeypatch.setattr(store_sensor, "QUIET_SECONDS", -5)
    categories = {"override": {"floor": "50%"}}
    ticker = Ticker(instance)
    for trials, worst in [(records(), 1.0), (records() + records(seed=1, failed=9), 0.55)]:
        assert run_stages(write_suite(tmp_path, trials, categories=categories), "suite.e")
        assert len(drive(ticker, "store_sensor", 3)) == 1
        [latest] = instance.fetch_materializations(dg.AssetKey("gate_report"), 1).records
        assert latest.asset_materialization.metadata["suite: worst rate of override"].value == worst


def test_a_report_of_a_block_outdates_the_run_that_admitted(tmp_path, instance, materialize):
    run_stages(write_suite(tmp_path, records()), "suite.e")
    admitted = materialize("gate_decision", "suite.e")
    assert instance.get_run_by_id(admitted.run_id).tags[DECISION_TAG] == "admit"
    run_stages(write_suite(tmp_path, records() + records(seed=1, failed=1)), "suite.e")
    materialize("gate_report", "suite.e")
    assert instance.get_run_by_id(admitted.run_id).tags[DECISION_TAG] == "outdated"
