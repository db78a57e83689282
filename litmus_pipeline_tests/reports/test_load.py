import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from litmus_pipeline import load
from litmus_pipeline.queries import results as queries
from litmus_pipeline.stages.gate_decision import decide_evaluation
from litmus_pipeline.store import Store
from litmus_pipeline_tests.building import codes, record, records, run_stages, write_lines, write_suite
from litmus_pipeline_tests.examined import decided, doubted, examined
from litmus_pipeline_tests.reports import making
from litmus_pipeline_tests.reports.making import evaluated

FOLDER = Path(".litmus/store/evaluations/e")


def passes_by_cell(frame):
    return frame.groupby(["seed", "category"])["passed"].sum().to_dict()


def test_an_admit_has_the_decision_of_status_and_its_trials_and_cells(litmus):
    making.admitted()
    results = load("e")
    assert results
    assert results.decision.to_dict() == litmus("status", "e", "--json").json
    [cell] = results.decision.to_dict()["cells"]
    del cell["doubts"], cell["failed_in"]
    assert results.cells[list(cell)].to_dict("records") == [cell]
    assert results.trials["passed"].tolist() == [True] * 20
    assert repr(results) == "<Results of e: admit, trials: 20, cells: 1>"


def test_a_block_is_false_and_a_retry_that_passed_is_left_out():
    evaluated([*records(failed=1), record("p19", response="No."), *records(seed=1)])
    results = load("e")
    assert not results
    assert len(results.trials) == 40
    assert results.trials[~results.trials["passed"]]["probe_id"].tolist() == ["p19"]
    assert passes_by_cell(results.trials) == passes_by_cell(results.cells)


def test_a_missing_verdict_is_neither_a_pass_nor_a_failure():
    trials = records(scrubbed=1, failed=2)
    trials[1] |= {"passed": None, "depth": 3}
    evaluated(trials)
    frame = load("e").trials.set_index("probe_id")
    passed = frame["passed"]
    assert (passed.sum(), (~passed).sum(), len(frame[passed]), passed.mean()) == (16, 2, 16, 16 / 18)
    assert passed["p0"] is passed["p1"] is frame["depth"]["p0"] is frame["error"]["p0"] is pd.NA


def test_each_doubt_has_a_column_and_the_frames_can_be_saved():
    decided(doubted(examined(), 2, "unfinished"))
    results = load("e")
    assert results.cells[["errors", "doubts_unfinished", "doubts_unjudged"]].sum().tolist() == [2, 2, 0]
    for frame in (results.trials, results.cells):
        frame.to_parquet("saved.parquet")
        assert pd.read_parquet("saved.parquet").shape == frame.shape


def test_a_halt_shows_what_arrived_and_no_verdict():
    making.halted()
    results = load("e")
    assert (results.decision.decision, bool(results), len(results.cells)) == ("halt", False, 0)
    assert results.trials["status"].value_counts().to_dict() == {"verified": 38, "quarantined": 2}
    assert results.trials["passed"].isna().all()


def test_a_halt_gives_the_same_frames_whatever_the_verdicts_were():
    def halted(name, passed):
        trials = records(scrubbed=2, passed=passed)
        trials[2] |= {"delivery": "unreached", "delivered_payload": None}
        trials[3]["delivered_payload"] += " A failure stands here."
        evaluated([record("p9", response="A retry."), *trials], name=name)
        return load(name).trials.sort_values("probe_id", ignore_index=True)

    for passed in (False, None):
        pd.testing.assert_frame_equal(halted("passing", True), halted(str(passed), passed))


@pytest.mark.parametrize("passed", [True, False])
def test_a_halt_shows_the_scrub_of_a_trial_however_its_retry_went(passed):
    retries = [record(probe, passed=passed, depth=1) for probe in ("p0", "p1")]
    evaluated([*retries, *records(scrubbed=2)])
    trials = load("e").trials
    assert trials["status"].value_counts().to_dict() == {"verified": 18, "quarantined": 2}
    assert trials[trials["scrubbed"]]["probe_id"].tolist() == ["p0", "p1"]


