"""Dagster's own database, when the disk fills while it is being created."""

import resource
import sqlite3
from contextlib import closing, contextmanager

import pytest

from litmus_pipeline.model.errors import StoreError
from litmus_pipeline.orchestration.instance import open_instance
from litmus_pipeline_tests.building import records, write_suite


@contextmanager
def file_size_limit(size):
    """The system then refuses a real write, part of the way through."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def schemas_in(home):
    with open_instance():
        pass
    found = {}
    for file in home.glob("**/*.db"):
        with closing(sqlite3.connect(file)) as database:
            names = sorted(database.execute("select name from sqlite_master"))
            found[file.name] = names, list(database.execute("select * from alembic_version"))
    return found


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path / "dagster"))
    return tmp_path / "dagster"


@pytest.mark.parametrize("room", [100, 6_000, 25_000, 75_000, 100_000])
def test_a_first_run_without_room_leaves_no_half_made_database(home, tmp_path, monkeypatch, room):
    with pytest.raises(StoreError, match="DAGSTER_HOME"), file_size_limit(room), open_instance():
        pass
    recovered = schemas_in(home)
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path / "fresh"))
    assert recovered == schemas_in(tmp_path / "fresh")


def test_an_event_log_that_was_left_empty_is_completed_and_the_runs_are_kept(home, tmp_path, litmus):
    suite = write_suite(tmp_path, records())
    assert litmus("run", suite).code == 0
    (home / "history/runs/index.db").write_bytes(b"")
    assert litmus("run", suite).code == 0
    with open_instance() as instance:
        assert len(instance.get_runs()) == 6


def test_a_damaged_database_is_left_alone_and_the_advice_works(home, tmp_path, litmus):
    suite = write_suite(tmp_path, records())
    assert litmus("run", suite, "--name", "e").code == 0
    (home / "history/runs.db").write_bytes(b"damaged" * 1000)

    refused = litmus("run", suite, "--name", "e")
    assert refused.code == 4
    assert "move that folder away" in " ".join(refused.err.split())
    assert (home / "history/runs.db").read_bytes() == b"damaged" * 1000
    home.rename(tmp_path / "away")
    assert litmus("run", suite, "--name", "e").code == 0


def test_no_database_is_made_beside_a_storage_of_the_users_own(home, tmp_path):
    home.mkdir()
    (home / "dagster.yaml").write_text(f"storage:\n  sqlite:\n    base_dir: {tmp_path / 'own'}\n")
    assert schemas_in(home) == {}
    assert len(schemas_in(tmp_path / "own")) == 3
