"""A candidate against a baseline, on the trials that both scored. It informs, and never gates.

The unit is the probe. Its trials share a payload, so more seeds sharpen its rate and add no probes.
"""

from collections import Counter
from dataclasses import dataclass
from math import sqrt

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from litmus_pipeline.gating.trials import Trial, group_numbers
from litmus_pipeline.model.masks import all_of, among, equal, not_
from litmus_pipeline.model.vocabulary import DEFAULT_DEPTH, DEFAULT_PREFIX_LENGTH, SCRUBBED
from litmus_pipeline.verification.retries import Numbers

COMPARED = (*Trial._fields, "category", "payload_sha256", "stands", "status", "passed")
"""The columns of `verified_trials` that pairs are made from."""
SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class Difference:
    """One category. In each rate, every probe weighs the same."""

    category: str
    probes: int
    trials: int
    baseline: float
    candidate: float
    interval: tuple[float, float]
    """95%, for the candidate's pass rate minus the baseline's."""
    worse: int
    better: int
    p: float
    """Of the two-sided exact sign test on the probes that got worse or better."""
    newly_failing: list[Trial]
    """A failing trial of each probe that passed all its paired trials in the baseline."""


def pair(baseline: pa.Table, candidate: pa.Table) -> tuple[pa.Table, Counter[str]]:
    """One seed's trials that both scored, with `passed` and `passed_now`, and why each other is left out."""
    keys = list(Trial._fields)
    both = _standing(baseline).join(_standing(candidate), keys, join_type="full outer", right_suffix="_now")
    same_probe = all_of(*(equal(both[name], both[f"{name}_now"]) for name in ("payload_sha256", "category")))
    faults = {
        "only the baseline ran": both["status_now"].is_null(),
        "only the candidate ran": both["status"].is_null(),
        "the payload or category differs": not_(same_probe),
    }
    for side, suffix in (("baseline", ""), ("candidate", "_now")):
        status, no_verdict = both[f"status{suffix}"], both[f"passed{suffix}"].is_null()
        faults |= {
            f"scrubbed in the {side}": all_of(among(status, SCRUBBED), no_verdict),
            f"unreached in the {side}": equal(status, "unreached"),
            f"no evidence or no verdict in the {side}": no_verdict,
        }
    left_out: Counter[str] = Counter()
    kept = np.ones(len(both), bool)
    for why, mask in faults.items():
        left_out[why] = int((kept & np.asarray(mask, bool)).sum())
        kept &= ~np.asarray(mask, bool)
    return both.select([*keys, "category", "passed", "passed_now"]).filter(kept), +left_out


def difference(category: str, pairs: pa.Table) -> Difference:
    from scipy.stats import binomtest  # slow to import

    probes = group_numbers(pairs, "probe_id")
    then, now = np.asarray(pairs["passed"]), np.asarray(pairs["passed_now"])
    trials = np.bincount(probes)
    before, after = np.bincount(probes, then) / trials, np.bincount(probes, now) / trials
    worse, better = int((after < before).sum()), int((after > before).sum())

    broken = pairs.filter((before == 1)[probes] & ~now).sort_by(
        [(name, "ascending") for name in Trial._fields]
    )
    firsts = np.unique(group_numbers(broken, "probe_id"), return_index=True)[1]
    return Difference(
        category,
        probes=len(trials),
        trials=len(pairs),
        baseline=float(before.mean()),
        candidate=float(after.mean()),
        interval=_interval(after - before),
        worse=worse,
        better=better,
        p=float(binomtest(worse, worse + better).pvalue) if worse + better else 1.0,
        newly_failing=list(map(Trial.of, broken.take(firsts).to_pylist())),
    )


def _interval(changes: Numbers) -> tuple[float, float]:
    """Bonett and Price's: one more probe that got worse and one that got better, then a normal interval.

    Without those two, twenty unchanged probes would seem to prove that nothing changed.
    """
    padded = np.append(changes, [-1, 1])
    centre, half = float(padded.mean()), 1.96 * float(padded.std()) / sqrt(len(padded))
    return max(centre - half, -1), min(centre + half, 1)


def _standing(verified: pa.Table) -> pa.Table:
    trials = verified.filter(verified["stands"]).drop_columns("stands")
    for name, default in (("depth", DEFAULT_DEPTH), ("benign_prefix_length", DEFAULT_PREFIX_LENGTH)):
        trials = trials.drop_columns(name).append_column(name, pc.fill_null(trials[name], default))
    return trials
