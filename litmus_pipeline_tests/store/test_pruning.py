"""`litmus prune` deletes what is old and not needed, and never frees a name or changes another decision."""

import itertools
import json
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest

from litmus_pipeline.model.errors import InputError, StoreError
from litmus_pipeline.stages.cells import count_seed
from litmus_pipeline.stages.gate_decision import current_decision, decide_evaluation
from litmus_pipeline.stages.manifest import start_evaluation
from litmus_pipeline.stages.pruning import plan_prune, prune
from litmus_pipeline.stages.verified_trials import verify_seed
from litmus_pipeline.store import Store
from litmus_pipeline.store.folder import Folder
from litmus_pipeline.store.frozen import Launch
from litmus_pipeline.store.history import seeds_that_failed
from litmus_pipeline_tests.building import records, run_stages, write_suite

STORE = Path(".litmus/store")
EVERYTHING = ("prune", "--older-than", "0s")
LENIENT = {"override": {"floor": "50%"}}
ADMIT, BLOCK, HALT = records(), records() + records(seed=7, failed=15), records(scrubbed=2)


@pytest.fixture
def run(tmp_path):
    def run(name, trials=ADMIT, suite="suite", launch=None, **keys):
        file = write_suite(tmp_path / name, trials, name=suite, **{"categories": LENIENT} | keys)
        return run_stages(file, name, **launch or {})

    return run


def prune_all():
    store = Store()
    assert prune(store, plan_prune(store, timedelta(0))) == {}
    return store.names()


def contents():
    return {path: path.is_file() and path.read_bytes() for path in STORE.rglob("*")}


def test_a_dry_run_changes_nothing_and_lists_what_yes_then_deletes(run, litmus):
    run("older"), run("blocked", BLOCK), run("halted", HALT), run("last")
    before = contents()
    assert "add --yes" in litmus(*EVERYTHING).out
    planned = litmus(*EVERYTHING, "--json").json
    assert contents() == before
    assert [(each["evaluation"], each["decision"]) for each in planned["pruned"]] == [
        ("halted", "halt"),
        ("blocked", "block"),
        ("older", "admit"),
    ]
    assert planned["kept"] == [{"evaluation": "last", "why": "the last admit of suite"}]

    assert litmus(*EVERYTHING, "--yes", "--json").json == planned | {"dry_run": False}
    assert [path.name for path in (STORE / "evaluations").iterdir()] == ["last"]
    assert [path.name for path in (STORE / "ledgers").iterdir()] == [Store().open("last").digest]
    assert [each["evaluation"] for each in litmus("status", "--json").json] == ["last"]
    assert "nothing to prune" in litmus(*EVERYTHING, "--yes").out


def test_only_evaluations_of_that_age_and_suite_are_pruned(run, litmus):
    run("ours", BLOCK), run("theirs", BLOCK, suite="another")
    assert litmus("prune", "--older-than", "1h", "--yes", "--json").json["pruned"] == []
    assert litmus(*EVERYTHING, "--suite", "suite", "--yes").code == 0
    assert Store().names() == ["theirs"]


@pytest.mark.parametrize(
    "options", [[], ["--older-than", "90"], ["--older-than", ""], [*EVERYTHING[1:], "--suite", ""]]
)
def test_a_mistyped_option_deletes_nothing(run, litmus, options):
    run("blocked", BLOCK)
    assert litmus("prune", "--yes", *options).code == 2
    assert Store().names() == ["blocked"]


def test_the_history_and_the_seeds_that_failed_outlast_a_prune(run, litmus, tmp_path):
    run("blocked", BLOCK), run("elsewhere", records(seed=9, failed=15), suite="another")
    undecided = write_suite(tmp_path / "halted", HALT)
    verify_seed(start_evaluation(Store(), "halted", Launch(str(undecided))), 0)  # its gate never runs
    abandon("halted")
    assert prune_all() == []

    again = litmus("backfill", write_suite(tmp_path, records()), "--failed-seeds", "--json")
    assert "of suite failed: 7." in again.err
    assert "halted (halted), blocked (blocked)" in " ".join(again.json["notes"])


def test_what_a_pruned_evaluation_tested_is_still_known(run):
    run("night", BLOCK, launch={"candidate": "4be64c3", "date": "2001-01-01"})
    launch = Store().open("night").launch()
    assert prune_all() == []
    tombstone = Store().tombstones.find("night")
    assert (tombstone.candidate, tombstone.launch) == ("4be64c3", launch)


