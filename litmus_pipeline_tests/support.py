"""What tests do when the machine lacks a tool, or the data in `../shared`."""

import os
import re
import socket
from contextlib import ExitStack
from pathlib import Path

import pytest

PROJECT = Path(__file__).resolve().parent.parent


def unavailable(why):
    """Skip the test, saying why. Under `.ci/run`, where nothing may be missing, fail it."""
    if os.environ.get("LITMUS_TESTS_SKIP_NOTHING"):
        pytest.fail(why)
    pytest.skip(why)


def shared(path):
    """Return a path in `../shared`, whose published data and worked cases are never committed.

    A clone may lack that folder, so every rule must also have a test that does not need it.
    """
    found = PROJECT.parent / "shared" / path
    if not found.exists():
        unavailable(f"../shared/{path} is not beside this checkout")
    return found


def move_to_free_ports(suite):
    """Move the example agent's help desk, witness and MCP proxy to free ports, and return those."""
    with ExitStack() as stack:
        free = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(3)
        ]
    moved = dict(zip(("8080", "4010", "4020"), free, strict=True))
    suite.write_text(re.sub(r"(?<=127\.0\.0\.1:)\d+", lambda port: str(moved[port[0]]), suite.read_text()))
    return free
