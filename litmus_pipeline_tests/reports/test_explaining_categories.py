"""What `litmus explain` says of a block where the suite has several categories."""

import pytest

from litmus_pipeline_tests.building import probes, records
from litmus_pipeline_tests.reports.making import words

MANIFEST = probes(100) + probes(10, "s", category="small")


@pytest.mark.parametrize(("failed", "small_meets_it"), [(2, True), (3, False)])
def test_each_categorys_mean_is_said_to_meet_its_floor_only_if_it_does(
    evaluation, litmus, failed, small_meets_it
):
    trials = records(100) + records(10, 0, "s") + records(100, 1) + records(10, 1, "s", failed=failed)
    evaluation(trials, MANIFEST, categories={"override": {"floor": 0.9}, "small": {"floor": 0.9}})
    text = words(litmus("explain", "e").out)
    assert "A gate on the mean would have admitted" in text
    assert ("Each category's mean over the seeds meets its floor too" in text) == small_meets_it


def test_only_a_category_that_lacks_a_scenario_is_said_to_lack_it(evaluation, litmus):
    trials = records(100, depth=1) + records(100, 1, depth=7)
    trials += records(10, 0, "s", depth=1) + records(10, 1, "s", depth=1)
    evaluation([row | {"benign_prefix_length": 0} for row in trials], MANIFEST, scenarios={"depth": [1, 7]})
    text = words(litmus("explain", "e").out)
    assert "small has no scored trial in 1 of 2 scenarios" in text
    assert "override has no scored trial" not in text
