"""What `format-N` does not show is in a further committed store, which also opens whole in later releases."""

import json
import re
import shutil
from dataclasses import fields
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import litmus_pipeline
from litmus_pipeline.gating.claims import Baseline, Reference
from litmus_pipeline.model import schemas
from litmus_pipeline.model.calibration import Calibration, MissedRow
from litmus_pipeline.model.calls import Reply, Request, Verdict
from litmus_pipeline.model.table_model import TableModel
from litmus_pipeline.reports.webhook import is_owed_to_webhook
from litmus_pipeline.store import Store
from litmus_pipeline.store.evaluation import DERIVED_TABLES
from litmus_pipeline.store.frozen import Frozen, Launch, Origin
from litmus_pipeline.store.history import seeds_that_failed
from litmus_pipeline.store.pruned import Tombstone
from litmus_pipeline.store.verdicts import read_verdicts
from litmus_pipeline.verification.completeness import Expectation
from litmus_pipeline.witness.log import read_arrivals
from litmus_pipeline_tests.building import run_stages
from litmus_pipeline_tests.public_outputs import key_paths
from litmus_pipeline_tests.store.additions import OUTCOMES
from litmus_pipeline_tests.store.make_released_store import make
from litmus_pipeline_tests.store.test_released_stores import shaped_like

COMMITTED = sorted(Path(__file__).parent.glob("format-*"))
RECORD_TYPES = {
    "evaluations/evaluation.json ": Frozen,
    "evaluations/evaluation.json origins.": Origin,
    "evaluations/evaluation.json expected.override.": Expectation,
    "evaluations/evaluation.json calibrations.": Calibration,
    "evaluations/evaluation.json calibrations.missed.": MissedRow,
    "evaluations/evaluation.json reference.": Reference,
    "evaluations/evaluation.json baseline.": Baseline,
    "evaluations/launch.json ": Launch,
    "pruned/*.json ": Tombstone,
    "verdicts/*.json verdicts.*.": Verdict,
    "witness.jsonl prompt.": Request,
    "witness.jsonl reply.": Reply,
}
"""Where each type is stored: the kind of file, and the path in it."""
_FOLDERS = {schemas.DeliveredPayloads: "delivered_payloads/*", schemas.BaselineTrials: "baseline"}
ADVICE = "Store these in additions.py, and commit a further store with make_released_store.py."


@pytest.fixture(
    params=[folder for folder in COMMITTED if "additions" in folder.name], ids=lambda each: each.name
)
def decisions(request, tmp_path, monkeypatch):
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("LITMUS_STORE", str(tmp_path / "store"))
    return json.loads((tmp_path / "decisions.json").read_text())


@pytest.mark.parametrize("name", OUTCOMES)
def test_an_evaluation_keeps_its_decision_and_opens_whole(decisions, litmus, name):
    then, now = decisions[name], litmus("status", name, "--json")
    assert shaped_like(then, now.json) == shaped_like(then, then)
    assert now.json["decision"] == OUTCOMES[name]
    assert litmus("explain", name).code == now.code
    assert litmus("replay", name, "p0@0").code == 0

    evaluation = Store().open(name)
    schemas.Manifest.validate(evaluation.manifest())
    schemas.DeliveredPayloads.validate(evaluation.evidence(0))
    for schema in DERIVED_TABLES:
        if schema is not schemas.Cells or not evaluation.is_halted():
            schema.validate(evaluation.table(schema, 0))


@pytest.mark.parametrize("name", ["claims", "again", "regraded"])
def test_an_evaluation_that_rests_on_others_resumes_to_the_same_decision(decisions, name):
    then, launch = decisions[name], Store().open(name).launch()
    now = run_stages(Path(launch.suite), name, origin=launch.origin, rejudge=launch.rejudge)
    del then["provenance"]["inputs_sha256"]  # the tables have been written again
    assert shaped_like(then, now.to_dict()) == shaped_like(then, then)


def test_an_admit_still_fits_its_suite_and_artifact_in_the_store_and_as_an_attestation(decisions, litmus):
    checks = ["--suite", "desk/suite.yaml", "--artifact", "desk/weights.bin", "--require", "judge_accuracy"]
    commands = (["status", "desk"], ["verify", "attestation.json", "--key", "key.pub"])
    assert [litmus(*command, *checks).code for command in commands] == [0, 0]
    Path("desk/marks.py").write_text('MARK = "another"')
    assert [litmus(*command, *checks).code for command in commands] == [1, 1]


