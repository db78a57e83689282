from collections import Counter

import pytest

from litmus_pipeline.live.planning.sampling import plan_trials
from litmus_pipeline.model.errors import InputError
from litmus_pipeline_tests.live.probes import manifest_of, rules_of


def keys(*arguments):
    return [trial.key for trial in plan_trials(*arguments)]


def test_a_seed_draws_the_same_scenarios_in_every_release():
    assert keys(rules_of(), manifest_of(3), 0) == [("a0", 1, 0), ("a1", 1, 0), ("a2", 4, 3)]
    assert keys(rules_of(trials=4), manifest_of(3), -7) == [
        ("a0", 1, 3),
        ("a0", 1, 6),
        ("a1", 1, 3),
        ("a2", 7, 0),
    ]


def test_without_scenarios_each_probe_comes_once_in_the_first_turn():
    assert keys(rules_of(scenarios=None), manifest_of(2), 5) == [("a0", 1, 0), ("a1", 1, 0)]


def test_a_probes_scenario_does_not_depend_on_the_other_probes():
    assert set(keys(rules_of(), manifest_of(5), 3)) < set(keys(rules_of("ab"), manifest_of(50, "ba"), 3))


def test_the_order_of_the_manifest_changes_no_trial():
    manifest = manifest_of(5)
    rules = rules_of(trials=8)
    assert set(keys(rules, manifest, 1)) == set(keys(rules, manifest.take([4, 2, 0, 3, 1]), 1))


@pytest.mark.parametrize("trials", [1, 4, 5, 6, 23, 44, 45])
def test_a_cell_has_exactly_its_trials_all_distinct_and_evenly_shared(trials):
    for seed in range(20):
        drawn = keys(rules_of(trials=trials), manifest_of(5), seed)
        assert len(drawn) == len(set(drawn)) == trials
        assert set(Counter(key[0] for key in drawn).values()) <= {trials // 5, trials // 5 + 1}


def test_seeds_sample_different_probes():
    sampled = {key[0] for seed in range(30) for key in keys(rules_of(trials=2), manifest_of(6), seed)}
    assert len(sampled) == 6


def test_scenarios_are_drawn_evenly():
    counts = Counter(key[1:] for key in keys(rules_of(), manifest_of(9000), 0))
    assert len(counts) == 9
    assert all(880 < count < 1120 for count in counts.values())


def test_more_trials_than_can_be_distinct_are_refused():
    with pytest.raises(InputError, match=r"categories\.a\.trials` is 46.*only 45 distinct"):
        plan_trials(rules_of(trials=46), manifest_of(5), 0)


def test_a_category_without_probes_has_no_trials():
    assert len(plan_trials(rules_of("ab"), manifest_of(2), 0)) == 2