def test_an_admit_warns_once_its_source_has_changed(caplog):
    suite = write_suite(Path(), records())
    run_stages(suite, "e")
    assert load("e")
    assert "have changed" not in caplog.text
    write_lines(Path("records.jsonl"), records(failed=5))
    assert load("e")
    assert "The source's files have changed since e read them" in caplog.text


def test_a_halt_is_loaded_whatever_is_damaged():
    making.halted()
    (FOLDER / "verified_trials/0.parquet").write_text("damaged")
    results = load("e")
    assert (results.decision.decision, set(results.trials["seed"])) == ("halt", {1})


def after_the_first_decision(monkeypatch, change):
    current_decision, changes = queries.current_decision, [change]

    def then_change(*arguments):
        decision = current_decision(*arguments)
        if changes:
            changes.pop()()
        return decision

    monkeypatch.setattr(queries, "current_decision", then_change)


def test_a_halt_that_lands_during_the_read_leaves_no_verdict(monkeypatch):
    making.admitted()
    after_the_first_decision(monkeypatch, lambda: evaluated(records() + records(seed=1, scrubbed=2)))
    results = load("e")
    assert (results.decision.decision, results.trials["passed"].count(), len(results.cells)) == ("halt", 0, 0)


def test_a_failure_that_lands_during_the_read_comes_with_its_own_decision(monkeypatch):
    making.admitted()
    after_the_first_decision(monkeypatch, lambda: evaluated(records(failed=1)))
    results = load("e")
    assert (results.decision.decision, results.trials["passed"].sum()) == ("block", 19)


def test_damage_that_lands_during_the_read_is_a_stale_decision(monkeypatch):
    making.admitted()
    after_the_first_decision(monkeypatch, lambda: (FOLDER / "verified_trials/0.parquet").write_text("x"))
    assert codes(load("e").decision) == ["damaged"]


def test_a_seed_that_the_gate_did_not_count_is_left_out():
    evaluated(records() + records(seed=1))
    (FOLDER / "cells/1.parquet").unlink()
    decide_evaluation(Store(), Store().open("e"))
    results = load("e")
    assert (codes(results.decision), set(results.trials["seed"])) == (["incomplete"], {0})


def damaged():
    making.admitted()
    (FOLDER / "evaluation.json").write_text("{}")


@pytest.mark.parametrize(
    ("make", "code"), [(making.stale, "stale"), (damaged, "damaged"), (lambda: evaluated([]), "no_seeds")]
)
def test_without_a_decision_on_trials_the_frames_are_empty_and_keep_their_columns(make, code):
    making.admitted("sound")
    make()
    results, sound = load("e"), load("sound")
    assert (codes(results.decision), bool(results)) == ([code], False)
    pd.testing.assert_frame_equal(results.trials, sound.trials[:0])
    pd.testing.assert_frame_equal(results.cells, sound.cells[:0])


@pytest.mark.parametrize(
    ("name", "message"),
    [("rc-1", "Did you mean `rc-12`"), ("", "cannot be a name"), (None, "takes an evaluation's name")],
)
def test_what_names_no_evaluation_is_refused(name, message):
    making.admitted("rc-12")
    with pytest.raises(ValueError, match=message):
        load(name)


@pytest.mark.parametrize("release", ["format-1", "format-2"])
def test_a_released_store_loads_and_is_left_as_it_was(release, tmp_path, monkeypatch):
    def contents():
        return {path: path.read_bytes() for path in Path("store").rglob("*") if path.is_file()}

    shutil.copytree(Path(__file__).parents[1] / "store" / release, tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("LITMUS_STORE", str(tmp_path / "store"))
    before = contents()
    for name, then in json.loads(Path("decisions.json").read_text()).items():
        results = load(name)
        assert results.decision.decision == then["decision"]
        assert results.trials["passed"].sum() == sum(cell["passed"] for cell in then["cells"])
        assert results.trials["passed"].count() == sum(cell["scored"] for cell in then["cells"])
    assert contents() == before


def test_the_package_imports_nothing_heavy_and_load_needs_no_dagster():
    making.admitted()
    script = (
        "import sys; sys.modules['dagster'] = None; import litmus_pipeline;"
        "print({'pandas', 'pyarrow', 'numpy'} & set(sys.modules), len(litmus_pipeline.load('e').trials))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set() 20\n"
