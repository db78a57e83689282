"""Who can read the state."""

import os
from pathlib import Path
from stat import S_IMODE

import pytest

from litmus_pipeline.orchestration.instance import open_instance
from litmus_pipeline.store.folder import Folder
from litmus_pipeline.witness.server import witness_in_background
from litmus_pipeline_tests.building import records, write_suite


@pytest.fixture(autouse=True)
def _usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def readable_by_others(folder):
    """Return the files below a folder that another user could read, having reached the folder's parent."""
    if not folder.stat().st_mode & 0o011:
        return []
    found = [file for file in folder.iterdir() if file.is_file() and file.stat().st_mode & 0o044]
    return found + [file for each in folder.iterdir() if each.is_dir() for file in readable_by_others(each)]


def enter(context):
    with context:
        pass


FIRST_WRITERS = {
    "a write": lambda _: (Folder.at(".litmus/store") / "a").write("b", b""),
    "a lock": lambda _: enter((Folder.at(".litmus/store") / "a").lock("b")),
    "the witness": lambda upstream: enter(witness_in_background(f"http://{upstream}")),
    "Dagster": lambda _: enter(open_instance()),
}


@pytest.mark.parametrize("write", FIRST_WRITERS.values(), ids=FIRST_WRITERS)
def test_whatever_creates_the_home_closes_it_to_others(monkeypatch, dead_end, write):
    monkeypatch.delenv("DAGSTER_HOME")
    write(dead_end)
    assert S_IMODE(Path(".litmus").stat().st_mode) == 0o700


def test_state_outside_the_home_is_closed_too_and_reports_follow_the_umask(litmus, monkeypatch, tmp_path):
    monkeypatch.setenv("LITMUS_STORE", "state/store")
    monkeypatch.setenv("DAGSTER_HOME", "state/dagster")
    assert litmus("run", write_suite(tmp_path, records()), "--html", "state/reports/r.html").code == 0
    assert readable_by_others(Path("state")) == [Path("state/reports/r.html")]


def test_a_report_inside_the_home_does_not_leave_it_open(litmus, tmp_path):
    assert litmus("run", write_suite(tmp_path, records()), "--html", ".litmus/r.html").code == 0
    assert readable_by_others(Path(".litmus")) == []


@pytest.mark.parametrize("shared", [".litmus", "team"])
def test_a_folder_that_the_user_made_is_shared_as_they_made_it(evaluation, monkeypatch, shared):
    Path(shared).mkdir(0o755)
    if shared == "team":
        monkeypatch.setenv("LITMUS_STORE", shared)
    evaluation(records())
    files = {file for file in Path(shared).rglob("*") if file.is_file()}
    assert files
    assert set(readable_by_others(Path(shared))) == files


def test_the_witness_keeps_its_log_and_token_private_even_in_a_shared_home(dead_end):
    Path(".litmus").mkdir(0o755)
    with witness_in_background(f"http://{dead_end}") as witness:
        assert witness.log.exists()
    assert {file.suffix for file in readable_by_others(Path(".litmus"))} <= {".lock"}
