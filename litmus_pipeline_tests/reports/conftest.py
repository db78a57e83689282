import pytest

from litmus_pipeline.model.schemas import DELIVERED_PAYLOADS, MANIFEST
from litmus_pipeline.store.evaluation import DERIVED
from litmus_pipeline_tests.support import spare_pandera


@pytest.fixture(autouse=True)
def _quick_checks(monkeypatch):
    """Reports only read tables."""
    spare_pandera(monkeypatch, (MANIFEST, DELIVERED_PAYLOADS, *DERIVED))
