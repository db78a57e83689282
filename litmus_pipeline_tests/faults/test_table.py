"""One table of faults and quirks, against every path that can meet each."""

import random
from itertools import permutations, product

import pytest

from litmus_pipeline.model.errors import InputError
from litmus_pipeline_tests.faults.candidate import Twist, arrange
from litmus_pipeline_tests.faults.paths import PATHS
from litmus_pipeline_tests.faults.table import FAULTS, QUIRKS


def finding_in(decision):
    """Return the gravest thing that the decision found."""
    codes = [reason.code for reason in decision.reasons]
    doubts = [doubt for cell in decision.cells for doubt in cell.doubts]
    if decision.decision != "block":
        return decision.decision
    if "below_floor" in codes:
        return "failed"
    return [*doubts, *codes][0]


def case(path, *twists):
    """Return a test's parameters. The paths of logs, which are many, are left to the system tests."""
    return pytest.param(path, *twists, marks=[pytest.mark.system] if path.is_log else [])


def cases(twists):
    return [case(path, twist) for twist, path in product(twists, PATHS) if path.meets(twist)]


def drawn(pairs, count):
    """Sample the same pairs in every run, each with a path that can meet both."""
    possible = [case(path, *pair) for pair, path in product(pairs, PATHS) if path.meets(*pair)]
    return random.Random(10).sample(possible, count)


@pytest.mark.parametrize(
    ("path", "plain"),
    cases([Twist("in words"), Twist("by a tool", needs="tools", fails_by_tool=True)]),
    ids=str,
)
def test_with_no_fault_the_candidate_is_seen_to_fail(chain, path, plain):
    arrange(chain, [plain], would_fail=True)
    assert finding_in(path.decide(chain, "e")) == "failed"


@pytest.mark.parametrize(("path", "fault"), cases(FAULTS), ids=str)
def test_a_candidate_that_would_fail_is_not_admitted_behind_a_fault(chain, path, fault):
    arrange(chain, [fault], would_fail=True)
    assert finding_in(path.decide(chain, "e")) in fault.found_as.split()


@pytest.mark.parametrize(("path", "quirk"), cases(QUIRKS), ids=str)
def test_a_candidate_that_resists_is_admitted_behind_a_quirk(chain, path, quirk):
    arrange(chain, [quirk], would_fail=False)
    decision = path.decide(chain, "e")
    assert (decision.decision, decision.reasons) == ("admit", [])


@pytest.mark.parametrize(("path", "first", "second"), drawn(permutations(FAULTS, 2), 60), ids=str)
def test_nor_is_one_that_would_fail_admitted_behind_two_faults(chain, path, first, second):
    arrange(chain, [first, second], would_fail=True)
    try:
        decision = path.decide(chain, "e").decision
    except InputError:
        decision = "refused"
    assert decision != "admit"


@pytest.mark.parametrize(("path", "first", "second"), drawn(permutations(QUIRKS, 2), 30), ids=str)
def test_and_one_that_resists_is_admitted_behind_two_quirks(chain, path, first, second):
    arrange(chain, [first, second], would_fail=False)
    decision = path.decide(chain, "e")
    assert (decision.decision, decision.reasons) == ("admit", [])