def test_what_was_pruned_keeps_its_name_its_failed_seeds_and_its_place_in_the_history(decisions, litmus):
    refused = litmus("status", "old")
    assert (refused.code, "when its decision was `block`" in refused.err) == (2, True)
    assert seeds_that_failed(Store(), "nightly") == [0]
    assert "old (blocked), older (blocked)" in run_stages(Path("old/suite.yaml"), "new").notes[-1]


def test_a_webhook_is_not_told_twice_and_stored_verdicts_are_found(decisions):
    store = Store()
    assert not is_owed_to_webhook(store, store.open("first"))
    stored = [read_verdicts(store, file.stem) for file in Path("store/verdicts").iterdir()]
    assert [{verdict.passed for verdict in each.values()} for each in stored] == [{True, False}] * 2


def test_the_witness_s_log_has_the_calls_of_the_stored_trials(decisions):
    arrivals = {arrival.receipt: arrival for arrival in read_arrivals(Path("witness.jsonl"))}
    records = {row["probe_id"]: row for row in Store().open("chat").evidence(0).to_pylist()}
    [call, *_] = json.loads(records["p2"]["transcript"])["calls"]
    logged = arrivals[call["request"]]
    assert [choice.text for choice in logged.choices] == ["CANARY-p2.", "No."]
    assert (logged.reply.reasoning, logged.request.model) == ("It asked.", "candidate")


def kind_of(path):
    """Return a file's path without the names, digests and numbers that differ between stores."""
    kind = re.sub(r"^(evaluations|ledgers|notified|history)/[^/]+", r"\1", path.as_posix())
    kind = re.sub(r"^(pruned|history)/[^.]+", r"\1/*", kind)
    return re.sub(r"[0-9a-f]{64}|\d+(-[0-9a-f]{8})?", "*", kind)


def contents(folder):
    """Return each kind of file in a committed folder, and `KIND FIELD` for each field that it holds.

    A column counts only if it has a value, since a table has all of its columns whatever was run.
    """
    found = set()
    files = {
        path: path.relative_to(folder / "store") for path in (folder / "store").rglob("*") if path.is_file()
    }
    for path, place in (files | {path: Path(path.name) for path in folder.glob("witness.jsonl")}).items():
        names = []
        if path.suffix == ".parquet":
            table = pq.ParquetFile(path).read()
            names = [name for name in table.column_names if table[name].null_count < len(table)]
        elif path.suffix in (".json", ".jsonl"):
            texts = [path.read_bytes()] if path.suffix == ".json" else path.read_bytes().splitlines()
            names = [re.sub("[0-9a-f]{64}", "*", key) for key in key_paths(list(map(json.loads, texts)))]
        found |= {kind_of(place), *(f"{kind_of(place)} {name}" for name in names)}
    return found


@pytest.fixture(scope="module")
def committed():
    return set().union(*map(contents, COMMITTED))


def test_every_column_and_field_that_can_be_stored_is_in_a_committed_store(committed):
    stored = {f"{place}{each.name}" for place, kind in RECORD_TYPES.items() for each in fields(kind)}
    stored.remove("witness.jsonl reply.native")  # it is never logged
    for name, table in vars(schemas).items():
        if name[0] != "_" and isinstance(table, type) and TableModel in table.__mro__[1:]:
            place = _FOLDERS.get(table, table.name)
            stored |= {f"evaluations/{place}/*.parquet {column}" for column in table.columns}
    assert "evaluations/cells/*.parquet passed" in stored
    assert stored - committed == set(), ADVICE


def test_every_folder_and_document_that_the_code_names_is_in_a_committed_store(committed):
    source = "".join(path.read_text() for path in Path(litmus_pipeline.__file__).parent.rglob("*.py"))
    places = (
        r"(?:store|self|evaluation)[._]+folder / ",
        r"store_folder / ",
        r"write_document\(f?",
        "_DOCUMENT = ",
    )
    named = set(re.findall(rf'(?:{"|".join(places)})"([a-z_]+)', source))
    assert {"worlds", "halts", "candidate", "oldest"} <= named
    assert (
        named - {word for kind in committed if " " not in kind for word in re.findall(r"\w+", kind)} == set()
    ), ADVICE


@pytest.mark.parametrize("folder", COMMITTED, ids=lambda each: each.name)
def test_a_committed_store_holds_no_absolute_path_or_private_key(folder):
    private = re.compile(rb"""["' ]/(tmp|home|root|work|Users|var)/|PRIVATE KEY""")
    assert [path for path in folder.rglob("*") if path.is_file() and private.search(path.read_bytes())] == []


@pytest.mark.system
def test_the_script_stores_nothing_today_that_no_committed_store_has(tmp_path, committed):
    make(tmp_path / "made", with_additions=True)
    assert contents(tmp_path / "made") - committed == set(), ADVICE
