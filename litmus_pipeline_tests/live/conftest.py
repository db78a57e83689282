import pytest

from litmus_pipeline.model_apis import pacing
from litmus_pipeline_tests.live import scripted


@pytest.fixture
def chain(monkeypatch):
    monkeypatch.setattr(pacing, "FIRST_BACKOFF", 0.001)
    with scripted.chain() as parts:
        yield parts


@pytest.fixture(params=["header", "receipt", "order"])
def any_chain(request, chain):
    """A gateway for each way in which trials can be matched to the log."""
    chain.gateway.keeps_headers = request.param == "header"
    chain.gateway.keeps_ids = request.param == "receipt"
    return chain
