import pytest

from litmus_pipeline_tests.viewer.browsing import running_viewer


@pytest.fixture
def viewer(monkeypatch):
    """The viewer of the test's store. It remembers new files as it would older ones."""
    monkeypatch.setattr("litmus_pipeline.store.folder._CLOCK_TICK_SECONDS", 0)
    with running_viewer() as running:
        yield running
