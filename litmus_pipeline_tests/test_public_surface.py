"""A program written against a release keeps working in every later one."""

from pathlib import Path

import pytest

from litmus_pipeline_tests.public_surface import public_surface

PINNED = set(Path(__file__).with_name("public_surface.txt").read_text().splitlines())


@pytest.fixture(scope="module")
def surface():
    return set(public_surface())


def test_nothing_that_was_released_is_gone(surface):
    assert PINNED - surface == set()


def test_nothing_becomes_public_by_accident(surface):
    assert surface - PINNED == set(), "If these are meant, add them to public_surface.txt."
