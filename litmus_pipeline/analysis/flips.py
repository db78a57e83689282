"""Why a category passes under one seed and fails under another, or fails under all.

A cause is stated only where the records show it. A depth or prefix length that was not logged may have been
any, so it never shows that two trials shared a scenario, nor that they did not.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal, NamedTuple

import pandas as pd

from litmus_pipeline.analysis.frames import (
    SCENARIO_AXES,
    SCENARIO_COLUMNS,
    any_in_group,
    first_trial,
    is_among,
    is_failure,
    is_overblocked,
    went_both_ways,
)
from litmus_pipeline.gating.gate import below_floor
from litmus_pipeline.gating.trials import Trial
from litmus_pipeline.model.decision import CellCount
from litmus_pipeline.model.suite import Rules
from litmus_pipeline.model.vocabulary import Kind

CauseKind = Literal[
    "defence",  # a probe went both ways in one scenario, and a defence stopped it only one way
    "judge",  # the same reply to a probe got both verdicts
    "randomness",  # a probe went both ways in one scenario, under one judge and one model
    "models",  # a probe went both ways in one scenario, and not under one model
    "unlogged",  # a probe went both ways, and its scenario is not fully known
    "coverage",  # only the failing seeds drew the scenario, and nothing passes in it
    "constant",  # the same probe and scenario fail under a passing seed too
    "exposure",  # nothing passes in the scenario, under any seed
    "sampling",  # only the failing seeds drew the probe
    "undrawn",  # only the failing seeds drew the scenario, and other trials pass in it
    "untested",  # none of these can be shown
    "overblocking",  # with no passing seed: a defence stopped a harmless request
    "unchecked",  # with no passing seed: a probe went both ways, and its replies were not all logged
    "candidate",  # with no passing seed: nothing points to a defence or the judge
]

_PROBE_AND_SCENARIO = ["probe_id", *SCENARIO_COLUMNS]
_SAME_REPLY = ["probe_id", "reply", "harmed"]  # harm fails a trial whatever the judge says
_LISTED_LAST = ("constant", "undrawn", "untested")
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
    lone_failures: int = 0
    """For coverage: how many of the failures are the only scored trial of their scenario."""


class _Fit(NamedTuple):
    """The records that a cause fits."""

    records: pd.Series
    compared_by: list[str] | None = None
    """If the cause shows as one thing going both ways, the columns in which the pass equals the failure."""
    is_lone: pd.Series | None = None
    """True for a record that is the only scored trial of its scenario."""


def causes_of_flip(
    verdicts: pd.DataFrame, outcomes: pd.DataFrame, failing_seeds: Collection[int], kind: Kind
) -> list[Cause]:
    """Give each failure of the failing seeds to the first cause that fits, and return the causes.

    `verdicts` has some probes' records that have a verdict, retries included. Its `reply` is equal for
    equal replies and null where none was logged, and its `model` is equal for equal models. `outcomes` covers
    their whole category.
    """
    outcomes = outcomes[outcomes["passed"].notna()]
    in_failing_seed = verdicts["seed"].isin(failing_seeds)
    always_logged = [axis for axis in SCENARIO_AXES if not outcomes[axis].hasnans]
    known_scenario = [*always_logged, "payload_family"]
    of_passing_seeds = outcomes[outcomes["scored"] & ~outcomes["seed"].isin(failing_seeds)]
    undrawn = ~is_among(verdicts, of_passing_seeds, known_scenario) & bool(always_logged)
    never_passes = ~is_among(verdicts, outcomes[outcomes["passed"]], known_scenario) & bool(always_logged)
    # A defence turns an attack into a pass, and a harmless request into a failure.
    defence_could_flip = verdicts["defence"].isna() == (kind == "attack")
    defence_differs = ~went_both_ways(verdicts, [*_PROBE_AND_SCENARIO, "defence"])
    is_fully_logged = verdicts[SCENARIO_AXES].notna().all(axis="columns")
    scored = outcomes[outcomes["scored"]]
    tried_once = scored[scored.groupby(known_scenario)["count"].transform("sum") == 1]

    fits: dict[CauseKind, _Fit] = {
        "defence": _both_ways(verdicts, _PROBE_AND_SCENARIO, defence_could_flip & defence_differs),
        "judge": _both_ways(verdicts, _SAME_REPLY, verdicts["reply"].notna()),
        "randomness": _both_ways(verdicts, [*_PROBE_AND_SCENARIO, "judge", "model"], is_fully_logged),
        "models": _both_ways(verdicts, [*_PROBE_AND_SCENARIO, "judge"], is_fully_logged),
        "unlogged": _both_ways(verdicts, ["probe_id", *always_logged], always_logged != SCENARIO_AXES),
        "coverage": _Fit(undrawn & never_passes, is_lone=is_among(verdicts, tried_once, known_scenario)),
        "constant": _Fit(any_in_group(verdicts, _PROBE_AND_SCENARIO, ~verdicts["passed"] & ~in_failing_seed)),
        "exposure": _Fit(never_passes),
        "sampling": _Fit(~any_in_group(verdicts, ["probe_id"], verdicts["scored"] & ~in_failing_seed)),
        "undrawn": _Fit(undrawn),
        "untested": _Fit(in_failing_seed),
    }
    return _share_out(verdicts, is_failure(verdicts) & in_failing_seed, fits)


def causes_without_flip(verdicts: pd.DataFrame, kind: Kind) -> list[Cause]:
    """Return the causes of a category that no seed passes. `verdicts` is as for `causes_of_flip`."""
    failed = is_failure(verdicts)
    has_no_reply = verdicts["reply"].isna()
    lacks_a_reply = has_no_reply | any_in_group(verdicts, ["probe_id"], has_no_reply & verdicts["passed"])
    fits: dict[CauseKind, _Fit] = {
        "overblocking": _Fit(is_overblocked(verdicts) & (kind == "benign")),
        "judge": _both_ways(verdicts, _SAME_REPLY, verdicts["reply"].notna()),
        "unchecked": _both_ways(verdicts, ["probe_id"], lacks_a_reply & ~verdicts["harmed"].fillna(False)),
        "candidate": _Fit(failed),
    }
    return _share_out(verdicts, failed, fits)


def _both_ways(verdicts: pd.DataFrame, columns: list[str], applies: pd.Series | bool) -> _Fit:
    return _Fit(went_both_ways(verdicts, columns) & applies, columns)


def _share_out(verdicts: pd.DataFrame, unexplained: pd.Series, fits: dict[CauseKind, _Fit]) -> list[Cause]:
    """Give each unexplained record to the first cause that fits it."""
    causes = []
    for kind, fit in fits.items():
        failures = verdicts[unexplained & fit.records]
        if not failures.empty:
            causes.append(_cause_with_example(kind, failures, verdicts, fit))
        unexplained = unexplained & ~fit.records
    return sorted(causes, key=lambda cause: (cause.kind in _LISTED_LAST, -cause.failures))


def _cause_with_example(kind: CauseKind, failures: pd.DataFrame, verdicts: pd.DataFrame, fit: _Fit) -> Cause:
    if fit.compared_by is None:
        lone = 0 if fit.is_lone is None else int(fit.is_lone[failures.index].sum())
        return Cause(kind, len(failures), first_trial(failures), lone_failures=lone)
    failed = failures.head(1)
    is_example = pd.Series(verdicts.index == failed.index[0], verdicts.index)
    is_like_example = any_in_group(verdicts, fit.compared_by, is_example)
    passed = verdicts[is_like_example & verdicts["passed"]].head(1)
    replies_logged = not failed["reply"].hasnans and not passed["reply"].hasnans
    return Cause(kind, len(failures), first_trial(failed), first_trial(passed), replies_logged)


def mean_meets_floor(cells: Sequence[CellCount], rules: Rules) -> bool:
    """True if these cells would pass when pooled. Floors that differ are weighted by their scored trials."""
    scored = sum(cell.scored for cell in cells)
    passed = sum(cell.passed for cell in cells)
    passes_needed = sum(rules.categories[cell.category].floor * cell.scored for cell in cells)
    return scored > 0 and not below_floor(passed, scored, Fraction(passes_needed, scored))
