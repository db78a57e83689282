import socket

import pytest

from litmus_pipeline_tests.live.conftest import chain, desk, grader  # noqa: F401


@pytest.fixture
def dead_end():
    """The HOST:PORT of a socket of the test's own, which refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"
