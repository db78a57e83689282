"""Whether a live suite has enough distinct probes to show its floors with confidence. No model is called."""

from collections import Counter
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from litmus_pipeline.files.text import display_path
from litmus_pipeline.gating.bounds import lower_bound, more_probes_needed
from litmus_pipeline.gating.claims import Grounds
from litmus_pipeline.live.planning.sampling import Sampler
from litmus_pipeline.manifest.identity import distinct_probe_numbers
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.model.text import at_least, percent


def refuse_small_suite(suite: Suite, manifest: pa.Table, seeds: Iterable[int], grounds: Grounds) -> None:
    """Raise InputError if a category could not show its floor even if every one of its trials passed."""
    if not any(map(suite.confidence_of, suite.categories)):
        return
    rows = Counter(manifest["category"].to_pylist())
    distinct_rows = np.unique(distinct_probe_numbers(manifest, suite))
    distinct = Counter(manifest["category"].take(distinct_rows).to_pylist())
    drawn = fewest_probes_drawn(suite, manifest, seeds)
    problems = []
    for name, category in suite.categories.items():
        confidence = suite.confidence_of(name)
        if confidence is None:
            continue
        recall = grounds.recall_of(name)
        probes = drawn[name]
        if more := more_probes_needed(probes, probes, category.floor, confidence, recall):
            shown = at_least(lower_bound(probes, probes, confidence, recall), category.floor, digits=1)
            problem = (
                f"{display_path(suite.file)}: {name} needs {probes + more:,} distinct probes a seed to show "
                f"its floor of {percent(category.floor)} at {percent(confidence)} confidence"
            )
            if recall:
                problem += f", with a judge that caught {recall.caught:,} of {recall.failures:,} failures"
            problem += f". It has {probes:,}, which can show {shown}."
            if probes < distinct[name]:
                problem += " Its `trials` limits that."
            elif distinct[name] < rows[name]:
                problem += f" Its {rows[name]:,} rows count as that many, since some send the same."
            problems.append(problem)
    if problems:
        raise InputError("\n".join([*problems, "Add probes, or lower the floor. More seeds do not help."]))


def fewest_probes_drawn(suite: Suite, manifest: pa.Table, seeds: Iterable[int]) -> dict[str, int]:
    """Return, for each category, the distinct probes in the smallest cell that these seeds plan."""
    numbers = dict(
        zip(manifest["probe_id"].to_pylist(), distinct_probe_numbers(manifest, suite), strict=True)
    )
    sampler = Sampler(suite, manifest)
    cells = []
    for seed in seeds:
        drawn = {(trial.probe.category, numbers[trial.probe.probe_id]) for trial in sampler.plan(seed)}
        cells.append(Counter(category for category, _ in drawn))
    return {name: min(cell[name] for cell in cells) for name in suite.categories}
