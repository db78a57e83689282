import json
import os
import signal
from dataclasses import dataclass
from uuid import uuid4

import fsspec
import pytest
from hypothesis import HealthCheck, settings

from litmus_pipeline.cli import main
from litmus_pipeline_tests.building import run_stages, write_suite

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A shell starts background jobs with Ctrl-C ignored, and the processes that tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def _dagster_home(tmp_path_factory):
    return tmp_path_factory.mktemp("dagster")


@pytest.fixture(autouse=True)
def _own_state(tmp_path, monkeypatch, _dagster_home):
    """Each test has its own folder and store. Dagster's database is slow to create, so that is shared."""
    for name in [
        name for name in os.environ if name.startswith("LITMUS_") and not name.startswith("LITMUS_TEST")
    ]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("LITMUS_HOME", str(tmp_path / ".litmus"))
    monkeypatch.setenv("DAGSTER_HOME", str(_dagster_home))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def _minio(tmp_path_factory):
    from litmus_pipeline_tests.orchestration import servers  # it imports Dagster, which is slow

    with servers.s3(tmp_path_factory.mktemp("s3")) as variables:
        yield variables


@pytest.fixture
def on_s3(_minio, monkeypatch):
    """Puts the test's store in MinIO, and gives the variables that do so."""
    variables = _minio | {"LITMUS_STORE": f"s3://evidence/{uuid4().hex}"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    yield variables
    fsspec.get_filesystem_class("s3").clear_instance_cache()


@dataclass
class Finished:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def litmus(capsys):
    """The command line, in this process."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main(list(map(str, arguments)))
        return Finished(stopped.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def evaluation(tmp_path):
    """Writes a suite and returns its decision. Calling it again resumes the evaluation `e`."""

    def run(records, probes=None, name="e", **keys):
        return run_stages(write_suite(tmp_path, records, probes, **keys), name)

    return run
