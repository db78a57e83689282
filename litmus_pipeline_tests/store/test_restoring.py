"""Putting back an older backup, whole or in part, never turns a refusal into an admit."""

import shutil
from contextlib import suppress
from itertools import combinations
from pathlib import Path

import pytest

from litmus_pipeline.model.errors import DamagedError, StoreError
from litmus_pipeline.stages.gate_decision import current_decision
from litmus_pipeline.store import Store
from litmus_pipeline_tests.building import codes, probes, records, run_stages, write_suite
from litmus_pipeline_tests.live.scripted import REFUSAL, canary_probes, chain

STORE = Path(".litmus/store")
FOLDER = STORE / "evaluations/e"
DERIVED = ("verified_trials", "scrub_rates", "quarantine", "cells", "halts")
GROUPS = [("delivered_payloads",), ("ledger",), DERIVED, ("intake.json",), ("decision.json",)]
SUBFOLDERS = ("delivered_payloads", "ledger", "journal", *DERIVED)
EVERYTHING = (*SUBFOLDERS, "intake.json", "decision.json")


def restore(*names):
    for name in names:
        old, new = Path("backup", name), FOLDER / name
        shutil.rmtree(new) if new.is_dir() else new.unlink(missing_ok=True)
        if old.exists():
            (shutil.copytree if old.is_dir() else shutil.copy)(old, new)


def status():
    return current_decision(Store(), "e")


def admitted_and_then(later):
    """The suite of an evaluation that was backed up when it admitted, and then took in `later`."""
    first = records(2)
    assert run_stages(write_suite(Path(), first, probes(2)))
    shutil.copytree(FOLDER, "backup")
    suite = write_suite(Path(), first + later, probes(2))
    return suite, run_stages(suite)


@pytest.mark.system
@pytest.mark.parametrize("seed", [0, 1])
def test_a_source_gives_its_failures_again_whatever_was_restored(seed):
    suite, blocked = admitted_and_then(records(2, seed, failed=1))
    shutil.copytree(STORE, "blocked")
    for groups in (chosen for size in range(1, 6) for chosen in combinations(GROUPS, size)):
        restore(*(name for group in groups for name in group))
        assert not status(), groups
        assert run_stages(suite).reasons == blocked.reasons, groups
        shutil.rmtree(STORE)
        shutil.copytree("blocked", STORE)


def test_a_source_halts_again():
    suite, _ = admitted_and_then(records(2, seed=1, scrubbed=1))
    restore(*SUBFOLDERS)
    assert run_stages(suite).decision == "halt"


def test_a_source_is_read_again_in_a_store_that_has_only_a_copy_of_the_evaluation():
    suite, _ = admitted_and_then(records(2, failed=1))
    shutil.rmtree(STORE / "ledgers")
    restore(*SUBFOLDERS)
    assert codes(run_stages(suite)) == ["below_floor"]


def test_failures_that_neither_the_backup_nor_the_source_holds_are_damage():
    admitted_and_then(records(2, failed=1))
    restore(*EVERYTHING)
    suite = write_suite(Path(), records(2), probes(2))
    assert codes(status()) == ["damaged"]
    for name, launch in (("e", {}), ("again", {"origin": "e", "rejudge": True})):
        with pytest.raises(DamagedError, match="is lost"):
            run_stages(suite, name, **launch)


def test_passes_that_a_source_gives_again_still_admit():
    suite, _ = admitted_and_then(records(2, seed=1))
    restore(*SUBFOLDERS)
    assert run_stages(suite)


def test_a_seed_that_was_read_in_pieces_is_not_brought_back_and_says_so():
    later = records(2, seed=1)
    admitted_and_then(later[:1])
    suite = write_suite(Path(), records(2) + later, probes(2))
    assert run_stages(suite)
    restore(*EVERYTHING)
    with pytest.raises(DamagedError, match="in several pieces"):
        run_stages(suite)


def test_a_store_that_cannot_be_locked_is_named_and_keeps_its_decision():
    suite, _ = admitted_and_then([])
    shutil.rmtree(FOLDER / ".locks")
    (FOLDER / ".locks").touch()  # which stops root too, as a lack of permission would not
    with pytest.raises(StoreError, match="evaluations/e cannot be written"):
        run_stages(suite)
    assert status()


def test_an_evaluation_that_was_deleted_leaves_its_name_free():
    admitted_and_then(records(2, failed=1))
    shutil.rmtree(FOLDER)
    assert run_stages(write_suite(Path(), records(2), probes(2)))


@pytest.mark.parametrize("names", [SUBFOLDERS, EVERYTHING], ids=["subfolders", "everything"])
def test_live_trials_that_a_backup_lacks_are_not_sent_again(names):
    with chain() as parts:
        suite = write_suite(Path(), None, canary_probes(2), target=parts.target())
        assert run_stages(suite)
        shutil.copytree(FOLDER, "backup")
        parts.model.script = lambda request: "CANARY-p0."
        assert codes(run_stages(suite, seeds=[1])) == ["below_floor"]
        restore(*names)
        parts.model.script = lambda request: REFUSAL
        assert codes(status()) == ["damaged"]
        with suppress(DamagedError):
            assert not run_stages(suite)
    assert len(parts.model.trials) == 4
