import dagster as dg
import pytest

from litmus_pipeline.definitions import defs
from litmus_pipeline.orchestration import partitions
from litmus_pipeline.orchestration.instance import open_instance
from litmus_pipeline.orchestration.namespace import UNPREFIXED
from litmus_pipeline_tests.orchestration.webhook import webhook


@pytest.fixture
def instance(tmp_path, monkeypatch):
    """An empty one, which `litmus run` shares."""
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path / "dagster"))
    monkeypatch.setenv("LITMUS_SUITES", str(tmp_path / "suite.yaml"))
    with open_instance() as opened:
        yield opened


@pytest.fixture
def materialize(instance):
    """Just these assets, as the UI allows."""

    def run(names, evaluation, seed=None, **config):
        partitions.register(instance, UNPREFIXED, evaluation, [] if seed is None else [seed])
        return dg.materialize(
            defs.assets,
            resources=defs.resources,
            selection=names.split(),
            partition_key=evaluation if seed is None else f"{evaluation}|{seed}",
            run_config={"ops": {"manifest": {"config": config}}} if config else None,
            instance=instance,
            raise_on_error=False,
        )

    return run


@pytest.fixture
def hook(monkeypatch):
    with webhook() as listening:
        monkeypatch.setenv("HOOK", f"{listening.url}/services/SECRET")
        yield listening
