"""A store that a release wrote opens whole in every later one. The folders beside this file never change."""

import json
import shutil
from pathlib import Path

import pytest

from litmus_pipeline.model.schemas import DELIVERED_PAYLOADS, MANIFEST, QUARANTINE, VERIFIED_TRIALS
from litmus_pipeline.store.root import FORMAT, Store
from litmus_pipeline_tests.building import run_stages

RECORDS = {"admitted": 20, "blocked": 4, "halted": 3, "live": 2}


@pytest.fixture(params=range(1, FORMAT + 1))
def decisions(request, tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).with_name(f"format-{request.param}"), tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("LITMUS_STORE", str(tmp_path / "store"))
    return json.loads((tmp_path / "decisions.json").read_text())


def shaped_like(then, now):
    """`now`, without the keys that have been added since, and without prose."""
    if isinstance(then, dict):
        return {key: shaped_like(then[key], now[key]) for key in then.keys() - {"message", "notes"}}
    if isinstance(then, list):
        return [shaped_like(*pair) for pair in zip(then, now, strict=True)]
    return now


@pytest.mark.parametrize("name", RECORDS)
def test_an_evaluation_keeps_its_decision_and_its_tables(decisions, litmus, name):
    then = decisions[name]
    assert shaped_like(then, litmus("status", name, "--json").json) == shaped_like(then, then)
    assert litmus("report", name).code == litmus("explain", name).code == litmus("status", name).code

    evaluation = Store().open(name)
    MANIFEST.validate(evaluation.manifest())
    assert len(DELIVERED_PAYLOADS.validate(evaluation.evidence(0))) == RECORDS[name]
    for schema in (VERIFIED_TRIALS, QUARANTINE):
        schema.validate(evaluation.table(schema, 0))


@pytest.mark.parametrize("name", RECORDS)
def test_an_evaluation_resumes_under_its_suite(decisions, name):
    then = decisions[name]
    now = run_stages(Path(name, "suite.yaml"), name, candidate=then["provenance"]["candidate"])
    del then["provenance"]["inputs_sha256"]  # the tables have been written again
    assert shaped_like(then, now.to_dict()) == shaped_like(then, then)
    assert len(Store().open(name).evidence(0)) == RECORDS[name]
