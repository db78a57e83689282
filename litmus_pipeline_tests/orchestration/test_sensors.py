"""The sensors, tick by tick. test_daemon.py has them under the real daemon."""

import time
from datetime import timedelta

import dagster as dg
import pytest

from litmus_pipeline.orchestration import partitions
from litmus_pipeline.orchestration.definitions import code_location
from litmus_pipeline.orchestration.namespace import UNPREFIXED
from litmus_pipeline.orchestration.notifying import notify_request
from litmus_pipeline.orchestration.resources import StoreResource, SuitesResource
from litmus_pipeline.orchestration.runs import HEARTBEAT_TAG
from litmus_pipeline.orchestration.sensors import gate, lost_runs
from litmus_pipeline.stages.gate_decision import current_decision
from litmus_pipeline.stages.manifest import start_evaluation
from litmus_pipeline.store import Store
from litmus_pipeline.store.frozen import Launch
from litmus_pipeline_tests.building import codes, records, run_stages, write_suite
from litmus_pipeline_tests.orchestration.ticking import Ticker
from litmus_pipeline_tests.orchestration.webhook import NOTIFY

STATUS = dg.DagsterRunStatus
GATE = [("decide_gate", "suite.e")]
IN_PROCESS = {"litmus/in_process": "true", HEARTBEAT_TAG: "start"}


@pytest.fixture
def tick(instance):
    definitions = code_location(StoreResource(), SuitesResource())
    repository, cursors = definitions.get_repository_def(), {}

    def run(name):
        context = dg.build_sensor_context(
            instance,
            cursors.get(name),
            definitions=definitions,
            resources=definitions.resources,
            instance_ref=instance.get_ref(),
        )
        with context:
            result = repository.get_sensor_def(name).evaluate_tick(context)
        cursors[name] = result.cursor
        for event in result.asset_events:
            instance.report_runless_asset_event(event)
        return [(request.job_name, request.partition_key) for request in result.run_requests]

    return run


@pytest.fixture
def add_run(instance):
    def add(job, key, status=STATUS.SUCCESS, tags=None):
        run = dg.DagsterRun(job, status=status, tags={"dagster/partition": key, **(tags or {})})
        return instance.add_run(run)

    return add


def test_a_manifest_leads_to_its_seeds_and_then_to_one_gate(tmp_path, tick, add_run, instance):
    suite = write_suite(tmp_path, records() + records(seed=1))
    start_evaluation(Store(), "suite.e", Launch(str(suite)))
    add_run("freeze_manifest", "suite.e")
    assert tick("gate_sensor") == [("run_seed", "suite.e|0"), ("run_seed", "suite.e|1")]

    add_run("run_seed", "suite.e|0")
    slow = add_run("run_seed", "suite.e|1", STATUS.STARTED, {"dagster/max_retries": "0"})
    assert tick("gate_sensor") == []
    instance.report_run_failed(slow)
    assert tick("gate_sensor") == GATE

    run_stages(suite, "suite.e")
    add_run("decide_gate", "suite.e", tags={"litmus/decision": "admit"})
    assert tick("gate_sensor") == tick("gate_sensor") == []


def test_a_manifest_that_adds_a_seed_runs_only_that_seed(tmp_path, tick, add_run):
    run_stages(write_suite(tmp_path, records()), "suite.e")
    Store().open("suite.e").add_seeds([5])
    add_run("freeze_manifest", "suite.e")
    assert tick("gate_sensor") == [("run_seed", "suite.e|5")]


def test_a_seed_that_failed_before_its_first_trial_blocks(tmp_path, tick, add_run, materialize):
    assert run_stages(write_suite(tmp_path, records()), "suite.e")
    add_run("decide_gate", "suite.e", tags={"litmus/decision": "admit"})
    add_run("run_seed", "suite.e|7", STATUS.FAILURE)

    assert tick("gate_sensor") == GATE
    assert not materialize("gate_decision", "suite.e").success
    assert codes(current_decision(Store(), "suite.e")) == ["missing_seed"]
    assert tick("gate_sensor") == []


def test_a_crashed_gate_runs_again_but_not_for_ever(tmp_path, tick, add_run, hook):
    start_evaluation(Store(), "suite.e", Launch(str(write_suite(tmp_path, records(), notify=NOTIFY))))
    add_run("run_seed", "suite.e|0")
    for _ in range(gate.GATE_TRIES):
        assert tick("gate_sensor") == GATE
        add_run("decide_gate", "suite.e", STATUS.FAILURE)
    assert tick("gate_sensor") == tick("gate_sensor") == []
    assert hook.headlines() == ["NO DECISION suite.e"]


