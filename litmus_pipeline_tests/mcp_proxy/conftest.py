import pytest


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=["http", pytest.param("stdio", marks=pytest.mark.system)])
def transport(request):
    """How the proxy reaches the tool server."""
    return request.param


@pytest.fixture(params=["legacy", "auto"])
def mode(request):
    """An agent with a handshake and a session, and one on the newest version of MCP, which has neither."""
    return request.param
