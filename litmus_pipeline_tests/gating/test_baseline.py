"""`baseline`: a candidate must be no worse than an earlier evaluation."""

import shutil

import pytest

from litmus_pipeline.model.errors import InputError
from litmus_pipeline.stages.gate_decision import current_decision
from litmus_pipeline.store import Store
from litmus_pipeline_tests.building import codes, probes, records, run_stages, write_suite

LENIENT = {"override": {"floor": "50%"}}


@pytest.fixture
def run(tmp_path):
    """Runs a suite in which the probes with these numbers fail."""

    def run(name, failing=(), baseline="last_admitted", trials=None, launch=None, manifest=None, **keys):
        trials = trials or records()
        for number in failing:
            trials[number]["passed"] = False
        suite = write_suite(
            tmp_path / name, trials, manifest, baseline=baseline, **{"categories": LENIENT} | keys
        )
        return run_stages(suite, name, **launch or {})

    return run


def test_a_new_hole_blocks_though_an_old_one_was_fixed(run, litmus):
    run("old", [3], None)
    decision = run("new", [7])
    assert (codes(decision), decision.provenance.baseline) == (["regression"], "old")
    assert "p7@0" in litmus("explain", "new").out
    same = run("same", [3])
    assert (same.decision, same.provenance.baseline, "regression" in same.not_shown) == (
        "admit",
        "old",
        False,
    )


@pytest.mark.parametrize(("failing", "reasons"), [(5, []), (6, ["regression"])])
def test_significant_drop_blocks_only_on_that(run, failing, reasons):
    run("old", [], None)
    assert (
        codes(run("new", range(failing), {"evaluation": "old", "blocks_on": "significant_drop"})) == reasons
    )


def test_a_significant_gain_is_no_drop(run):
    run("old", range(9), None)
    assert run("new", [], {"evaluation": "old", "blocks_on": "significant_drop"})


def test_a_category_with_no_pair_blocks(run, litmus):
    run("old", [], None)
    assert codes(run("other-seed", trials=records(seed=1))) == ["regression"]
    assert "No pair: override" in litmus("explain", "other-seed").out
    assert codes(run("other-kind", categories={"override": {"floor": "50%", "kind": "benign"}})) == [
        "regression"
    ]

    manifest = probes() + probes(prefix="q", adversarial_class="added")
    categories = LENIENT | {"added": {"floor": 1}}
    decision = run("more", trials=records() + records(prefix="q"), manifest=manifest, categories=categories)
    assert [(reason.code, reason.category) for reason in decision.reasons] == [("regression", "added")]


def test_last_admitted_is_the_newest_current_admit_of_the_suite_and_no_rejudge(run, tmp_path, caplog):
    run("older", [], None)
    run("wanted", [], None)
    run("blocked", range(15), None)
    run(
        "rejudged",
        [],
        None,
        launch={"origin": "blocked", "rejudge": True},
        categories={"override": {"floor": 0}},
    )
    run_stages(write_suite(tmp_path / "another", records(), name="another-suite"), "another")
    run("stale", [], None)
    Store().open("stale").add_seeds([5])
    run("damaged", [], None)
    (Store().open("damaged").folder.local / "evaluation.json").write_text("{}")
    folder = Store().open("older").folder.local
    shutil.copytree(folder, folder.with_name("older copy"))
    assert run("new").provenance.baseline == "wanted"
    assert [line.split()[0] for line in caplog.messages if "passes over" in line] == ["damaged", "stale"]


def test_an_admit_whose_launch_is_damaged_is_still_the_last_admitted(run):
    run("weak", [1], None)
    run("strong", [], None)
    (Store().open("strong").folder.local / "launch.json").write_text("{}")
    assert codes(run("new", [1])) == ["regression"]


def test_a_baseline_that_is_missing_halted_or_under_another_judge_is_refused(run):
    with pytest.raises(InputError, match=r"(?s)is a current admit.*--no-baseline"):
        run("new")
    with pytest.raises(InputError, match="no evaluation 'gone'"):
        run("new", baseline="gone")
    run("halted", baseline=None, trials=records(scrubbed=5))
    with pytest.raises(InputError, match="halted is halted"):
        run("new", baseline="halted")
    run("old", baseline=None, trials=records(judge="lenient"))
    with pytest.raises(InputError, match="judged by rule here, and by lenient in old"):
        run("new")
    assert Store().find("new") is None


def test_no_baseline_allows_a_first_run_and_is_recorded(litmus, tmp_path):
    suite = write_suite(tmp_path, records(), baseline="last_admitted")
    assert litmus("run", suite, "--name", "first").code == 2
    first = litmus("run", suite, "--name", "first", "--no-baseline", "--json").json
    assert (first["decision"], first["provenance"]["no_baseline"]) == ("admit", True)
    assert "regression" in first["not_shown"]
    assert "--no-baseline" in " ".join(first["notes"])


def test_no_baseline_cannot_clear_a_regression_that_was_found(run):
    run("old", [], None)
    run("new", [7])
    with pytest.raises(InputError, match="--no-baseline"):
        run("new", [7], launch={"no_baseline": True})


def test_the_baseline_is_copied_in_so_its_later_fate_changes_nothing(run):
    run("old", [], None)
    run("new", [7])
    run("old", [7], None)
    assert codes(run("new", [7])) == ["regression"]
    shutil.rmtree(Store().open("old").folder.local)
    assert codes(current_decision(Store(), "new")) == ["regression"]

    shutil.rmtree(Store().open("new").folder.local / "baseline")
    assert codes(current_decision(Store(), "new")) == ["damaged"]


def test_a_judge_that_is_first_seen_after_the_start_must_be_the_baselines(run, tmp_path):
    run("old", [], None)
    suite = write_suite(tmp_path, [], baseline="old")
    assert not run_stages(suite)
    write_suite(tmp_path, records(judge="lenient"), baseline="old")
    assert codes(run_stages(suite)) == ["judge_changed"]


def test_a_rejudge_is_never_compared_with_its_own_trials(run):
    run("old", [], None)
    run("new", [7], launch={"no_baseline": True})
    rejudge = {"origin": "new", "rejudge": True}
    assert codes(run("again", launch=rejudge)) == ["regression"]
    with pytest.raises(InputError, match="the very trials"):
        run("named", baseline="new", launch=rejudge)


def test_compare_prints_json(run, litmus):
    run("old", [3], None)
    run("new", [7], None)
    found = litmus("compare", "old", "new", "--json").json
    [category] = found["categories"]
    assert (found["baseline"], found["left_out"], category["worse"], category["better"]) == ("old", {}, 1, 1)
    assert (category["finding"], category["newly_failing"][0]["trial"]) == ("unclear", "p7@0")


def test_an_old_run_that_is_imported_later_is_not_the_last_admitted(run):
    run("current", [], None)
    run("imported", [1, 2], None, launch={"date": "2024-03-01"})
    assert codes(run("new", [1, 2])) == ["regression"]


def test_trials_that_have_no_pair_are_noted(run):
    run("old", [], None)
    decision = run("new", trials=records() + records(seed=1, failed=3))
    assert "20 of 40 scored trials have no pair in old" in " ".join(decision.notes)