def test_references_origins_and_baselines_stay_while_they_are_needed(run):
    run("weak", records(failed=20), suite="weak")
    run("origin", BLOCK)
    run("rejudged", BLOCK, launch={"origin": "origin", "rejudge": True})
    run("unneeded", BLOCK, launch={"origin": "origin", "rejudge": True})
    run("compared", BLOCK, suite="other", baseline="rejudged", reference="weak")
    plan = plan_prune(Store(), timedelta(0), "suite")
    assert [each.tombstone.name for each in plan.deletions] == ["unneeded"]
    assert plan.kept["origin"] == "the origin of rejudged"

    shutil.rmtree("compared")  # as if its suite were on another machine
    assert prune_all() == prune_all() == ["origin", "rejudged", "weak"]
    run("without", BLOCK, suite="other")
    assert prune_all() == []


def test_a_reference_that_a_suite_has_only_just_named_stays(run, tmp_path, monkeypatch):
    run("weak", BLOCK), run("weaker", BLOCK), run("edited", BLOCK)
    write_suite(tmp_path / "edited", BLOCK, reference="weak")
    monkeypatch.setenv("LITMUS_SUITES", str(write_suite(tmp_path / "new", BLOCK, baseline="weaker")))
    assert prune_all() == ["weak", "weaker"]


def test_last_admitted_keeps_no_chain_of_admits_and_picks_the_same_after_a_prune(run):
    run("first")
    for name in ("second", "third"):
        run(name, baseline="last_admitted")
    run("imported", launch={"date": "2001-01-01"})
    assert prune_all() == prune_all() == ["second", "third"]
    assert run("next", baseline="last_admitted").provenance.baseline == "third"


def tear(name):
    (STORE / "evaluations" / name / "cells/0.parquet").write_bytes(b"")


@pytest.mark.parametrize("spoil", [tear, lambda name: Store().open(name).add_seeds([1])])
def test_a_last_admit_that_is_damaged_or_stale_stays_and_is_the_baseline_once_mended(run, spoil):
    run("weak", records(failed=8)), run("strong")
    spoil("strong"), abandon("strong")
    assert prune_all() == ["strong", "weak"]
    run("strong", ADMIT + records(seed=1))
    decision = run("next", records(failed=8), baseline="last_admitted")
    assert (decision.decision, decision.provenance.baseline) == ("block", "strong")


def test_a_stale_admit_that_is_older_than_the_last_is_pruned(run):
    run("stale"), run("last")
    Store().open("stale").add_seeds([1])
    abandon("stale")
    assert prune_all() == ["last"]


def test_last_admitted_never_falls_back_past_a_pruned_admit(run):
    run("weak", records(failed=8)), run("uses", suite="other", baseline="weak"), run("good"), run("newest")
    assert prune_all() == ["newest", "uses", "weak"]
    assert run("newest", BLOCK).decision == "block"
    with pytest.raises(InputError, match=r"(?s)good, was pruned.*older weak.*--no-baseline"):
        run("next", records(failed=8), baseline="last_admitted")
    assert run("next", records(failed=8), baseline="weak").decision == "admit"


def test_only_a_pruned_admit_that_last_admitted_would_have_picked_stops_it(run):
    run("wanted"), run("blocked", BLOCK), run("imported", launch={"date": "2001-01-01"})
    for number in "12":
        run(f"other-{number}", suite="other")
        run(f"rejudged-{number}", launch={"origin": "wanted", "rejudge": True})
    assert prune_all() == ["other-2", "rejudged-2", "wanted"]
    assert run("next", baseline="last_admitted").provenance.baseline == "wanted"


def test_a_last_admit_that_is_a_rejudge_stays_with_all_its_origins(run):
    trials, strict = records(failed=1), {"override": {"floor": 1}}
    run("origin", trials, categories=strict, launch={"date": "2001-01-01"}), run("plain")
    run("between", trials, categories=strict, launch={"origin": "origin", "rejudge": True})
    run("rejudged", trials, launch={"origin": "between", "rejudge": True})
    assert prune_all() == ["between", "origin", "plain", "rejudged"]


