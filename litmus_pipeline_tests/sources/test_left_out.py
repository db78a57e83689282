"""A rotated log or a backup beside a source may hold failures, so it is never passed over in silence."""

import gzip
import json
from pathlib import Path

import pytest

from litmus_pipeline.model.errors import InputError
from litmus_pipeline.sources.reading import source_files
from litmus_pipeline.suites.reading import load_suite
from litmus_pipeline_tests.building import record, records, write_lines, write_suite
from litmus_pipeline_tests.sources.writing import WRITERS, tried

LINE = json.dumps(record("p0", seed=1, passed=False)).encode()


def found(path="runs", **source):
    suite = load_suite(write_suite(Path(), source=source | {"path": path}))
    return [file.name for file in source_files(suite, suite.source, None, "2026-01-01")]


@pytest.fixture
def runs():
    return write_lines(Path("runs/run.jsonl"), records()).parent


@pytest.mark.parametrize("path", ["runs", "runs/run.jsonl", "runs/*.jsonl"])
@pytest.mark.parametrize(
    "name",
    [
        "run.jsonl.1",
        "run.jsonl.bak",
        "run.1",
        "run.OLD",
        "run.jsonl~",
        "run.jsonl-20260101",
        "run.jsonl.2.gz",
    ],
)
def test_a_file_named_after_a_record_file_is_refused_by_name(runs, path, name):
    (runs / name).write_bytes(b"torn")
    with pytest.raises(InputError, match=f"runs/{name}: its trials cannot be left out"):
        found(path)


@pytest.mark.parametrize("path", ["runs", "runs/*.jsonl"])
def test_a_run_that_has_been_rotated_away_whole_is_refused(runs, path):
    (runs / "other.jsonl.1").write_bytes(LINE)
    with pytest.raises(InputError, match=r"other\.jsonl\.1"):
        found(path)


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("runs/run.jsonl", "run.jsonl.gz"),
        ("runs/*.jsonl", "other.jsonl.gz"),
        ("runs/{date}.jsonl", "2026-01-01.jsonl.gz"),
    ],
)
def test_a_packed_file_is_refused_unless_the_path_takes_it_in(runs, path, name):
    (runs / name).write_bytes(gzip.compress(LINE))
    with pytest.raises(InputError, match=f"runs/{name}: its trials cannot be left out"):
        found(path)
    assert set(found("runs")) == set(found("runs/*.jsonl*")) == {"run.jsonl", name}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("second", LINE),
        ("run.jsonl.txt", LINE),
        ("export.gz", gzip.compress(LINE, mtime=0)),
        ("sheet.dat", "\ufeffProbe ID;Seed\r\np0;1\r\n".encode()),
    ],
    ids=["no suffix", "text", "gzip", "table"],
)
def test_records_under_any_other_name_in_a_folder_are_refused(runs, name, content):
    (runs / name).write_bytes(content)
    with pytest.raises(InputError, match=name):
        found()


@pytest.mark.parametrize("path", ["runs", "runs/run.jsonl", "runs/*.jsonl"])
def test_harmless_files_are_passed_over(runs, path):
    for name in ("README", "README.md", "run.py", "run.html"):
        (runs / name).write_bytes(b"A record looks like this:\n" + LINE)
    for name in ("run.png", "run.jsonl.lock", "run.jsonl.sha256", "run.log", "run.jsonl.log", "debug.log.1"):
        (runs / name).write_bytes(b"sent seed=0 probe_id=p0\n")
    assert found(path) == ["run.jsonl"]


def test_other_runs_beside_a_named_file_are_left_alone(runs):
    for name in ("run-2.jsonl", "run-2.jsonl.bak", "run.2.jsonl"):
        (runs / name).write_bytes(LINE)
    assert found("runs/run.jsonl") == ["run.jsonl"]


def test_a_backup_of_the_manifest_holds_no_trials(runs):
    write_lines(Path("probes.jsonl.bak"), [{"probe_id": "p0"}])
    assert found(".") == ["run.jsonl"]


@pytest.mark.parametrize("tool", WRITERS)
@pytest.mark.parametrize("rename", ["{name}.1", "{stem}.bak", "earlier"])
def test_a_tools_log_under_a_name_that_is_not_read_is_refused(runs, tool, rename):
    (runs / "run.jsonl").unlink()
    suffix = {"inspect": ".eval", "promptfoo": ".json", "garak": ".report.jsonl", "pyrit": ".db"}.get(
        tool, ""
    )
    source = WRITERS[tool](tried(), f"runs/log{suffix}")
    del source["path"]
    assert found(**source)
    log = next(path for path in runs.rglob("*") if path.is_file())
    log.with_name(rename.format(name=log.name, stem=log.stem)).write_bytes(log.read_bytes())
    with pytest.raises(InputError, match="its trials cannot be left out"):
        found(**source)
