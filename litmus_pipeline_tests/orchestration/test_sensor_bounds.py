"""A tick's work does not grow with the seeds, the runs or the evaluations."""

from collections import Counter
from datetime import timedelta

import dagster as dg
import pytest

from litmus_pipeline.orchestration import runs
from litmus_pipeline.orchestration.namespace import UNPREFIXED
from litmus_pipeline.orchestration.sensors import gate, lost_runs
from litmus_pipeline.stages.manifest import start_evaluation
from litmus_pipeline.store import Store
from litmus_pipeline.store.folder import Folder
from litmus_pipeline.store.frozen import Launch
from litmus_pipeline_tests.building import probes, records, run_stages, write_suite
from litmus_pipeline_tests.orchestration.ticking import Ticker
from litmus_pipeline_tests.orchestration.webhook import NOTIFY

STATUS = dg.DagsterRunStatus


@pytest.fixture
def calls(instance, monkeypatch):
    """Counts the store's file operations, each of which is a request on S3, and the run records read."""
    counts = Counter()

    def counting(function, key, size):
        def counted(*arguments, **keywords):
            result = function(*arguments, **keywords)
            counts[key] += size(result)
            return result

        return counted

    for method in ("names", "read", "write", "create", "remove"):
        monkeypatch.setattr(Folder, method, counting(getattr(Folder, method), "store", lambda _: 1))
    monkeypatch.setattr(instance, "get_run_records", counting(instance.get_run_records, "runs", len))
    return counts


def add_run(instance, job, key, status=STATUS.SUCCESS, **tags):
    tags = {"dagster/partition": key, **{f"litmus/{name}": value for name, value in tags.items()}}
    tags["dagster/max_retries"] = "0"
    if "|" in key:
        tags["dagster/partition/evaluation"] = key.partition("|")[0]
    return instance.add_run(dg.DagsterRun(job, status=status, tags=tags))


def start(tmp_path, name, seeds):
    suite = write_suite(tmp_path, records(), seeds=list(range(seeds)))
    return start_evaluation(Store(), name, Launch(str(suite)))


def test_no_tick_of_a_finished_evaluation_reads_more_for_more_seeds(tmp_path, instance, calls, hook):
    """Finished seeds cost the most to look at. The ticks go from the manifest to the webhook's check."""
    ticker = Ticker(instance)
    most = {}
    for seeds in (25, 75):
        name = f"suite.of-{seeds}"
        trials = [row for seed in range(seeds) for row in records(1, seed)]
        assert run_stages(write_suite(tmp_path, trials, probes(1), notify=NOTIFY), name)
        add_run(instance, "freeze_manifest", name)
        costs, requested = [], []
        for _ in range(8):
            calls.clear()
            requests = ticker.tick("gate_sensor")
            ticker.tick("halt_sensor")
            costs.append(calls["store"])
            requested += [request.job_name for request in requests]
            for request in requests:
                assert ticker.execute(request).success
        assert requested == ["decide_gate"]
        assert hook.headlines(name) == [f"ADMIT {name}"]
        most[seeds] = max(costs)
    assert most[25] == most[75] < 250


def test_ten_thousand_seeds_start_as_two_hundred_do(tmp_path, instance, calls):
    ticker = Ticker(instance)
    costs = {}
    for seeds in (200, 10_000):
        start(tmp_path, f"suite.of-{seeds}", seeds)
        add_run(instance, "freeze_manifest", f"suite.of-{seeds}")
        ticker.cursors.clear()
        calls.clear()
        requests = ticker.tick("gate_sensor")
        costs[seeds] = calls["store"]
        assert len(requests) == gate.SEEDS_PER_TICK
        assert len(ticker.cursors["gate_sensor"]) < 1500
        for run in instance.get_runs():
            instance.delete_run(run.run_id)
    assert costs[200] == costs[10_000]


def test_every_seed_starts_once_and_the_gate_waits_for_the_last(tmp_path, instance):
    start(tmp_path, "suite.e", 230)
    add_run(instance, "freeze_manifest", "suite.e")
    ticker = Ticker(instance)
    keys = [request.partition_key for _ in range(12) for request in ticker.tick("gate_sensor")]
    assert keys == [f"suite.e|{seed}" for seed in range(230)]

    last = add_run(instance, "run_seed", keys[-1], STATUS.STARTED)
    assert ticker.tick("gate_sensor") == []
    instance.report_run_canceled(last)
    assert [request.job_name for request in ticker.tick("gate_sensor")] == ["decide_gate"]