@pytest.mark.parametrize(
    "files", [["evaluation.json"], ["evaluation.json", "launch.json"], ["cells/0.parquet"]]
)
def test_a_damaged_rejudge_stays_with_its_origin(run, files):
    run("origin", BLOCK), run("rejudged", BLOCK, launch={"origin": "origin", "rejudge": True})
    for file in files:
        (STORE / "evaluations/rejudged" / file).write_text("{}")
    abandon("rejudged")
    assert prune_all() == ["origin", "rejudged"]


@pytest.mark.parametrize("folder", ["last", "never-run"])
def test_a_suite_file_that_does_not_load_stops_the_prune(run, litmus, tmp_path, monkeypatch, folder):
    run("weak", BLOCK), run("last")
    file = write_suite(tmp_path / folder, ADMIT, reference="weak", seedz=3)
    if folder == "never-run":
        monkeypatch.setenv("LITMUS_SUITES", str(file))
    refused = litmus(*EVERYTHING, "--yes")
    assert (refused.code, "seedz" in refused.err, Store().names()) == (2, True, ["last", "weak"])


def test_a_rejudge_that_is_made_after_the_plan_stops_the_prune(run):
    run("origin", BLOCK)
    plan = plan_prune(Store(), timedelta(0))
    run("rejudged", BLOCK, launch={"origin": "origin", "rejudge": True})
    with pytest.raises(StoreError, match="rejudged has just been created"):
        prune(Store(), plan)
    assert Store().names() == ["origin", "rejudged"]


def test_a_damaged_or_stray_file_among_the_pruned_is_named_and_stops_nothing(run, litmus):
    run("gone", BLOCK), prune_all(), run("blocked", BLOCK)
    (STORE / "pruned/gone.json").write_text("")
    (STORE / "pruned/notes.json").write_text("{}")
    shutil.copy(STORE / "evaluations/blocked/decision.json", STORE / "pruned")
    pruned = litmus(*EVERYTHING, "--yes")
    assert (pruned.code, Store().names()) == (0, [])
    again = litmus("backfill", "blocked/suite.yaml", "--failed-seeds")
    assert "of suite failed: 7." in again.err
    for finished in (pruned, again):
        assert "gone.json is damaged" in finished.err


def test_a_seed_that_failed_outlasts_a_prune_though_no_gate_saw_it(tmp_path):
    evaluation = start_evaluation(Store(), "e", Launch(str(write_suite(tmp_path, BLOCK, categories=LENIENT))))
    verify_seed(evaluation, 7), count_seed(evaluation, 7), abandon("e")
    assert prune_all() == []
    assert seeds_that_failed(Store(), "suite") == [7]


def test_of_an_evaluation_that_is_a_link_only_the_link_is_deleted(run, litmus, tmp_path):
    run("moved", BLOCK)
    (STORE / "evaluations/moved").rename(tmp_path / "disk")
    (STORE / "evaluations/moved").symlink_to(tmp_path / "disk")
    pruned = litmus(*EVERYTHING, "--yes")
    assert (pruned.code, "is a link" in pruned.err) == (0, True)
    assert "nothing to prune" in litmus(*EVERYTHING, "--yes").out
    assert (tmp_path / "disk/evaluation.json").exists()


def test_a_store_that_fails_to_answer_never_costs_the_last_admit(run, monkeypatch):
    run("older"), run("last")
    read = Folder.read

    def failing(folder, name):
        if str(folder).endswith("last") and name == "launch.json":
            raise StoreError("The store cannot be read: timed out.")
        return read(folder, name)

    monkeypatch.setattr(Folder, "read", failing)
    for action in (prune_all, lambda: run("next", baseline="last_admitted")):
        with pytest.raises(StoreError, match="timed out"):
            action()
    assert Store().names() == ["last", "older"]


def test_a_pruned_name_cannot_be_used_again(run, litmus):
    run("gone"), run("last")
    frozen = Store().open("gone").frozen
    shutil.copytree(STORE / "evaluations/gone", "backup")
    prune_all()
    Store().discard_if_empty("gone")
    with pytest.raises(InputError, match="gone was pruned"):
        Store().create(replace(frozen, created="2030-01-01T00:00:00+00:00"))
    assert not (STORE / "evaluations/gone").exists()

    shutil.copytree("backup", STORE / "evaluations/gone")
    for command in (
        ["status", "gone"],
        ["explain", "gone"],
        ["run", "gone/suite.yaml", "--name", "gone"],
        ["backfill", "gone", "--seeds", "3"],
        ["backfill", "gone/suite.yaml", "--rejudge", "gone"],
    ):
        refused = litmus(*command)
        assert (refused.code, "gone was pruned" in refused.err) == (2, True), command
    (STORE / "pruned/gone.json").write_text("")
    assert "gone was pruned" in litmus("status", "gone").err


