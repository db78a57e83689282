"""Whatever happens to a stored file, `status` does not repeat an admit that it cannot check."""

import json
import shutil

import pandas as pd
import pyarrow.parquet as pq
import pytest

from litmus_pipeline.model.errors import DamagedError, StoreError
from litmus_pipeline.stages.gate_decision import current_decision, decide_evaluation
from litmus_pipeline.store import Store
from litmus_pipeline.store.checksummed import FORMAT
from litmus_pipeline_tests.building import codes, records


@pytest.fixture
def folder(tmp_path):
    return tmp_path / ".litmus/store/evaluations/e"


def status():
    return current_decision(Store(), "e")


def test_damage_to_any_file_that_the_decision_rests_on_shows(evaluation, folder):
    assert evaluation(records(scrubbed=1) + records(seed=1))
    files = [path for path in folder.rglob("*.*") if path.is_file() and path.name != "launch.json"]
    assert len(files) == 14
    for path in files:
        whole = path.read_bytes()
        middle = len(whole) // 2
        for broken in (
            b"",
            whole[:middle],
            whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :],
        ):
            path.write_bytes(broken)
            assert codes(status()) == ["damaged"], path
        path.unlink()
        assert status().decision == (
            "admit" if path.parent.name in ("quarantine",) or path.stem == "intake" else "stale"
        ), path
        path.write_bytes(whole)
    assert status()


def test_editing_the_decision_or_the_cells_does_not_admit(evaluation, folder):
    evaluation(records(failed=1))
    decision = json.loads((folder / "decision.json").read_text())
    (folder / "decision.json").write_text(json.dumps(decision | {"decision": "admit", "reasons": []}))
    assert codes(status()) == ["damaged"]

    cells = pq.read_table(folder / "cells/0.parquet")
    at = cells.column_names.index("passed")
    pq.write_table(cells.set_column(at, "passed", cells["scored"]), folder / "cells/0.parquet")
    with pytest.raises(DamagedError):
        decide_evaluation(Store(), Store().open("e"))


def test_another_seeds_tables_do_not_stand_in(evaluation, folder):
    evaluation(records() + records(seed=1, failed=1))
    for table in ("cells", "verified_trials", "scrub_rates"):
        shutil.copy(folder / table / "0.parquet", folder / table / "1.parquet")
    assert codes(decide_evaluation(Store(), Store().open("e"))) == ["incomplete"]


def test_losing_a_failing_seed_is_damage(evaluation, folder):
    evaluation(records() + records(seed=1, failed=1))
    shutil.rmtree(folder / "delivered_payloads/1")
    with pytest.raises(DamagedError, match="is lost"):
        evaluation(records())


def test_a_seed_that_is_lost_without_a_trace_stays_in_the_gate_set(evaluation, folder):
    evaluation(records() + records(seed=1, failed=1))
    for path in [*folder.glob("*/1"), *folder.glob("*/1.parquet")]:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert codes(evaluation(records())) == ["missing_seed"]


def test_a_halt_is_explained_and_reported_though_its_evidence_is_damaged(evaluation, folder, litmus):
    evaluation(records(delivery="blocked"))
    next(folder.glob("delivered_payloads/0/*")).write_bytes(b"")
    explained = litmus("explain", "e")
    assert (explained.code, litmus("report", "e").code) == (3, 3)
    assert "backup" in explained.out


def test_a_file_beside_the_evaluations_is_not_one(evaluation, folder, litmus):
    evaluation(records())
    folder.with_name("e.zip").touch()
    assert [each["evaluation"] for each in litmus("status", "--json").json] == ["e"]


@pytest.mark.parametrize("harm", [lambda path: path.write_text("{"), lambda path: path.unlink()])
def test_a_halt_outlives_its_own_record(evaluation, folder, harm):
    evaluation(records(scrubbed=2))
    harm(folder / "halts/0.json")
    assert status().decision == evaluation(records()).decision == "halt"


def test_running_again_repairs_a_derived_table(evaluation, folder):
    first = evaluation(records())
    (folder / "verified_trials/0.parquet").write_bytes(b"")
    assert evaluation(records()) == status() == first


def test_a_copy_under_another_name_is_not_that_evaluation(evaluation, folder):
    evaluation(records())
    shutil.copytree(folder, folder.with_name("other"))
    assert codes(current_decision(Store(), "other")) == ["damaged"]


def test_a_store_of_a_later_format_is_refused(evaluation, folder):
    evaluation(records())
    (folder.parent.parent / "format.json").write_text(json.dumps({"format": FORMAT + 1}))
    with pytest.raises(StoreError, match="Upgrade"):
        Store()


def test_tables_open_with_pandas_alone(evaluation, folder):
    evaluation(records(scrubbed=1) + records(seed=1))
    trials = pd.read_parquet(folder / "verified_trials")
    assert trials["status"].value_counts().to_dict() == {"verified": 39, "quarantined": 1}
