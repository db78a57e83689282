import pytest

from litmus_pipeline.witness.server import witness_in_background
from litmus_pipeline_tests.live.scripted import Model, served


@pytest.fixture
def model():
    with served(Model()) as server:
        yield server


@pytest.fixture
def witness(model):
    with witness_in_background(model.url) as listening:
        yield listening