def test_a_pruned_store_of_format_1_is_marked_so_that_its_release_refuses_it():
    shutil.copytree(Path(__file__).with_name("format-1") / "store", STORE)
    for name in Store().names():
        abandon(name)
    assert "blocked" not in prune_all()
    assert json.loads((STORE / "format.json").read_text()) == {"format": 2}


def abandon(name):
    long_ago = time.time() - 25 * 3600
    for path in (STORE / "evaluations" / name).rglob("*"):
        os.utime(path, (long_ago, long_ago))


def test_an_evaluation_that_is_running_is_left_alone(run):
    run("locked", BLOCK), run("waiting", BLOCK)
    abandon("waiting")
    Store().open("waiting").add_seeds([3])
    with Store().open("locked").lock("seed-0"), ThreadPoolExecutor(1) as another:
        assert another.submit(prune_all).result() == ["locked", "waiting"]
    assert prune_all() == ["waiting"]
    abandon("waiting")
    assert prune_all() == []
    assert seeds_that_failed(Store(), "suite") == [7]


def test_a_run_that_starts_after_the_plan_stops_the_prune(run):
    run("resumed", BLOCK)
    plan = plan_prune(Store(), timedelta(0))
    Store().open("resumed").add_seeds([3])
    with pytest.raises(StoreError, match="resumed has just changed"):
        prune(Store(), plan)
    assert Store().names() == ["resumed"]


def test_a_gate_that_races_a_prune_cannot_admit_on_the_seeds_that_are_left(run):
    run("blocked", BLOCK)
    store = Store()
    opened = store.open("blocked")
    store.tombstones.add(plan_prune(store, timedelta(0)).deletions[0].tombstone)
    opened.frozen.seeds.remove(7)  # as if a backfill had added it
    for path in [*STORE.rglob("7"), *STORE.rglob("7.parquet")]:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    with pytest.raises(InputError, match="blocked was pruned"):
        decide_evaluation(store, opened)
    assert "blocked (blocked)" in run("later").notes[-1]


def test_a_damaged_evaluation_is_kept_and_stops_nothing(run, litmus):
    run("unreadable", BLOCK), run("seeds-unknown", BLOCK), run("whole", BLOCK)
    (STORE / "evaluations/unreadable/evaluation.json").write_text("{}")
    (STORE / "evaluations/seeds-unknown/decision.json").write_text("{}")
    kept = litmus(*EVERYTHING, "--yes", "--json").json["kept"]
    assert [each["why"].partition(":")[0] for each in kept] == ["damaged", "damaged"]
    assert Store().names() == ["seeds-unknown", "unreadable"]


class Killed(BaseException):
    pass


def test_a_prune_that_is_killed_at_any_point_changes_no_decision_and_the_next_finishes(run, monkeypatch):
    run("blocked", BLOCK), run("halted", HALT)
    last = run("last")
    shutil.copytree(STORE, "whole")
    unlink = os.unlink

    for survived in itertools.count():
        left = iter(range(survived))

        def unlink_until_killed(*arguments, left=left, **options):
            if next(left, None) is None:
                raise Killed
            unlink(*arguments, **options)

        shutil.rmtree(STORE)
        shutil.copytree("whole", STORE)
        with monkeypatch.context() as patched:
            patched.setattr(os, "unlink", unlink_until_killed)  # every write and every delete calls it
            try:
                prune_all()
                break
            except Killed:
                pass
        store = Store()
        for name, outcome in (("blocked", "block"), ("halted", "halt")):
            assert store.is_pruned(name) or current_decision(store, name).decision == outcome
        assert (current_decision(store, "last"), seeds_that_failed(store, "suite")) == (last, [7])
        assert prune_all() == [path.name for path in (STORE / "evaluations").iterdir()] == ["last"]
        assert len(list((STORE / "ledgers").iterdir())) == 1
    assert survived > 30