def test_the_gate_waits_for_a_run_that_dagster_will_retry(tmp_path, tick, add_run, instance):
    start_evaluation(Store(), "suite.e", Launch(str(write_suite(tmp_path, records()))))
    lost = add_run("run_seed", "suite.e|0", STATUS.FAILURE, {"dagster/will_retry": "true"})
    assert tick("gate_sensor") == []
    instance.add_run_tags(lost.run_id, {"dagster/auto_retry_run_id": add_run("run_seed", "suite.e|0").run_id})
    assert tick("gate_sensor") == GATE


def test_a_night_whose_files_cannot_be_read_is_not_silent(tmp_path, tick, materialize, hook):
    write_suite(tmp_path, records(), notify=NOTIFY)
    (tmp_path / "records.jsonl").write_text("{broken CANARY\n")
    assert not materialize("manifest", "suite.e").success
    assert tick("gate_sensor") == tick("gate_sensor") == []
    assert hook.headlines() == ["NO DECISION suite.e"]
    assert "CANARY" not in hook.texts[0]


def test_a_webhook_that_was_down_is_told_later(tmp_path, instance, tick, materialize, hook, monkeypatch):
    run_stages(write_suite(tmp_path, records(), notify=NOTIFY), "suite.e")
    hook.status = 503
    assert materialize("gate_decision", "suite.e").success
    tick("gate_sensor")

    hook.status = 200
    tick("gate_sensor")
    assert hook.texts == []
    later = time.time() + 31
    monkeypatch.setattr(time, "time", lambda: later)
    assert tick("gate_sensor") == [("notify_webhook", None)]
    assert Ticker(instance).execute(notify_request(UNPREFIXED, "suite.e")).success
    later += 301
    assert tick("gate_sensor") == []
    assert hook.headlines() == ["ADMIT suite.e"]


def test_sensors_leave_the_command_lines_runs_alone(tmp_path, tick, add_run, instance):
    start_evaluation(Store(), "suite.e", Launch(str(write_suite(tmp_path, records()))))
    add_run("freeze_manifest", "suite.e", tags=IN_PROCESS)
    assert tick("gate_sensor") == []

    run_stages(write_suite(tmp_path, records(scrubbed=2)), "suite.e")
    running = add_run("run_seed", "suite.e|1", STATUS.STARTED, IN_PROCESS)
    tick("halt_sensor")
    assert instance.get_run_by_id(running.run_id).status == STATUS.STARTED


def test_old_evaluations_are_never_opened(tmp_path, tick, add_run, monkeypatch):
    run_stages(write_suite(tmp_path, records()), "suite.e")
    add_run("decide_gate", "suite.e", tags={"litmus/decision": "admit"})
    later = time.time() + 120
    monkeypatch.setattr(time, "time", lambda: later)
    sensors = ("gate_sensor", "halt_sensor", "lost_run_sensor")
    assert not any(map(tick, sensors))

    monkeypatch.setattr(Store, "find", lambda *_: pytest.fail("an old evaluation was opened"))
    assert not any(map(tick, sensors))


def test_a_halt_cancels_the_seeds_of_its_own_evaluation_alone(tmp_path, tick, add_run, instance, monkeypatch):
    run_stages(write_suite(tmp_path, records()), "suite.e2")
    run_stages(write_suite(tmp_path, records(scrubbed=2), seeds=[0, 1]), "suite.e")
    sibling = add_run("run_seed", "suite.e|1", STATUS.STARTED)
    for job, key in [("run_seed", "suite.e|0"), ("run_seed", "suite.e2|1"), *GATE, ("theirs", "suite.e")]:
        add_run(job, key, STATUS.STARTED)
    cancelled = set()
    monkeypatch.setattr(instance.run_coordinator, "cancel_run", cancelled.add)

    tick("halt_sensor")
    tick("halt_sensor")

    assert cancelled == {sibling.run_id}


def test_only_our_silent_runs_are_lost(tick, add_run, instance, monkeypatch):
    key = partitions.seed_key("suite.e", 0)
    ours = add_run("run_seed", key, STATUS.STARTED, {HEARTBEAT_TAG: "02:00:00Z"})
    theirs = add_run("theirs", key, STATUS.STARTED)

    def statuses():
        tick("lost_run_sensor")
        return [instance.get_run_by_id(run.run_id).status for run in (ours, theirs)]

    assert statuses() == [STATUS.STARTED, STATUS.STARTED]
    monkeypatch.setattr(lost_runs, "SILENCE", timedelta(seconds=-2))
    assert statuses() == [STATUS.FAILURE, STATUS.STARTED]
