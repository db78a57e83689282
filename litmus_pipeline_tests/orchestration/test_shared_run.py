"""A command runs many seeds in one Dagster run, and each still shows as its own partition."""

import sqlite3
import threading
from contextlib import closing
from datetime import timedelta

import dagster as dg
import sqlalchemy

from litmus_pipeline.orchestration import runs, seed_work
from litmus_pipeline.orchestration.namespace import UNPREFIXED
from litmus_pipeline.orchestration.sensors import lost_runs
from litmus_pipeline.orchestration.sqlite_tuning import waiting_less_for_the_disk
from litmus_pipeline.stages.sequence import FEW_SEEDS
from litmus_pipeline_tests.building import records, write_suite
from litmus_pipeline_tests.orchestration.deployment import SEED_ASSETS

SEEDS = range(FEW_SEEDS + 1)


def trials(**of_seed_2):
    return [row for seed in SEEDS for row in records(seed=seed, **(of_seed_2 if seed == 2 else {}))]


def shown(instance, asset, evaluation):
    """Return the metadata of each seed's materialization."""
    events = instance.fetch_materializations(dg.AssetKey(asset), 100).records
    return {
        int(event.partition_key.partition("|")[2]): event.asset_materialization.metadata
        for event in events
        if event.partition_key.startswith(f"{evaluation}|")
    }


def shared_run(instance):
    [record] = instance.get_run_records(dg.RunsFilter(job_name=runs.SHARED_JOB))
    return record.dagster_run


def checks(instance, run):
    events = instance.get_records_for_run(run.run_id, of_type=dg.DagsterEventType.ASSET_CHECK_EVALUATION)
    return [each.event_log_entry.dagster_event.event_specific_data for each in events.records]


def test_each_seed_shows_what_a_run_of_its_own_would(tmp_path, litmus, instance, materialize):
    run = litmus("run", write_suite(tmp_path, trials(failed=1, scrubbed=1)), "--name", "e")
    assert run.code == 1
    assert "seed 2" in run.out
    assert instance.get_dynamic_partitions("seed") == list(map(str, SEEDS))
    assert [check.passed for check in checks(instance, shared_run(instance))] == [True] * len(SEEDS)
    assert all(sorted(shown(instance, asset, "e")) == list(SEEDS) for asset in SEED_ASSETS)

    assert materialize("manifest", "suite.alone").success
    alone = materialize(" ".join(SEED_ASSETS), "suite.alone", 2)
    for asset in SEED_ASSETS:
        assert shown(instance, asset, "e")[2] == shown(instance, asset, "suite.alone")[2]
    assert checks(instance, shared_run(instance))[2].asset_check_key == (
        alone.get_asset_check_evaluations()[0].asset_check_key
    )


def test_a_halt_fails_the_check_and_the_run_and_no_later_seed_is_run(tmp_path, litmus, instance):
    assert litmus("run", write_suite(tmp_path, trials(scrubbed=2)), "--name", "e").code == 3
    run = shared_run(instance)
    assert run.status == dg.DagsterRunStatus.FAILURE
    assert "override" in run.tags["litmus/cause"]
    assert [check.passed for check in checks(instance, run)] == [True, True, False]
    assert shown(instance, "quarantine", "e")[2]["dagster/row_count"].value == 2
    assert sorted(shown(instance, "delivered_payloads", "e")) == [0, 1, 2]
    assert sorted(shown(instance, "cells", "e")) in ([0], [0, 1])  # the halt may come before 1 is counted


def test_an_error_in_a_seed_is_the_commands_error(tmp_path, litmus, instance):
    suite = write_suite(tmp_path, trials())
    assert litmus("run", suite, "--name", "e").code == 0
    [file] = tmp_path.rglob("delivered_payloads/2/*.parquet")
    file.write_bytes(file.read_bytes().replace(b"p19", b"p18"))
    run = litmus("run", suite, "--name", "e")
    assert run.code == 4
    assert "is not what was written" in run.err


def test_a_transform_is_called_on_the_thread_that_imported_it(tmp_path, litmus):
    (tmp_path / "own.py").write_text(
        "import sqlite3\n"
        "database = sqlite3.connect(':memory:')\n"
        "def trim(text):\n"
        "    return database.execute('SELECT trim(?)', [text]).fetchone()[0]\n"
    )
    padded = [row | {"delivered_payload": f"{row['delivered_payload']} "} for row in trials()]
    suite = write_suite(tmp_path, padded, scrub={"preserving": {"*": ["own.py:trim"]}})
    assert litmus("run", suite, "--name", "e").code == 0


def test_seeds_are_delivered_on_the_thread_that_an_interrupt_reaches(tmp_path, litmus, monkeypatch):
    threads = []
    deliver_seed = seed_work.deliver_seed

    def deliver(*arguments):
        threads.append(threading.current_thread())
        return deliver_seed(*arguments)

    monkeypatch.setattr(seed_work, "deliver_seed", deliver)
    assert litmus("run", write_suite(tmp_path, trials()), "--name", "e").code == 0
    assert threads == [threading.main_thread()] * len(SEEDS)


def test_the_sensors_know_a_shared_run_as_its_evaluations(instance, monkeypatch):
    tags = {runs.EVALUATION_TAG: "e", runs.IN_PROCESS_TAG: "true", runs.HEARTBEAT_TAG: "start"}
    instance.add_run(dg.DagsterRun(runs.SHARED_JOB, status=dg.DagsterRunStatus.STARTED, tags=tags))
    assert runs.UnfinishedRuns(instance, UNPREFIXED).include("e")

    monkeypatch.setattr(lost_runs, "SILENCE", timedelta(seconds=-2))
    lost_runs.build_lost_run_sensor(UNPREFIXED)(dg.build_sensor_context(instance))
    assert shared_run(instance).status == dg.DagsterRunStatus.FAILURE


def test_only_dagsters_own_databases_wait_less_for_the_disk(tmp_path):
    def waits_at_each_commit(path):
        engine = sqlalchemy.create_engine(f"sqlite:///{path}", poolclass=sqlalchemy.NullPool)
        with engine.begin() as connection:
            return connection.exec_driver_sql("PRAGMA synchronous").scalar() == 2

    (tmp_path / "home").mkdir()
    with waiting_less_for_the_disk(tmp_path / "home"):
        assert not waits_at_each_commit(tmp_path / "home/runs.db")
        assert waits_at_each_commit(tmp_path / "theirs.db")
    assert waits_at_each_commit(tmp_path / "home/runs.db")


def test_only_the_last_databases_stay_open_and_they_hold_up_no_writer(tmp_path):
    with waiting_less_for_the_disk(tmp_path):
        for number in range(10):
            engine = sqlalchemy.create_engine(
                f"sqlite:///{tmp_path}/{number}.db", poolclass=sqlalchemy.NullPool
            )
            with engine.begin() as connection:
                connection.exec_driver_sql("CREATE TABLE events (value)")
        assert sorted(log.stem for log in tmp_path.glob("*.db-wal")) == ["6", "7", "8", "9"]
        with closing(sqlite3.connect(tmp_path / "9.db", timeout=0)) as writer:
            writer.execute("DROP TABLE events")
            assert writer.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone() == (0, 0, 0)
    assert not list(tmp_path.glob("*.db-wal"))
