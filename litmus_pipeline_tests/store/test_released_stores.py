"""A store that a release wrote opens whole in every later one. The folders beside this file never change."""

import json
import shutil
from dataclasses import MISSING, fields
from pathlib import Path

import pytest

from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.record import Record
from litmus_pipeline.model.schemas import DELIVERED_PAYLOADS, MANIFEST, QUARANTINE, VERIFIED_TRIALS
from litmus_pipeline.store.checksummed import load
from litmus_pipeline.store.evaluation import DERIVED
from litmus_pipeline.store.root import FORMAT, Store
from litmus_pipeline.store.terms import Frozen, Launch
from litmus_pipeline_tests.building import codes, run_stages, write_suite
from litmus_pipeline_tests.live.scripted import canary_probes, chain
from litmus_pipeline_tests.store.make_released_store import RECORDS, make

RELEASED = sorted(folder.name for folder in Path(__file__).parent.glob("format-*"))


@pytest.fixture(params=RELEASED)
def decisions(request, tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).with_name(request.param), tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("LITMUS_STORE", str(tmp_path / "store"))
    return json.loads((tmp_path / "decisions.json").read_text())


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path("store").rglob("*")}


def marked_format():
    return json.loads(Path("store/format.json").read_text())["format"]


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
    assert marked_format() == FORMAT


def test_reading_a_store_or_being_refused_writes_nothing_to_it(decisions, litmus):
    before = contents()
    for name in RECORDS:
        for command in (["status"], ["report"], ["explain"], ["compare", "admitted"]):
            assert litmus(*command, name).code != 4
        assert litmus("replay", name, "p1").code != 4
    with pytest.raises(InputError):
        run_stages(Path("blocked/suite.yaml"), "admitted")
    assert litmus("status").code == 0
    assert contents() == before


def test_a_live_evaluation_that_was_killed_resumes_without_sending_a_finished_trial(decisions):
    folder = Store().open("live").folder
    stored = load(
        folder / "delivered_payloads/0", next((folder.local / "delivered_payloads/0").iterdir()).name
    )
    finished = stored.table(DELIVERED_PAYLOADS, sorted(stored.column_names())).to_pylist()[0]
    line = {name: value for name, value in finished.items() if value is not None} | {
        "seed": 1,
        "passed": False,
    }
    (folder.local / "journal/1").mkdir(parents=True)
    (folder.local / "journal/1/1700000000000000000-0123abcd.jsonl").write_text(json.dumps(line) + "\n")

    with chain() as parts:
        decision = run_stages(
            write_suite(Path("live"), None, canary_probes(2), target=parts.target()), "live"
        )
    assert (codes(decision), len(parts.model.trials)) == (["below_floor"], 1)
    assert [(cell.scored, cell.passed) for cell in decision.cells] == [(2, 2), (2, 1)]


def test_every_field_and_column_that_an_older_store_lacks_has_a_default(decisions):
    evaluation = Store().open("admitted")
    for kind, name in ((Frozen, "evaluation"), (Launch, "launch")):
        assert required(kind) <= evaluation.document(name).keys()
    assert required(Record) <= {"seed", "probe_id", "origin"}
    files = [
        (MANIFEST, evaluation.manifest_file()),
        (DELIVERED_PAYLOADS, next(evaluation.delivered(0).files())),
    ]
    for schema, file in [*files, *((schema, evaluation.table_file(schema, 0)) for schema in DERIVED)]:
        assert all(schema.columns[name].nullable for name in schema.columns.keys() - file.column_names())


def required(kind):
    return {each.name for each in fields(kind) if each.default is MISSING and each.default_factory is MISSING}


def test_the_script_makes_a_store_with_each_kind_of_decision(tmp_path):
    make(tmp_path / "made")
    decisions = json.loads((tmp_path / "made/decisions.json").read_text())
    assert [decisions[name]["decision"] for name in RECORDS] == ["admit", "block", "halt", "admit"]
    files = [path for path in (tmp_path / "made").rglob("*") if path.is_file()]
    assert not [path for path in files if str(tmp_path).encode() in path.read_bytes()]
