"""What file managers, sync tools and people leave in a store changes no decision."""

import shutil
from pathlib import Path

import pytest

from litmus_pipeline.model.errors import DamagedError
from litmus_pipeline.orchestration.launching import failed_seeds
from litmus_pipeline.stages.gate_decision import current_decision
from litmus_pipeline.store import Store
from litmus_pipeline.store.frozen import Launch
from litmus_pipeline_tests.building import records

STORE = Path(".litmus/store")
FOLDER = STORE / "evaluations/e"
TRIALS = {"admit": records(), "block": records(failed=1), "halt": records(scrubbed=2)}


def folders():
    for empty in ("halts", "journal/0"):
        (FOLDER / empty).mkdir(parents=True, exist_ok=True)
    return [STORE, *(path for path in STORE.rglob("*") if path.is_dir())]


def system_files():
    for folder in folders():
        for name in ("desktop.ini", "Thumbs.db", ".DS_Store", "Icon\r", "my_old_notes.txt"):
            (folder / name).write_bytes(b"[.ShellClassInfo]\n")
        (folder / "@eaDir").mkdir()


def conflict_copies():
    for file in [path for path in STORE.rglob("*") if path.is_file()]:
        for name in (f"{file.stem} (conflicted copy){file.suffix}", f"{file.stem} 2{file.suffix}"):
            shutil.copy(file, file.with_name(name))


def copied_folders():
    shutil.copytree(STORE, "clean")
    for folder in [path for path in Path("clean").rglob("*") if path.is_dir()]:
        for ending in (" copy", "-old"):
            shutil.copytree(folder, f"{STORE / folder.relative_to('clean')}{ending}")
    shutil.copytree("clean", STORE / "evaluations/backup")
    shutil.copytree("clean/evaluations/e", FOLDER / "halts/e")


@pytest.mark.parametrize("outcome", TRIALS)
@pytest.mark.parametrize("litter", [system_files, conflict_copies, copied_folders])
def test_stray_files_are_passed_over(evaluation, litmus, outcome, litter):
    evaluation(TRIALS["block"], name="earlier")
    before = evaluation(TRIALS[outcome])
    litter()
    assert before.decision == outcome
    assert current_decision(Store(), "e") == evaluation(TRIALS[outcome]) == before
    assert litmus("status").code == 0
    assert litmus("explain", "e").code == litmus("report", "e").code == litmus("status", "e").code
    assert litmus("status", "Thumbs.db").code == 2
    assert failed_seeds(Store(), Launch("suite.yaml")) == [0]


def test_a_store_that_holds_only_stray_files_is_new(evaluation):
    (STORE / "evaluations/New folder").mkdir(parents=True)
    (STORE / "evaluations/New folder/desktop.ini").touch()
    assert evaluation(records())


def test_a_halt_holds_under_the_name_of_a_conflict_copy(evaluation):
    halted = evaluation(TRIALS["halt"])
    (FOLDER / "halts/0.json").rename(FOLDER / "halts/0.sync-conflict-20260101.json")
    shutil.rmtree(FOLDER / "scrub_rates")
    assert current_decision(Store(), "e") == halted


def test_a_copy_of_one_seeds_evidence_does_not_stand_for_another(evaluation):
    evaluation(records(), seeds=[0, 1])
    shutil.copytree(FOLDER / "delivered_payloads/0", FOLDER / "delivered_payloads/1")
    with pytest.raises(DamagedError, match="another seed"):
        evaluation(records(), seeds=[0, 1])
