"""Classes so small that one rewritten trial halts the evaluation."""

from collections.abc import Mapping
from fractions import Fraction
from math import ceil

from litmus_pipeline.verification.scrub_rate import exceeds

_NAMED = 10


def small_class_warning(trials: Mapping[str, int], threshold: Fraction) -> str | None:
    """`trials` is how many each class has under one seed. With a threshold of 0, no size would help."""
    small = [f"{name} ({count})" for name, count in sorted(trials.items()) if exceeds(1, count, threshold)]
    if not small or not threshold:
        return None
    others = f" and {len(small) - _NAMED} more" if len(small) > _NAMED else ""
    return (
        f"A single rewrite halts the evaluation in a class of under {ceil(1 / threshold)} trials: "
        f"{', '.join(small[:_NAMED])}{others}."
    )
