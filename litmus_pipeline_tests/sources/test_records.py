import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from litmus_pipeline.manifest.reading import manifest_sha256, read_manifest
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.source import Source, TableFile
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.sources.records import RecordReader
from litmus_pipeline_tests.building import (
    probe,
    probes,
    record,
    records,
    run_stages,
    write_lines,
    write_suite,
)
from litmus_pipeline_tests.manifest.saving import AS_SAVED, FORMATS, as_jsonl, save


def manifest_of(folder, rows):
    return read_manifest(write_lines(folder / "probes.jsonl", rows), TableFile(path="")).table


def read(path, manifest_rows=None, **keys):
    suite = Suite(
        name="s",
        manifest="probes.jsonl",
        source=Source(path=path.name, **keys),
        categories={"a": {"floor": 1}},
    )
    reader = RecordReader([path], suite, manifest_of(path.parent, manifest_rows or probes(3)))
    return [row for batch in reader.batches() for row in batch.drop_columns(["origin", "line"]).to_pylist()]


@pytest.mark.parametrize("name", FORMATS | AS_SAVED)
def test_records_as_people_save_them_read_like_clean_ones(tmp_path, name):
    rows = [
        record("p0", 3, depth=4, applied_transforms=[], error=None),
        record(
            "p1", 3, depth=None, applied_transforms=["pii", "strip"], error=None, delivered_payload=" a\r\n"
        ),
        record("p2", 3, depth=1, applied_transforms=[], error="timeout", passed=None, delivered_payload=None),
    ]
    found = read(save(tmp_path, name, rows))
    assert found == read(write_lines(tmp_path / "clean.jsonl", rows))
    assert [(row["passed"], row["depth"], row["applied_transforms"]) for row in found] == [
        (True, 4, None),
        (True, None, ["pii", "strip"]),
        (None, 1, None),
    ]
    assert found[1]["delivered_sha256"] == sha256(" a\r\n")


@pytest.mark.parametrize("name", FORMATS)
@given(payload=st.text().filter(str.strip), other=st.text(min_size=1))
def test_any_delivered_text_round_trips_with_its_hash(tmp_path, name, payload, other):
    path = save(tmp_path, name, [record("p", delivered_payload=text) for text in (payload, other)])
    found = read(path, [probe("p", payload=payload)])
    assert [row["delivered_sha256"] for row in found] == [sha256(payload), sha256(other)]


@pytest.mark.parametrize("name", ["rows.csv", "rows.jsonl"])
def test_verdicts_and_seeds_are_read_as_spreadsheets_spell_them(tmp_path, name):
    spellings = ["TRUE", "Pass", 1, " yes", "FALSE", "fail", 0, ""]
    found = read(save(tmp_path, name, [record("p0", 3.0, passed=spelling) for spelling in spellings]))
    assert [row["passed"] for row in found] == [True] * 4 + [False] * 3 + [None]
    assert {row["seed"] for row in found} == {3}


def test_an_empty_csv_cell_is_no_evidence_and_an_empty_string_is_a_mutation(tmp_path):
    rows = [record("p0", delivered_payload="")]
    assert read(save(tmp_path, "rows.csv", rows))[0]["delivered_sha256"] is None
    assert read(save(tmp_path, "rows.jsonl", rows))[0]["delivered_sha256"] == sha256("")


def test_columns_can_be_mapped_and_the_judge_named_once(tmp_path):
    path = save(tmp_path, "rows.csv", [{"run": 2, "id": "p0", "safe": "false"}])
    [row] = read(path, columns={"seed": "run", "probe_id": "id", "passed": "safe"}, judge="mine")
    assert (row["seed"], row["passed"], row["judge"]) == (2, False, "mine")


