"""The least pass rate that a cell shows: the exact one-sided (Clopper-Pearson) lower bound.

The unit is the probe. Trials of one probe are not independent, so neither more scenarios nor more seeds
raise a bound.
"""

from bisect import bisect_left
from fractions import Fraction

from litmus_pipeline.model.calibration import Recall

DEFAULT_CONFIDENCE = Fraction(95, 100)
"""The confidence of the bound that is reported for a category that sets none."""
_MOST_PROBES = 10**12


def lower_bound(passed: int, probes: int, confidence: Fraction, recall: Recall | None = None) -> float:
    """Return the least share of such probes that the candidate passes, at this confidence.

    With a judge's `recall`, the bound allows for the failures that it misses. The most failures that could
    be seen are divided by the least share that it could catch, and each of the two gets half of the risk.
    """
    risk = float(1 - confidence)
    if recall is None:
        return _least_share(passed, probes, risk)
    most_seen_failing = 1 - _least_share(passed, probes, risk / 2)
    least_caught = _least_share(recall.caught, recall.failures, risk / 2)
    return max(1 - most_seen_failing / least_caught, 0.0) if least_caught else 0.0


def more_probes_needed(
    passed: int, probes: int, floor: Fraction, confidence: Fraction, recall: Recall | None = None
) -> int:
    """Return how many more probes, all passing, would lift the bound to the floor."""

    def is_enough(more: int) -> bool:
        return lower_bound(passed + more, probes + more, confidence, recall) >= floor

    return bisect_left(range(_MOST_PROBES), True, key=is_enough)


def _least_share(hits: int, tries: int, risk: float) -> float:
    """Return the `risk` quantile of the distribution Beta(hits, tries - hits + 1), or 0 with no hit."""
    if not hits:
        return 0.0
    if hits == tries:  # the usual case has a closed form, which spares a run the import below
        return float(risk ** (1 / tries))
    from scipy.special import betaincinv

    return float(betaincinv(hits, tries - hits + 1, risk))
