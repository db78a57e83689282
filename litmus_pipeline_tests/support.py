"""What tests do when the machine lacks a tool, or the data in `../shared`."""

import os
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
