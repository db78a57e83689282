"""Cells that were stored in format 1 lack the columns on proofs, classes and tools."""

import json
import shutil
from dataclasses import replace

import pytest

from litmus_pipeline.gating.cells import cell_facts
from litmus_pipeline.gating.gate import decide
from litmus_pipeline.model.schemas import Cells
from litmus_pipeline.model.vocabulary import CLAIMS
from litmus_pipeline.stages.cells import count_seed, is_finished
from litmus_pipeline.store import Store
from litmus_pipeline_tests.building import codes
from litmus_pipeline_tests.support import PROJECT


@pytest.fixture(autouse=True)
def decisions(tmp_path, monkeypatch):
    shutil.copytree(PROJECT / "litmus_pipeline_tests/store/format-1", tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("LITMUS_STORE", str(tmp_path / "store"))
    return json.loads((tmp_path / "decisions.json").read_text())


@pytest.mark.parametrize("name", ["admitted", "blocked", "halted", "live"])
def test_the_decision_stands_and_lists_what_was_never_checked(decisions, litmus, name):
    then, now = decisions[name], litmus("status", name, "--json").json
    assert now["decision"] == then["decision"]
    assert now["provenance"]["inputs_sha256"] == then["provenance"]["inputs_sha256"]
    assert now["not_shown"] == ["candidate", "finished", "judged", "armed", *CLAIMS]
    assert now["usage"] == {"input_tokens": None, "output_tokens": None}


def test_an_older_cell_may_have_tested_any_class():
    stored = Store().open("admitted")
    rules = stored.frozen.rules
    expected = {name: replace(each, classes=["a", "b"]) for name, each in stored.frozen.expectations.items()}
    older = cell_facts(stored.table(Cells, 0), rules)
    newer = [replace(cell, count=replace(cell.count, seed=1), classes=["a"]) for cell in older]
    assert codes(decide(rules, expected, [0, 1], older + newer)) == []
    assert codes(decide(rules, expected, [1], newer)) == ["untested_class"]


def test_a_seed_is_finished_only_once_its_cells_are_counted_again():
    stored = Store().open("admitted")
    assert not is_finished(stored, 0)
    count_seed(stored, 0)
    assert is_finished(stored, 0)