def test_no_more_seeds_start_while_the_queue_is_full_or_after_one_is_cancelled(tmp_path, instance):
    start(tmp_path, "suite.e", 100)
    add_run(instance, "freeze_manifest", "suite.e")
    ticker = Ticker(instance)
    first = [request.partition_key for request in ticker.tick("gate_sensor")]
    queued = [add_run(instance, "run_seed", key, STATUS.NOT_STARTED) for key in first]
    assert ticker.tick("gate_sensor") == []

    instance.delete_run(queued.pop().run_id)
    assert len(ticker.tick("gate_sensor")) == gate.SEEDS_PER_TICK

    for run in queued:
        instance.report_run_canceled(run)
    assert [request.job_name for request in ticker.tick("gate_sensor")] == ["decide_gate"]


def test_a_flood_of_runs_is_read_in_pages_and_none_is_missed(tmp_path, instance, calls, monkeypatch):
    """Another evaluation's runs fill the page of unfinished ones, and hide the seed that still runs."""
    monkeypatch.setattr(runs, "PAGE", 5)
    evaluation = start(tmp_path, "suite.e", 1)
    for seed in range(1, 41):
        instance.report_run_failed(add_run(instance, "run_seed", f"suite.e|{seed}", STATUS.STARTED))
        add_run(instance, "run_seed", f"suite.other|{seed}", STATUS.STARTED)
    hidden = add_run(instance, "run_seed", "suite.e|0", STATUS.STARTED)

    ticker = Ticker(instance)
    for sensor in ["gate_sensor"] * 9 + ["halt_sensor", "store_sensor"]:
        calls.clear()
        assert ticker.tick(sensor) == []
        assert calls["runs"] <= 4 * runs.PAGE + 1
        assert len(ticker.cursors["gate_sensor"]) < 300
    assert evaluation.seeds() == list(range(41))

    instance.report_run_failed(hidden)
    assert [request.job_name for request in ticker.tick("gate_sensor")] == ["decide_gate"]


def test_a_gate_that_began_before_a_seed_ended_runs_again(tmp_path, instance):
    start(tmp_path, "suite.e", 1)
    early = add_run(instance, "decide_gate", "suite.e", STATUS.STARTING, decision="block")
    instance.report_dagster_event(dg.DagsterEvent("PIPELINE_START", "decide_gate"), early.run_id)
    instance.report_run_failed(add_run(instance, "run_seed", "suite.e|0", STATUS.STARTED))
    instance.report_run_failed(early)
    assert [request.job_name for request in Ticker(instance).tick("gate_sensor")] == ["decide_gate"]


def test_neither_a_report_nor_a_refused_manifest_runs_the_gate(tmp_path, instance, materialize):
    start(tmp_path, "suite.undecided", 1)
    run_stages(write_suite(tmp_path, records()), "suite.e")
    assert materialize("gate_report", "suite.undecided").success
    assert not materialize("manifest", "suite.e", candidate="another").success
    assert Ticker(instance).tick("gate_sensor") == []


def test_a_users_own_job_is_followed_and_is_not_lost_in_its_own_steps(tmp_path, instance, monkeypatch):
    @dg.asset(deps=["manifest"], partitions_def=UNPREFIXED.evaluations)
    def slow() -> None:
        assert ticker.tick("lost_run_sensor") == []
        assert [run.status for run in instance.get_runs()] == [STATUS.STARTED]

    write_suite(tmp_path, records())
    own = dg.Definitions(assets=[slow], jobs=[dg.define_asset_job("theirs", ["manifest", "slow"])])
    ticker = Ticker(instance, own)
    monkeypatch.setattr(lost_runs, "SILENCE", timedelta(seconds=-2))
    instance.add_dynamic_partitions("evaluation", ["suite.e"])
    assert ticker.execute(dg.RunRequest(job_name="theirs", partition_key="suite.e")).success
    assert [request.partition_key for request in ticker.tick("gate_sensor")] == ["suite.e|0"]
