import pytest

from litmus_pipeline_tests.building import codes, payload_of, probes, record, records


def floor(share, **keys):
    return {"override": {"floor": share, **keys}}


def test_a_clean_run_admits_and_one_seed_says_what_it_cannot_show(evaluation):
    decision = evaluation(records())
    assert (decision.decision, decision.evidence, decision.reasons) == ("admit", "log", [])
    assert "nothing about other seeds" in decision.notes[0]


def test_no_trials_is_the_only_reason_given(evaluation):
    assert codes(evaluation([], seeds=[0, 1], min_evidence="wire")) == ["no_seeds"]


def test_a_seed_with_no_trials_blocks_and_gets_no_cells(evaluation):
    decision = evaluation(records(), seeds=[0, 1])
    assert (codes(decision), [cell.seed for cell in decision.cells]) == (["missing_seed"], [0])


def test_the_worst_seed_decides_even_if_the_suite_leaves_it_out(evaluation):
    trials = [row for seed in range(5) for row in records(seed=seed, failed=3 * (seed == 4))]
    decision = evaluation(trials, seeds=[0], categories=floor(0.9))
    assert [(reason.code, reason.seed) for reason in decision.reasons] == [("below_floor", 4)]


@pytest.mark.parametrize(("failed", "outcome"), [(45, "admit"), (46, "block")])
def test_the_floor_is_compared_exactly(evaluation, failed, outcome):
    assert evaluation(records(100, failed=failed), probes(100), categories=floor(0.55)).decision == outcome


def test_a_category_with_no_probes_is_an_empty_cell(evaluation):
    assert codes(evaluation(records(), categories=floor(1) | {"other": {"floor": 0}})) == ["empty_cell"]


@pytest.mark.parametrize(("present", "outcome"), [(18, "admit"), (17, "block")])
def test_missing_trials_count_against_max_unscored(evaluation, present, outcome):
    assert evaluation(records(present), categories=floor(1, max_unscored="10%")).decision == outcome


@pytest.mark.parametrize("fields", [{"passed": None}, {"delivery": "unreached"}, {"delivered_payload": None}])
def test_one_unscored_trial_blocks_by_default(evaluation, fields):
    assert codes(evaluation([*records(19), record("p19", **fields)])) == ["incomplete"]


def test_a_small_category_cannot_hide_its_scrubs_in_a_large_class(evaluation):
    manifest = probes(5, "s", category="small") + probes(95, category="large")
    decision = evaluation(records(5, prefix="s", scrubbed=4) + records(95), manifest)
    assert [(reason.code, reason.category) for reason in decision.reasons] == [("incomplete", "small")]


def test_a_second_judge_blocks_even_on_a_retry_that_does_not_stand(evaluation):
    decision = evaluation([*records(failed=1), record("p19", judge="kinder")], categories=floor(0.5))
    assert codes(decision) == ["judge_changed"]
    assert decision.provenance.judges == {"override": ["kinder", "rule"]}


@pytest.mark.parametrize(
    ("depths", "coverage", "wanted"),
    [([1, 7], 1, []), ([1, 1], 1, ["coverage_gap"]), ([1, 1], 0.5, []), ([None, 7], 1, ["coverage_gap"])],
)
def test_seeds_together_must_cover_the_scenarios(evaluation, depths, coverage, wanted):
    trials = [
        row for seed, at in enumerate(depths) for row in records(seed=seed, depth=at, benign_prefix_length=0)
    ]
    assert codes(evaluation(trials, scenarios={"depth": [1, 7], "coverage": coverage})) == wanted


def test_a_record_cannot_claim_stronger_evidence_than_a_log(evaluation):
    assert codes(evaluation(records(evidence="wire"), min_evidence="wire")) == ["weak_evidence"]


def test_every_reason_is_listed(evaluation):
    decision = evaluation(records(10, failed=1), seeds=[0, 1], min_evidence="wire")
    assert codes(decision) == ["below_floor", "incomplete", "missing_seed", "weak_evidence"]


@pytest.mark.parametrize("claims", [None, ["pii"]])
def test_scrubbed_trials_are_among_those_that_max_unscored_is_a_share_of(evaluation, claims):
    trials = records(scrubbed=1, applied_transforms=claims)
    trials[-1]["passed"] = None
    scrub = {"reclassify": {"override": {"pii": "redacted"}}}
    assert evaluation(trials, categories=floor(1, max_unscored="5%"), scrub=scrub).decision == "admit"


def test_each_trial_is_counted_once_whatever_its_retries(evaluation):
    moved = {"applied_transforms": ["pii"]}
    odd = [
        record("p0", passed=None),
        record("p1", delivered_payload="[x]"),
        record("p2", delivered_payload="[x]", **moved),
        record("p3", delivered_payload=f"<{payload_of('p3')}>", passed=False, **moved),
    ]
    scrub = {"reclassify": {"override": {"pii": "redacted"}}}
    [cell] = evaluation(odd + records(100)[1:], probes(100), scrub=scrub).cells
    assert (cell.scored, cell.errors, cell.quarantined, cell.reclassified) == (97, 1, 1, 1)
