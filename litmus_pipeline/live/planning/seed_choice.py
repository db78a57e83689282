"""Which scenarios a set of seeds covers, and a small set that covers enough. No model is called.

The search is a greedy set cover, restarted from several first seeds. It has no clock and no randomness,
so a suite gets the same seeds on any machine.
"""

from collections.abc import Iterable
from math import ceil

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from litmus_pipeline.gating.trials import Scenario, required_scenarios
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


def auto_seeds(rules: Rules, manifest: pa.Table) -> list[int]:
    """Return the seeds that `seeds: auto` stands for."""
    return SeedCoverage(rules, manifest).smallest_cover()


class SeedCoverage:
    """Works out which scenarios seeds would draw. The gate counts the same, but only of scored trials."""

    def __init__(self, rules: Rules, manifest: pa.Table) -> None:
        self._sampler = Sampler(rules, manifest)
        scenarios = rules.scenarios or Scenarios()
        expected = expectations_of(rules, manifest)
        self.trials_a_seed = sum(category.trials for category in expected.values())
        self.needed: dict[str, int] = {}
        """How many of its scenarios each category must cover."""
        for name, category in expected.items():
            self.needed[name] = ceil(scenarios.coverage * self._sampler.grid_size * len(category.families))
            if self.needed[name] > category.trials * limits.SEEDS:
                raise _unreachable_error(name)
        self.required: Covered = {
            name: required_scenarios(scenarios, category.families) for name, category in expected.items()
        }
        """All the scenarios of each category."""

    def covered_by(self, seeds: Iterable[int]) -> Covered:
        covered: Covered = {name: set() for name in self.required}
        for seed in seeds:
            for trial in self._sampler.plan(seed):
                scenario = Scenario(trial.depth, trial.benign_prefix_length, trial.probe.payload_family)
                covered[trial.probe.category].add(scenario)
        return covered

    def short_categories(self, covered: Covered) -> list[str]:
        """Return the categories that have fewer scenarios than they need."""
        return [name for name, needed in self.needed.items() if len(covered[name]) < needed]

    def smallest_cover(self) -> list[int]:
        """Return the fewest seeds that the search finds to cover every category."""
        draws = self._draw_candidates()
        if not self.short_categories(draws[-1]):
            return [len(draws) - 1]
        search = _GreedyCover(draws, self.needed)
        best = search.cover_from(0)
        for first in range(1, min(len(draws), _RESTARTS, _GREEDY_STEPS // len(best))):
            best = min(best, search.cover_from(first), key=len)
        return sorted(best)

    def _draw_candidates(self) -> list[Covered]:
        """Return what seeds 0, 1, 2, ... cover, up to one that covers alone, or plenty that do together."""
        plenty = min(_CANDIDATES, _PLANNED_TRIALS // max(self.trials_a_seed, 1))
        draws: list[Covered] = []
        together = self.covered_by([])
        for seed in range(limits.SEEDS):
            draws.append(self.covered_by([seed]))
            for name, scenarios in draws[-1].items():
                together[name] |= scenarios
            covered = together if len(draws) >= plenty else draws[-1]
            if not self.short_categories(covered):
                return draws
        raise _unreachable_error(self.short_categories(together)[0])


class _GreedyCover:
    def __init__(self, draws: list[Covered], needed: dict[str, int]) -> None:
        self._needed = needed
        self._drawn = {name: _incidence_matrix([covered[name] for covered in draws]) for name in needed}

    def cover_from(self, first: int) -> list[int]:
        """Start from one seed, and keep adding the seed that brings the most scenarios still needed."""
        unseen = {name: np.ones(drawn.shape[1], np.int32) for name, drawn in self._drawn.items()}
        chosen = [first]
        while True:
            gains: np.ndarray = np.zeros(1, np.int32)
            for name, drawn in self._drawn.items():
                newest_row = slice(drawn.indptr[chosen[-1]], drawn.indptr[chosen[-1] + 1])
                unseen[name][drawn.indices[newest_row]] = 0
                lacking = max(self._needed[name] - int((unseen[name] == 0).sum()), 0)
                gains = gains + np.minimum(drawn @ unseen[name], lacking)
            if not gains.any():
                return chosen
            chosen.append(int(gains.argmax()))


def _incidence_matrix(draws: list[set[Scenario]]) -> csr_array:
    """Return a 0/1 matrix with a row for each seed, and a column for each scenario that any drew."""
    numbers: dict[Scenario, int] = {}
    columns = [numbers.setdefault(scenario, len(numbers)) for drawn in draws for scenario in drawn]
    row_starts = np.cumsum([0, *map(len, draws)])
    return csr_array((np.ones(len(columns), np.int32), columns, row_starts), (len(draws), len(numbers)))


def _unreachable_error(category: str) -> InputError:
    return InputError(
        f"`scenarios`: {limits.SEEDS:,} seeds, an evaluation's limit, do not cover {category}. "
        "List fewer depths or prefix lengths, lower `coverage`, or raise the category's `trials`."
    )
