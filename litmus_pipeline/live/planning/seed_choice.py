"""Which scenarios a set of seeds covers, and a small set that covers enough. No model is called.

The search is a greedy set cover, restarted from several first seeds. It has no clock and no randomness,
so a suite gets the same seeds on any machine.
"""

from collections.abc import Iterable
from math import ceil

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from litmus_pipeline.gating.coverage import Scenario, required_scenarios
from litmus_pipeline.live.planning.sampling import Sampler
from litmus_pipeline.model import limits
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.suite import Rules, Scenarios
from litmus_pipeline.verification.completeness import expectations_of

Covered = dict[str, set[Scenario]]
"""Scenarios, by category."""

_CANDIDATES = 256
_PLANNED_TRIALS = 200_000
"""A large suite gets fewer candidates and fewer restarts, so that the search takes seconds."""
_RESTARTS = 64
_GREEDY_STEPS = 2_000


class SeedCoverage:
    """What the seeds of one suite draw. The gate counts the same scenarios, but only of scored trials."""

    def __init__(self, rules: Rules, manifest: pa.Table) -> None:
        self._sampler = Sampler(rules, manifest)
        scenarios = rules.scenarios or Scenarios()
        grid = len(scenarios.depth) * len(scenarios.benign_prefix_length)
        expected = expectations_of(rules, manifest)
        self.trials_a_seed = sum(category.trials for category in expected.values())
        self.needed = {
            name: ceil(scenarios.coverage * grid * len(e.families)) for name, e in expected.items()
        }
        for name, category in expected.items():
            if self.needed[name] > category.trials * limits.SEEDS:
                raise _out_of_reach(name)
        self.required: Covered = {
            name: required_scenarios(scenarios, e.families) for name, e in expected.items()
        }

    def covered_by(self, seeds: Iterable[int]) -> Covered:
        covered: Covered = {name: set() for name in self.required}
        for seed in seeds:
            for trial in self._sampler.plan(seed):
                scenario = Scenario(trial.depth, trial.benign_prefix_length, trial.probe.payload_family)
                covered[trial.probe.category].add(scenario)
        return covered

    def short_categories(self, covered: Covered) -> list[str]:
        return [name for name, needed in self.needed.items() if len(covered[name]) < needed]

    def smallest_cover(self) -> list[int]:
        draws = self._candidates()
        if not self.short_categories(draws[-1]):
            return [len(draws) - 1]
        search = _Greedy(draws, self.needed)
        best = search.cover_from(0)
        for first in range(1, min(len(draws), _RESTARTS, _GREEDY_STEPS // len(best))):
            best = min(best, search.cover_from(first), key=len)
        return sorted(best)

    def _candidates(self) -> list[Covered]:
        """What seeds 0, 1, 2, ... draw: plenty that cover together, or up to one that covers alone."""
        plenty = min(_CANDIDATES, _PLANNED_TRIALS // max(self.trials_a_seed, 1))
        draws: list[Covered] = []
        together = self.covered_by([])
        for seed in range(limits.SEEDS):
            draws.append(self.covered_by([seed]))
            for name, scenarios in draws[-1].items():
                together[name] |= scenarios
            if not self.short_categories(together if len(draws) >= plenty else draws[-1]):
                return draws
        raise _out_of_reach(self.short_categories(together)[0])


class _Greedy:
    def __init__(self, draws: list[Covered], needed: dict[str, int]) -> None:
        self._needed = needed
        self._drawn = {name: _incidence([covered[name] for covered in draws]) for name in needed}

    def cover_from(self, first: int) -> list[int]:
        """Add the seed that brings most of what is still needed, until nothing is."""
        unseen = {name: np.ones(drawn.shape[1], np.int32) for name, drawn in self._drawn.items()}
        chosen = [first]
        while True:
            gains: np.ndarray = np.zeros(1, np.int32)
            for name, drawn in self._drawn.items():
                unseen[name][drawn.indices[drawn.indptr[chosen[-1]] : drawn.indptr[chosen[-1] + 1]]] = 0
                lacking = max(self._needed[name] - int((unseen[name] == 0).sum()), 0)
                gains = gains + np.minimum(drawn @ unseen[name], lacking)
            if not gains.any():
                return chosen
            chosen.append(int(gains.argmax()))


def _incidence(draws: list[set[Scenario]]) -> csr_array:
    """A row for each seed, and a column for each scenario that any of them drew."""
    numbers: dict[Scenario, int] = {}
    columns = [numbers.setdefault(scenario, len(numbers)) for drawn in draws for scenario in drawn]
    row_starts = np.cumsum([0, *map(len, draws)])
    return csr_array((np.ones(len(columns), np.int32), columns, row_starts), (len(draws), len(numbers)))


def _out_of_reach(category: str) -> InputError:
    return InputError(
        f"`scenarios`: {limits.SEEDS:,} seeds, an evaluation's limit, do not cover {category}. "
        "List fewer depths or prefix lengths, lower `coverage`, or raise the category's `trials`."
    )


def auto_seeds(rules: Rules, manifest: pa.Table) -> list[int]:
    """What `seeds: auto` stands for."""
    return SeedCoverage(rules, manifest).smallest_cover()
