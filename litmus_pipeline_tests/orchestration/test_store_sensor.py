"""Dagster shows what the store holds, whoever put it there."""

import shutil

import dagster as dg
import pytest

from litmus_pipeline import require_admit
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.orchestration.sensors import store as store_sensor
from litmus_pipeline.stages.manifest import start_evaluation
from litmus_pipeline.store import Store
from litmus_pipeline.store.frozen import Launch
from litmus_pipeline.store.pruned import Tombstone
from litmus_pipeline_tests.building import records, run_stages, write_suite
from litmus_pipeline_tests.orchestration.ticking import Ticker
from litmus_pipeline_tests.orchestration.webhook import NOTIFY


@pytest.fixture
def refresh(instance):
    """One tick of each sensor that starts runs, with those runs. Returns the names that were refreshed."""
    ticker = Ticker(instance)

    def run():
        assert ticker.tick("gate_sensor") == []
        for request in ticker.tick("store_sensor"):
            assert ticker.execute(request).success
            return request.run_config["ops"]["show_decisions"]["config"]["evaluations"]
        return []

    return run


def shown(instance):
    reports = instance.fetch_materializations(dg.AssetKey("gate_report"), 99, ascending=True).records
    entries = [record.asset_materialization for record in reports]
    return {entry.partition: entry.metadata["decision"].value for entry in entries}


def stored_files():
    return {path: path.read_bytes() for path in Store().folder.local.rglob("*") if path.is_file()}


def test_an_empty_dagster_shows_every_evaluation_and_changes_nothing(tmp_path, instance, refresh, hook):
    faults = {"admit": {}, "block": {"failed": 1}, "halt": {"scrubbed": 2}, "grown": {}, "damaged": {}}
    for name, fault in faults.items():
        run_stages(write_suite(tmp_path, records(**fault), notify=NOTIFY), name)
    start_evaluation(Store(), "undecided", Launch(str(tmp_path / "suite.yaml")))
    Store().open("grown").add_seeds([7])
    folder = Store().folder.local / "evaluations"
    (folder / "damaged" / "cells" / "0.parquet").write_text("torn")
    for stray in ("not a name", "empty"):
        (folder / stray).mkdir()
    before = stored_files()

    assert refresh() == sorted([*faults, "undecided"])
    assert [refresh() for _ in range(5)].count(["damaged"]) == 1  # its files look admitted
    assert refresh() == refresh() == []

    stale = dict.fromkeys(["grown", "damaged", "undecided"], "stale")
    assert shown(instance) == {"admit": "admit", "block": "block", "halt": "halt", **stale}
    assert set(instance.get_dynamic_partitions("evaluation")) == {*faults, "undecided"}
    assert instance.get_dynamic_partitions("seed") == ["0", "7"]
    assert instance.get_materialized_partitions(dg.AssetKey("gate_decision")) == set()
    assert stored_files() == before
    assert hook.texts == []


def test_many_evaluations_appear_a_few_at_a_time(tmp_path, instance, refresh, monkeypatch):
    monkeypatch.setattr(store_sensor, "NEW_PER_TICK", 2)
    for name in "cde":
        run_stages(write_suite(tmp_path, records()), name)
    for stray in "ab":
        (Store().folder.local / "evaluations" / stray).mkdir()
    assert [refresh() for _ in range(4)] == [[], ["c", "d"], ["e"], []]


def test_an_admit_follows_what_is_done_to_it_elsewhere(tmp_path, instance, refresh):
    suite = write_suite(tmp_path, records())
    changes = [
        (lambda: run_stages(suite), "admit"),
        (lambda: Store().open("e").add_seeds([1]), "stale"),
        (lambda: run_stages(suite), "block"),
        (lambda: run_stages(write_suite(tmp_path, records() + records(seed=1))), "admit"),
        (lambda: shutil.rmtree(Store().folder.local / "evaluations" / "e"), "stale"),
    ]
    for change, decision in changes:
        change()
        assert [refresh(), refresh()] == [["e"], []]
        assert shown(instance) == {"e": decision}


def test_a_pruned_admit_is_withdrawn_and_wakes_no_sensor(tmp_path, instance, refresh, materialize, hook):
    run_stages(write_suite(tmp_path, records(), notify=NOTIFY), "suite.e")
    assert materialize("gate_decision gate_report", "suite.e").success
    facts = dict.fromkeys(["suite", "created", "pruned", "decision", "digest"], "any")
    Store().tombstones.add(Tombstone(name="suite.e", failed_seeds=[], compared_with=[], **facts))

    assert [refresh(), refresh()] == [["suite.e"], []]
    assert shown(instance) == {"suite.e": "stale"}
    assert instance.get_dynamic_partitions("evaluation") == []
    assert hook.headlines() == ["ADMIT suite.e"]
    with pytest.raises(InputError, match="was pruned"):
        require_admit("suite.e")


def test_an_evaluation_that_has_just_had_a_run_is_left_to_its_runs(tmp_path, instance, materialize):
    write_suite(tmp_path, records())
    assert materialize("manifest", "suite.e").success
    assert Ticker(instance).tick("store_sensor") == []


@pytest.mark.parametrize("status", [dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.FAILURE])
def test_no_refresh_follows_one_that_is_under_way_or_has_just_failed(tmp_path, instance, refresh, status):
    run_stages(write_suite(tmp_path, records()))
    last = instance.add_run(dg.DagsterRun("refresh_pages", status=status))
    assert refresh() == []
    instance.delete_run(last.run_id)
    assert refresh() == ["e"]
