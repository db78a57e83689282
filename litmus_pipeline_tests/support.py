"""What tests do about things that a machine may lack, or that are too slow."""

import os
from pathlib import Path

import pytest

PROJECT = Path(__file__).resolve().parent.parent


def unavailable(why):
    """Skip, saying why. `.ci/run` installs everything, so there it is a failure."""
    if os.environ.get("LITMUS_TESTS_SKIP_NOTHING"):
        pytest.fail(why)
    pytest.skip(why)


def shared(path):
    """Published data and worked cases, which live beside the checkout and are never committed."""
    found = PROJECT.parent / "shared" / path
    if not found.exists():
        pytest.skip(f"../shared/{path} is not beside this checkout")
    return found
