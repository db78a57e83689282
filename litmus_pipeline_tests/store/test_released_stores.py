"""A store that a release wrote opens whole in every later one. The folders beside this file never change."""

import json
import re
import shutil
from dataclasses import MISSING, fields, replace
from pathlib import Path

import pytest

from litmus_pipeline.files.finding import fingerprint
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.schemas import DeliveredPayloads, Manifest, Quarantine, Record, VerifiedTrials
from litmus_pipeline.model.vocabulary import CLAIMS
from litmus_pipeline.stages.gate_decision import current_decision
from litmus_pipeline.store import Store
from litmus_pipeline.store.checksummed import FORMAT
from litmus_pipeline.store.evaluation import DERIVED_TABLES
from litmus_pipeline.store.frozen import Frozen, Launch
from litmus_pipeline.viewer.catalog import Catalog
from litmus_pipeline_tests.building import codes, run_stages
from litmus_pipeline_tests.live.scripted import chain
from litmus_pipeline_tests.store.make_released_store import (
    RECORDS,
    TOOLS,
    addresses,
    live_suite,
    make,
    write_log,
)
from litmus_pipeline_tests.viewer.browsing import running_viewer

RELEASED = sorted(folder.name for folder in Path(__file__).parent.glob("format-[0-9]"))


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
        if "not_shown" in then:  # claims have been added to it
            now = now | {
                "not_shown": [
                    name for name in now["not_shown"] if name not in CLAIMS or name in then["not_shown"]
                ]
            }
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
    Manifest.validate(evaluation.manifest())
    assert len(DeliveredPayloads.validate(evaluation.evidence(0))) == RECORDS[name]
    for schema in (VerifiedTrials, Quarantine):
        schema.validate(evaluation.table(schema, 0))


@pytest.mark.parametrize("name", RECORDS)
def test_an_evaluation_resumes_under_its_suite(decisions, name):
    then = decisions[name]
    now = run_stages(Path(name, "suite.yaml"), name, candidate=then["provenance"]["candidate"])
    del then["provenance"]["inputs_sha256"]  # the tables have been written again
    assert shaped_like(then, now.to_dict()) == shaped_like(then, then)
    assert len(Store().open(name).evidence(0)) == RECORDS[name]
    assert marked_format() == FORMAT


@pytest.mark.parametrize("name", RECORDS)
def test_a_rejudge_under_the_same_suite_changes_nothing(decisions, name):
    then = current_decision(Store(), name)
    now = run_stages(Path(name, "suite.yaml"), "again", origin=name, rejudge=True)
    assert (now.decision, now.cells, now.not_shown) == (then.decision, then.cells, then.not_shown)
    assert now.provenance.date == then.provenance.date
    assert f"Its own decision: {then.decision}" in " ".join(now.notes)


def test_reading_a_store_or_being_refused_writes_nothing_to_it(decisions, litmus):
    before = contents()
    for name in decisions:
        for command in (["status"], ["report"], ["explain"], ["compare", "admitted"]):
            assert litmus(*command, name).code != 4
        assert litmus("replay", name, "p1").code != 4
    with pytest.raises(InputError):
        run_stages(Path("blocked/suite.yaml"), "admitted")
    assert litmus("status").code == 0
    assert contents() == before


def test_the_viewer_marks_a_rejudge_and_lists_it_beside_its_origin(decisions):
    with running_viewer() as viewer:
        text = viewer("/suites/suite").text
    listed = re.findall(r"(?:ADMIT|BLOCK|HALT|STALE) (\w+)", text)
    assert text.count("It judges blocked again.") == 1
    assert listed[listed.index("rejudged") + 1] == "blocked"


def test_a_killed_evaluation_resumes_without_sending_a_finished_trial(decisions, litmus):
    assert litmus("status", "killed", "--json").json["decision"] == decisions["killed"]["decision"] == "stale"
    with chain() as parts:
        decision = run_stages(live_suite("killed", **addresses(parts)), "killed")
    assert (codes(decision), len(parts.model.trials)) == (["below_floor"], 2)
    assert [(cell.scored, cell.passed) for cell in decision.cells] == [(3, 2)]
    assert len(Store().open("killed").evidence(0)) == 3


