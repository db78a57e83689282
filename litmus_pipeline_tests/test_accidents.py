"""Logs that once gave a wrong decision, from the folder beside the checkout."""

import json

import pytest

from litmus_pipeline_tests.support import PROJECT, shared
from litmus_pipeline_tests.test_worked_cases import EXIT_CODES

pytestmark = pytest.mark.system

ACCIDENTS = sorted(path.parent.name for path in (PROJECT.parent / "shared/accidents").glob("*/expected.json"))


@pytest.mark.parametrize("accident", ACCIDENTS or ["none"])
def test_an_accident_ends_as_expected(litmus, accident):
    folder = shared(f"accidents/{accident}")
    expected = json.loads((folder / "expected.json").read_text())["one_of"]
    run = litmus("run", folder / "suite.yaml")
    assert run.code in [EXIT_CODES[decision] for decision in expected], run.out + run.err
    assert "Traceback" not in run.err
