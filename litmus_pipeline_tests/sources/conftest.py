import pytest

from litmus_pipeline.store.evaluation import DERIVED
from litmus_pipeline_tests.support import spare_pandera


@pytest.fixture(autouse=True)
def _quick_checks(monkeypatch):
    """The tables that a source makes still go through pandera."""
    spare_pandera(monkeypatch, DERIVED)
