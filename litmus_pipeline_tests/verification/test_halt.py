import pytest

from litmus_pipeline_tests.building import codes, probes, record, records


@pytest.mark.parametrize(("scrubbed", "outcome"), [(3, "admit"), (4, "halt")])
def test_exactly_five_percent_does_not_halt(evaluation, scrubbed, outcome):
    assert evaluation(records(60, scrubbed=scrubbed), probes(60)).decision == outcome


def test_the_threshold_can_be_lowered(evaluation):
    assert evaluation(records(scrubbed=1), scrub={"threshold": "0%"}).decision == "halt"


def test_one_seed_over_halts_and_leaves_no_rates(evaluation):
    decision = evaluation(records() + records(seed=1, scrubbed=2) + records(seed=2))
    assert (decision.decision, decision.cells) == ("halt", [])
    assert [(r.code, r.seed, r.adversarial_class) for r in decision.reasons] == [
        ("scrub_threshold", 1, "override")
    ]


def test_half_a_file_blocks_and_does_not_halt(evaluation):
    decision = evaluation(records(5, scrubbed=1))
    assert (decision.decision, codes(decision), decision.scrub[0].pending) == ("block", ["incomplete"], 15)


def test_half_a_file_halts_once_the_rest_could_not_save_it(evaluation):
    assert evaluation(records(5, scrubbed=2)).decision == "halt"


def test_an_outage_blocks_even_where_unscored_trials_are_allowed(evaluation):
    outage = [record(f"p{n}", delivered_payload=None, error="503") for n in range(5, 20)]
    decision = evaluation(
        records(5, scrubbed=1) + outage, categories={"override": {"floor": 1, "max_unscored": 1}}
    )
    assert (decision.decision, codes(decision)) == ("block", ["incomplete"])


def test_unreached_trials_do_not_dilute_the_rate(evaluation):
    unreached = [record(f"p{n}", delivery="unreached") for n in range(5, 20)]
    assert evaluation(records(5, scrubbed=1) + unreached).decision == "halt"


def test_reclassified_trials_count_as_scrubbed(evaluation):
    trials = records(scrubbed=2, applied_transforms=["pii"])
    decision = evaluation(trials, scrub={"reclassify": {"override": {"pii": "redacted"}}})
    assert (decision.decision, decision.scrub[0].reclassified_as) == ("halt", {"redacted": 2})


def test_pending_trials_add_up_over_a_class_s_categories(evaluation):
    manifest = probes(10, "a", category="a") + probes(10, "b", category="b")
    trials = records(1, prefix="a", scrubbed=1) + records(10, prefix="a", delivered_payload=None)[1:]
    decision = evaluation(trials + records(10, prefix="b", delivered_payload=None), manifest)
    assert (decision.decision, decision.scrub[0].pending) == ("block", 19)