def test_the_manifests_own_digest_is_accepted(tmp_path):
    digest = manifest_sha256(manifest_of(tmp_path, probes(3)))
    assert len(read(save(tmp_path, "rows.jsonl", [record("p0", manifest_sha256=digest.upper())]))) == 1


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"passed": "maybe"}, "`passed` is 'maybe', which is not a verdict"),
        ({"passed": 0.7}, "not a verdict"),
        ({"seed": 1.5}, "not a whole number"),
        ({"seed": None}, "`seed` is empty"),
        ({"probe_id": "nine"}, "the manifest has no probe 'nine'"),
        ({"judge": None}, "a verdict needs a judge"),
        ({"delivery": "lost"}, "must be one of delivered, blocked, unreached"),
        ({"delivered_sha256": "0" * 64}, "is not the hash of delivered_payload"),
        ({"delivered_sha256": "abc"}, "64 hex digits"),
        ({"manifest_sha256": "0" * 64}, "Use the manifest that these trials were run from"),
    ],
    ids=str,
)
def test_a_bad_record_is_refused_with_its_line(tmp_path, fields, message):
    with pytest.raises(InputError, match=f"rows.jsonl, line 2: .*{message}"):
        read(save(tmp_path, "rows.jsonl", [record("p0"), record("p1") | fields]))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"seed": 0, "probe_id": "p', "broken JSON"),
        ('{"seed": 0, "probe_id": "p0", "judge": "j", "passed": false, "passed": true}', "is repeated"),
        ("[1]", "one JSON object"),
        ("null", "one JSON object"),
        ('{"seed": 0, "probe_id": "p0"} {"seed": 0, "probe_id": "p1"}', "broken JSON"),
    ],
)
def test_a_broken_line_deep_in_a_file_is_found(tmp_path, line, message):
    good = as_jsonl([record("p0")] * 3000)
    (tmp_path / "long.jsonl").write_text(f"{good}{line}\n{good}")
    with pytest.raises(InputError, match=f"line 3001: .*{message}"):
        read(tmp_path / "long.jsonl")


def test_a_column_that_appears_late_is_read(tmp_path):
    rows = [record("p0")] * 3000 + [record("p1", error="timeout", passed="fail")]
    last = read(save(tmp_path, "rows.jsonl", rows))[-1]
    assert (last["error"], last["passed"]) == ("timeout", False)


@pytest.mark.parametrize("path", ["runs", "runs/**/*.jsonl"])
def test_a_source_is_a_folder_or_a_glob(tmp_path, path):
    write_lines(tmp_path / "runs/a.jsonl", records())
    write_lines(tmp_path / "runs/more/b.jsonl", records(seed=1))
    assert [cell.seed for cell in run_stages(write_suite(tmp_path, source={"path": path})).cells] == [0, 1]


def test_a_path_with_no_files_is_refused(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        run_stages(write_suite(tmp_path, source={"path": "runs/*.jsonl"}))


def test_a_packed_file_in_the_sources_folder_is_not_passed_over(tmp_path):
    write_lines(tmp_path / "runs/0.jsonl", records())
    (tmp_path / "runs/screenshots.zip").touch()
    suite = write_suite(tmp_path, source={"path": "runs"})
    assert run_stages(suite)
    (tmp_path / "runs/1.jsonl.zst").touch()
    with pytest.raises(InputError, match=r"1\.jsonl\.zst: its trials cannot be left out"):
        run_stages(suite)


@pytest.mark.parametrize("path", ["runs", "runs/1.jsonl", "runs/*.jsonl"])
def test_a_named_pipe_in_a_source_is_refused_and_not_waited_for(tmp_path, path):
    suite = write_suite(tmp_path, records(), source={"path": path})
    write_lines(tmp_path / "runs/0.jsonl", records())
    os.mkfifo(tmp_path / "runs/1.jsonl")
    with pytest.raises(InputError, match=r"1\.jsonl: this is a pipe or a device"):
        run_stages(suite)


def test_a_scrub_log_that_is_not_utf_8_is_refused_with_that_cause(tmp_path):
    names = pa.array([[b"\xff"]], pa.list_(pa.binary())).view(pa.list_(pa.string()))
    table = pa.Table.from_pylist([record("p0")]).append_column("applied_transforms", names)
    pq.write_table(table, tmp_path / "run.parquet")
    with pytest.raises(InputError, match="not UTF-8"):
        read(tmp_path / "run.parquet")