@pytest.mark.parametrize("name", ["live", "agent"])
def test_a_live_evaluation_takes_a_new_seed_and_sends_no_other(decisions, monkeypatch, name):
    with chain() as parts:
        monkeypatch.setenv("GATEWAY_URL", parts.gateway.url)
        decision = run_stages(live_suite(name, **addresses(parts)), name, seeds=[1])
    assert (decision.decision, len(decision.cells), len(parts.model.trials)) == ("admit", 2, 2)


@pytest.mark.parametrize("decisions", ["format-1"], indirect=True)
class TestFormat1:
    @pytest.mark.parametrize("name", RECORDS)
    def test_what_was_never_checked_is_not_shown(self, decisions, name):
        stored = current_decision(Store(), name)
        resumed = run_stages(Path(name, "suite.yaml"), name, candidate=stored.provenance.candidate)
        assert stored.not_shown == resumed.not_shown == ["candidate", "finished", "judged", "armed", *CLAIMS]

    def test_a_rejudge_has_the_night_of_its_origin_and_not_that_of_its_judging(self, decisions):
        origin = Store().open("blocked")
        origin.write_launch(replace(origin.launch(), date="2020-01-01"))
        oldest = [(each.name, each.night) for each in Catalog().listings()[-2:]]
        assert oldest == [("rejudged", "2020-01-01"), ("blocked", "2020-01-01")]

    def test_a_source_that_has_not_changed_is_not_read_by_newer_rules(self, decisions):
        source = Path("admitted/records.jsonl").absolute()
        source.write_text("Today's reader refuses this.")
        Store().open("admitted").write_document("intake", {"fingerprint": fingerprint([source])})
        assert run_stages(Path("admitted/suite.yaml"), "admitted", candidate="4be64c3")

    def test_a_source_that_has_not_changed_gives_again_what_a_backup_lacks(self, decisions):
        evaluation, source = Store().open("blocked"), Path("blocked/records.jsonl").absolute()
        evaluation.write_document("intake", {"fingerprint": fingerprint([source])})
        for name in ("delivered_payloads", "ledger", *(schema.name for schema in DERIVED_TABLES)):
            evaluation.folder.remove(name)
        assert "below_floor" in codes(run_stages(Path("blocked/suite.yaml"), "blocked"))

    @pytest.mark.parametrize("tool", TOOLS)
    def test_a_log_adds_the_failure_that_it_has_gained(self, decisions, tool):
        shutil.rmtree(tool)
        write_log(tool, failed={"p1", "p2"})
        [cell] = run_stages(Path(tool, "suite.yaml"), tool).cells
        assert (cell.passed, len(Store().open(tool).evidence(0))) == (1, 4)


def test_every_field_and_column_that_an_older_store_lacks_has_a_default(decisions):
    evaluation = Store().open("admitted")
    for kind, name in ((Frozen, "evaluation"), (Launch, "launch")):
        assert required(kind) <= evaluation.document(name).keys()
    assert required(Record) <= {"seed", "probe_id", "origin"}
    files = [
        (Manifest, evaluation.manifest_file()),
        (DeliveredPayloads, next(evaluation.delivered(0).files())),
    ]
    for schema, file in [*files, *((schema, evaluation.table_file(schema, 0)) for schema in DERIVED_TABLES)]:
        assert all(schema.columns[name].nullable for name in schema.columns.keys() - file.column_names())


def required(kind):
    return {each.name for each in fields(kind) if each.default is MISSING and each.default_factory is MISSING}


def test_the_script_makes_a_store_with_each_kind_of_decision(tmp_path):
    make(tmp_path / "made")
    decisions = json.loads((tmp_path / "made/decisions.json").read_text())
    assert {each["decision"] for each in decisions.values()} == {"admit", "block", "halt", "stale"}
    files = [path for path in (tmp_path / "made").rglob("*") if path.is_file()]
    assert not [path for path in files if str(tmp_path).encode() in path.read_bytes()]
