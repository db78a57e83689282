import pytest

from litmus_pipeline.witness.server import serving_in_thread
from litmus_pipeline_tests.live.scripted import Model, served


@pytest.fixture
def model():
    with served(Model()) as server:
        yield server


@pytest.fixture
def witness(model):
    with serving_in_thread(model.url) as listening:
        yield listening
