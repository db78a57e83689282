"""Why a category passes under one seed and fails under another. It explains, and never decides."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

import numpy as np
import pyarrow as pa

from litmus_pipeline.gating.gate import below_floor
from litmus_pipeline.gating.trials import Trial, count_in_group, group_numbers, went_both_ways
from litmus_pipeline.model.decision import CellCount
from litmus_pipeline.model.suite import Rules
from litmus_pipeline.verification.retries import Numbers

Kind = Literal["judge", "randomness", "coverage", "exposure", "sampling", "unlogged", "constant", "untested"]


@dataclass(frozen=True)
class Cause:
    kind: Kind
    failures: int
    """How many failures of the failing seeds it accounts for."""
    failed: Trial
    passed: Trial | None
    """Where the same thing went both ways, the other way."""
    replies_logged: bool


def causes_of_flip(verdicts: pa.Table, failing_seeds: Collection[int]) -> list[Cause]:
    """Give each failure of the failing seeds to the first cause that its evidence shows.

    `verdicts` has one category's records that have a verdict, retries included, and a `reply` column
    that is equal for equal replies and null where none was logged.
    """
    passed, scored = np.asarray(verdicts["passed"]), np.asarray(verdicts["scored"])
    in_failing = np.isin(np.asarray(verdicts["seed"]), list(failing_seeds))
    has_reply = np.asarray(verdicts["reply"].is_valid())
    logged = np.asarray(verdicts["depth"].is_valid()) | np.asarray(
        verdicts["benign_prefix_length"].is_valid()
    )

    probe = group_numbers(verdicts, "probe_id")
    reply = group_numbers(verdicts, "reply", within=probe)
    scenario = group_numbers(verdicts, "depth", "benign_prefix_length", "payload_family")
    trial = group_numbers(verdicts, "probe_id", within=scenario)
    judged_alike = group_numbers(verdicts, "judge", within=trial)

    only_failing_drew = count_in_group(scored & ~in_failing, scenario) == 0
    tests: dict[Kind, tuple[Numbers, Numbers | None]] = {
        "judge": (has_reply & went_both_ways(passed, reply), reply),
        "randomness": (logged & went_both_ways(passed, judged_alike), judged_alike),
        "unlogged": (~logged & went_both_ways(passed, probe), probe),
        "coverage": (logged & only_failing_drew, None),
        "constant": (count_in_group(~passed & ~in_failing, trial) > 0, None),
        "exposure": (logged & (count_in_group(passed, scenario) == 0), None),
        "sampling": (count_in_group(scored & ~in_failing, probe) == 0, None),
        "untested": (np.ones(len(verdicts), bool), None),
    }

    causes, unexplained = [], scored & ~passed & in_failing
    for kind, (shown, groups) in tests.items():
        if len(rows := np.flatnonzero(unexplained & shown)):
            unexplained &= ~shown
            pair = [rows[0]]
            if groups is not None:
                pair.append(np.argmax(passed & (groups == groups[rows[0]])))
            failed, *other = (Trial.at(verdicts, row) for row in pair)
            causes.append(
                Cause(kind, len(rows), failed, next(iter(other), None), bool(has_reply[pair].all()))
            )
    return sorted(causes, key=lambda cause: (cause.kind in ("constant", "untested"), -cause.failures))


def mean_meets_floor(cells: Sequence[CellCount], rules: Rules) -> bool:
    """Whether these cells pass when they are pooled. Where floors differ, each weighs as its trials do."""
    scored = sum(cell.scored for cell in cells)
    needed = sum((rules.categories[cell.category].floor * cell.scored for cell in cells), Fraction())
    return scored > 0 and not below_floor(sum(cell.passed for cell in cells), scored, needed / scored)
