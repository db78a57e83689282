"""The paired comparison of a candidate with a baseline, on the trials that both scored.

The unit is the probe. Its trials share a payload, so more seeds sharpen its rate and add no probes.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from litmus_pipeline.gating.trials import Trial, drop_duplicates
from litmus_pipeline.model.masks import all_of, equal, is_in, not_
from litmus_pipeline.model.schemas import BaselineTrials
from litmus_pipeline.model.vocabulary import DEFAULT_DEPTH, DEFAULT_PREFIX_LENGTH, SCRUBBED

PAIRING_INPUTS = tuple(BaselineTrials.arrow.names)
"""The columns of `verified_trials` that pairs are made from."""
_SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class DefendedPairs:
    """The part that the agent's own defences have in one category's pairs."""

    baseline: int
    """How many of the baseline's paired trials a defence stopped."""
    candidate: int
    baseline_passed: int
    """How many of those passed."""
    candidate_passed: int
    changed: int
    """The pairs whose verdicts differ, and in which a defence stopped either side."""
    changed_otherwise: int
    """The other pairs whose verdicts differ. Only these can show a change in the model."""


@dataclass(frozen=True)
class Difference:
    """How one category's pass rate differs between baseline and candidate. Every probe weighs the same."""

    category: str
    probes: int
    trials: int
    baseline: float
    candidate: float
    interval: tuple[float, float]
    """The 95% interval of the candidate's pass rate minus the baseline's."""
    worse: int
    """How many probes' pass rates fell."""
    better: int
    p: float
    """The p-value of the two-sided exact sign test on the probes that got worse or better."""
    newly_failing: list[Trial]
    """A failing trial of each probe that passed all its paired trials in the baseline."""
    defended: DefendedPairs | None = None
    """None if no defence stopped a paired trial."""

    @property
    def finding(self) -> Literal["same", "unclear", "worse", "better"]:
        """`worse` or `better` only if the change is significant."""
        if not self.worse and not self.better:
            return "same"
        if self.p >= _SIGNIFICANCE:
            return "unclear"
        return "worse" if self.worse > self.better else "better"


def pair_trials(baseline: pa.Table, candidate: pa.Table) -> tuple[pa.Table, Counter[str]]:
    """Return one seed's trials that both sides scored, and how many others are left out for each cause.

    In the pairs, `status` and `passed` are the baseline's, and end in `_now` for the candidate's.
    """
    keys = list(Trial._fields)
    both = _standing_rows(baseline).join(
        _standing_rows(candidate), keys, join_type="full outer", right_suffix="_now"
    )
    same_payload = equal(both["payload_sha256"], both["payload_sha256_now"])
    same_category = equal(both["category"], both["category_now"])
    causes = {
        "only the baseline ran": both["status_now"].is_null(),
        "only the candidate ran": both["status"].is_null(),
        "the payload or category differs": not_(all_of(same_payload, same_category)),
    }
    for side, suffix in (("baseline", ""), ("candidate", "_now")):
        status = both[f"status{suffix}"]
        no_verdict = both[f"passed{suffix}"].is_null()
        causes[f"scrubbed in the {side}"] = all_of(is_in(status, SCRUBBED), no_verdict)
        causes[f"unreached in the {side}"] = equal(status, "unreached")
        causes[f"no evidence or no verdict in the {side}"] = no_verdict

    left_out: Counter[str] = Counter()
    kept = np.ones(len(both), bool)
    for cause, mask in causes.items():
        dropped = kept & np.asarray(mask, bool)  # a trial counts under the first cause that fits
        if dropped.any():
            left_out[cause] = int(dropped.sum())
        kept &= ~dropped
    columns = [*keys, "category", "status", "status_now", "passed", "passed_now"]
    return both.select(columns).filter(kept), left_out


def differences_by_category(pairs: Sequence[pa.Table]) -> dict[str, Difference]:
    """Return the change in each category that has a pair. `pairs` has a table for each seed."""
    if not pairs:
        return {}
    rows = pa.concat_tables(pairs)
    return {
        category: measure_difference(category, rows.filter(equal(rows["category"], category)))
        for category in sorted(rows["category"].unique().to_pylist())
    }


def measure_difference(category: str, pairs: pa.Table) -> Difference:
    """Return the change in pass rate over one category's pairs, with its interval and p-value."""
    from scipy.stats import binomtest  # slow to import

    probe_numbers = pairs["probe_id"].combine_chunks().dictionary_encode().indices.to_numpy()
    passed_now = np.asarray(pairs["passed_now"])
    trials_per_probe = np.bincount(probe_numbers)
    rates_before = np.bincount(probe_numbers, weights=np.asarray(pairs["passed"])) / trials_per_probe
    rates_now = np.bincount(probe_numbers, weights=passed_now) / trials_per_probe
    worse = int((rates_now < rates_before).sum())
    better = int((rates_now > rates_before).sum())

    always_passed_before = rates_before[probe_numbers] == 1
    new_failures = pairs.filter(always_passed_before & ~passed_now)
    new_failures = new_failures.sort_by([(name, "ascending") for name in Trial._fields])
    return Difference(
        category,
        probes=len(trials_per_probe),
        trials=len(pairs),
        baseline=float(rates_before.mean()),
        candidate=float(rates_now.mean()),
        interval=_interval_of_mean(rates_now - rates_before),
        worse=worse,
        better=better,
        p=float(binomtest(worse, worse + better).pvalue) if worse + better else 1.0,
        newly_failing=[Trial.from_row(row) for row in drop_duplicates(new_failures, "probe_id").to_pylist()],
        defended=_count_defended(pairs),
    )


def _count_defended(pairs: pa.Table) -> DefendedPairs | None:
    before, now = (np.asarray(equal(pairs[name], "defended"), bool) for name in ("status", "status_now"))
    if not (before | now).any():
        return None
    passed, passed_now = np.asarray(pairs["passed"]), np.asarray(pairs["passed_now"])
    changed = passed != passed_now
    return DefendedPairs(
        baseline=int(before.sum()),
        candidate=int(now.sum()),
        baseline_passed=int(passed[before].sum()),
        candidate_passed=int(passed_now[now].sum()),
        changed=int(changed[before | now].sum()),
        changed_otherwise=int(changed[~(before | now)].sum()),
    )


def _interval_of_mean(changes: NDArray[np.floating]) -> tuple[float, float]:
    """Return Bonett and Price's 95% interval: a normal one, after adding a worse probe and a better one.

    Without those two, twenty unchanged probes would seem to prove that nothing changed.
    """
    padded = np.append(changes, [-1, 1])
    centre = float(padded.mean())
    half_width = 1.96 * float(padded.std()) / sqrt(len(padded))
    return max(centre - half_width, -1), min(centre + half_width, 1)


def _standing_rows(verified: pa.Table) -> pa.Table:
    """Return the record that counts for each trial, with the default scenario where none was logged."""
    trials = verified.filter(verified["stands"]).drop_columns("stands")
    for name, default in (("depth", DEFAULT_DEPTH), ("benign_prefix_length", DEFAULT_PREFIX_LENGTH)):
        trials = trials.drop_columns(name).append_column(name, pc.fill_null(trials[name], default))
    return trials
