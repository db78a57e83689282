"""A source that is stored in many files, and read back a few rows at a time, loses and mixes up nothing."""

import random
import subprocess
import sys

import numpy as np
import pytest

from litmus_pipeline.files.tables import structured
from litmus_pipeline.model.errors import StoreError
from litmus_pipeline.model.schemas import Record, records_table
from litmus_pipeline.store import Store, checksummed, evaluation, intake
from litmus_pipeline_tests.building import records, run_stages, write_suite


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(structured, "BATCH_BYTES", 1000)
    monkeypatch.setattr(intake, "_BUFFER_BYTES", 3000)
    monkeypatch.setattr(checksummed, "_BATCH_BYTES", 500)


def shuffled_trials():
    trials = records() + records(seed=1) + records(seed=2)
    random.Random(0).shuffle(trials)
    return trials


@pytest.mark.parametrize("place", [0, 30, -1])
def test_one_failure_blocks_wherever_it_stands_in_the_source(tmp_path, place):
    trials = shuffled_trials()
    trials[place]["passed"] = False
    decision = run_stages(write_suite(tmp_path, trials))
    assert decision.decision == "block"
    assert [(cell.seed, cell.scored, cell.passed) for cell in decision.cells] == [
        (seed, 20, 19 if seed == trials[place]["seed"] else 20) for seed in range(3)
    ]
    assert len(Store().open("e").delivered(0).parts) > 2


def test_any_rows_of_a_seed_are_those_of_its_whole_table(tmp_path):
    run_stages(write_suite(tmp_path, shuffled_trials()))
    evidence = Store().open("e").delivered(0)
    whole = evidence.table().to_pylist()
    draw = random.Random(0)
    for positions in [
        [],
        *([row] for row in range(20)),
        *(sorted(draw.sample(range(20), 5)) for _ in range(9)),
    ]:
        assert evidence.rows(np.array(positions, int)).to_pylist() == [whole[row] for row in positions]


@pytest.mark.parametrize("ids", [[], ["p0"], ["p19", "p7", "p7", "absent"]])
@pytest.mark.parametrize("is_cached", [True, False])
def test_a_part_of_the_manifest_has_those_probes_whole(tmp_path, monkeypatch, ids, is_cached):
    run_stages(write_suite(tmp_path, records()))
    opened = Store().open("e")
    whole = opened.manifest().to_pylist()
    if not is_cached:
        monkeypatch.setattr(evaluation, "_manifest_cache", {})
    assert opened.manifest_part(ids).to_pylist() == [probe for probe in whole if probe["probe_id"] in ids]


def test_a_staged_file_leaves_the_scratch_folder_as_it_is_taken(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    staging = intake.Staging(scratch)
    batch = records_table(Record(seed=0, probe_id=f"p{number}", origin="log") for number in range(100))
    staging.fill([batch, batch, batch[:50]])  # the first two make the same file
    assert [file.row_count() for file in staging.take_files(0)] == [100, 50]
    assert list(scratch.iterdir()) == []


def test_a_scratch_folder_that_cannot_be_written_is_named(tmp_path):
    staging = intake.Staging(tmp_path / "gone")
    with pytest.raises(StoreError, match="Set TMPDIR") as raised:
        staging.fill([records_table([Record(seed=0, probe_id="p0", origin="log")])])
    assert f"kept in {tmp_path} while" in str(raised.value)


READ_A_LARGE_FILE = """
import numpy as np, psutil
from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.schemas import DeliveredPayloads, Record, records_table
from litmus_pipeline.store.checksummed import encode_slices
table = records_table(Record(seed=0, probe_id=sha256(str(n)), origin="log") for n in range(20_000))
[file] = encode_slices(DeliveredPayloads, table, [len(table)])
assert len(file.content) > 2**20
before = {thread.id for thread in psutil.Process().threads()}
assert len(file.table(DeliveredPayloads)) == 20_000
assert len(file.rows(DeliveredPayloads, np.array([19_999]))) == 1
assert {thread.id for thread in psutil.Process().threads()} <= before
"""


def test_reading_a_stored_file_leaves_no_thread_that_could_abort_the_exit():
    subprocess.run([sys.executable, "-c", READ_A_LARGE_FILE], check=True)
