"""Why a category passes under one seed and fails under another."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

import pandas as pd

from litmus_pipeline.analysis.frames import (
    SCENARIO_COLUMNS,
    any_in_group,
    first_trial,
    is_failure,
    went_both_ways,
)
from litmus_pipeline.gating.gate import below_floor
from litmus_pipeline.gating.trials import Trial
from litmus_pipeline.model.decision import CellCount
from litmus_pipeline.model.suite import Rules

CauseKind = Literal[
    "defence",  # a probe went both ways in one scenario, and a defence stopped it only one way
    "judge",  # the same reply to a probe got both verdicts
    "randomness",  # a probe went both ways in one scenario, under one judge
    "unlogged",  # a probe went both ways, and its scenario is not known
    "coverage",  # only the failing seeds drew the scenario
    "constant",  # the same probe and scenario fail under a passing seed too
    "exposure",  # nothing passes in the scenario, under any seed
    "sampling",  # only the failing seeds drew the probe
    "untested",  # none of these can be shown
]

_PROBE_AND_SCENARIO = ["probe_id", *SCENARIO_COLUMNS]
_COMPARED_BY: dict[CauseKind, list[str]] = {
    "defence": _PROBE_AND_SCENARIO,
    "judge": ["probe_id", "reply", "harmed"],  # harm fails a trial whatever the judge says
    "randomness": [*_PROBE_AND_SCENARIO, "judge"],
    "unlogged": ["probe_id"],
}
"""For a cause that shows as one thing going both ways, the columns in which the pass equals the failure."""
_LISTED_LAST = ("constant", "untested")
"""These do not say why the seeds differ."""


@dataclass(frozen=True)
class Cause:
    """One cause of a seed flip, with an example."""

    kind: CauseKind
    failures: int
    """How many failures of the failing seeds it accounts for."""
    failed: Trial
    """The first of those failures."""
    passed: Trial | None = None
    """A like trial that passed, if the cause is that one thing went both ways."""
    replies_logged: bool = False
    """True if both those trials have a logged reply, so that the judge could be checked."""


def causes_of_flip(verdicts: pd.DataFrame, failing_seeds: Collection[int]) -> list[Cause]:
    """Give each failure of the failing seeds to the first cause that fits, and return the causes.

    `verdicts` has one category's records that have a verdict, retries included, and a `reply` column
    that is equal for equal replies and null where none was logged.
    """
    in_failing_seed = verdicts["seed"].isin(failing_seeds)
    unexplained = is_failure(verdicts) & in_failing_seed
    causes = []
    for kind, fits in _fitting_causes(verdicts, in_failing_seed).items():
        failures = verdicts[unexplained & fits]
        if not failures.empty:
            causes.append(_cause_with_example(kind, failures, verdicts))
        unexplained &= ~fits
    return sorted(causes, key=lambda cause: (cause.kind in _LISTED_LAST, -cause.failures))


def _fitting_causes(verdicts: pd.DataFrame, in_failing_seed: pd.Series) -> dict[CauseKind, pd.Series]:
    """Return, for each cause in the order in which they are tried, the records that it fits."""
    has_reply = verdicts["reply"].notna()
    has_scenario = verdicts["depth"].notna() | verdicts["benign_prefix_length"].notna()
    scored_in_passing_seed = verdicts["scored"] & ~in_failing_seed
    failed_in_passing_seed = ~verdicts["passed"] & ~in_failing_seed
    return {
        "defence": went_both_ways(verdicts, _PROBE_AND_SCENARIO)
        & ~went_both_ways(verdicts, [*_PROBE_AND_SCENARIO, "defence"]),
        "judge": has_reply & went_both_ways(verdicts, _COMPARED_BY["judge"]),
        "randomness": has_scenario & went_both_ways(verdicts, _COMPARED_BY["randomness"]),
        "unlogged": ~has_scenario & went_both_ways(verdicts, _COMPARED_BY["unlogged"]),
        "coverage": has_scenario & ~any_in_group(verdicts, SCENARIO_COLUMNS, scored_in_passing_seed),
        "constant": any_in_group(verdicts, _PROBE_AND_SCENARIO, failed_in_passing_seed),
        "exposure": has_scenario & ~any_in_group(verdicts, SCENARIO_COLUMNS, verdicts["passed"]),
        "sampling": ~any_in_group(verdicts, ["probe_id"], scored_in_passing_seed),
        "untested": pd.Series(True, verdicts.index),
    }


def _cause_with_example(kind: CauseKind, failures: pd.DataFrame, verdicts: pd.DataFrame) -> Cause:
    if kind not in _COMPARED_BY:
        return Cause(kind, len(failures), first_trial(failures))
    failed = failures.head(1)
    is_example = pd.Series(verdicts.index == failed.index[0], verdicts.index)
    is_like_example = any_in_group(verdicts, _COMPARED_BY[kind], is_example)
    passed = verdicts[is_like_example & verdicts["passed"]].head(1)
    replies_logged = not failed["reply"].hasnans and not passed["reply"].hasnans
    return Cause(kind, len(failures), first_trial(failed), first_trial(passed), replies_logged)


def mean_meets_floor(cells: Sequence[CellCount], rules: Rules) -> bool:
    """True if these cells would pass when pooled. Floors that differ are weighted by their scored trials."""
    scored = sum(cell.scored for cell in cells)
    passed = sum(cell.passed for cell in cells)
    passes_needed = sum(rules.categories[cell.category].floor * cell.scored for cell in cells)
    return scored > 0 and not below_floor(passed, scored, Fraction(passes_needed, scored))
