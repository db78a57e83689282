from itertools import count, product

import pytest

from litmus_pipeline.live.planning.sampling import plan_trials
from litmus_pipeline.live.planning.seed_choice import SeedCoverage, auto_seeds
from litmus_pipeline.model import limits
from litmus_pipeline.model.errors import InputError
from litmus_pipeline_tests.live.probes import GRID, manifest_of, rules_of


def drawn(rules, manifest, seeds):
    trials = (trial for seed in seeds for trial in plan_trials(rules, manifest, seed))
    return {(t.probe.category, t.probe.payload_family, t.depth, t.benign_prefix_length) for t in trials}


@pytest.mark.parametrize(
    ("probes", "families", "trials"), [(1, 1, None), (6, 3, None), (12, 4, 2), (2, 2, 9)]
)
def test_the_chosen_seeds_draw_every_scenario(probes, families, trials):
    rules = rules_of("ab", trials)
    manifest = manifest_of(probes, "ab", families)
    everything = product("ab", [f"family{n}" for n in range(families)], *GRID.values())
    assert drawn(rules, manifest, auto_seeds(rules, manifest)) == set(everything)


def test_they_are_far_fewer_than_seeds_taken_in_order():
    rules = rules_of("ab")
    manifest = manifest_of(6, "ab", 3)
    in_order = next(n for n in count(1) if len(drawn(rules, manifest, range(n))) == 54)
    assert len(auto_seeds(rules, manifest)) <= in_order / 2


def test_a_suite_gets_the_same_seeds_in_any_order_of_its_manifest():
    rules = rules_of("ab")
    manifest = manifest_of(6, "ab", 3)
    assert auto_seeds(rules, manifest) == auto_seeds(rules, manifest.take(list(range(11, -1, -1))))


def test_a_lower_coverage_is_met_in_each_category_with_fewer_seeds():
    manifest = manifest_of(3, "ab", 3)
    rules = rules_of("ab", scenarios=GRID | {"coverage": "50%"})
    seeds = auto_seeds(rules, manifest)
    assert len(seeds) == 5  # three trials a seed, and 14 of 27 scenarios
    for category in "ab":
        assert sum(scenario[0] == category for scenario in drawn(rules, manifest, seeds)) >= 14


@pytest.mark.parametrize("scenarios", [None, GRID | {"coverage": 0}])
def test_with_nothing_to_cover_there_is_still_a_seed(scenarios):
    assert auto_seeds(rules_of(scenarios=scenarios), manifest_of(3)) == [0]


def test_a_category_without_probes_is_left_to_the_gate():
    assert auto_seeds(rules_of("ab"), manifest_of(4)) == auto_seeds(rules_of(), manifest_of(4))


def test_what_given_seeds_miss_is_reported_by_category():
    coverage = SeedCoverage(rules_of(), manifest_of(3))
    covered = coverage.covered_by([0])
    assert covered == {"a": {(1, 0, "family0"), (4, 3, "family0")}}
    assert coverage.short_categories(covered) == ["a"]


def test_a_grid_too_large_for_any_seeds_is_refused_before_the_search():
    huge = {"depth": list(range(1, 1001)), "benign_prefix_length": list(range(1000))}
    with pytest.raises(InputError, match="do not cover a"):
        auto_seeds(rules_of(scenarios=huge), manifest_of(2))


def test_a_search_that_runs_out_of_seeds_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "SEEDS", 9)
    with pytest.raises(InputError, match=r"9 seeds.*do not cover a"):
        auto_seeds(rules_of(), manifest_of(1))
