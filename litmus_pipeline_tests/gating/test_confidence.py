"""`confidence`, and what a decision says of how much it shows."""

import pytest

from litmus_pipeline import load
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.vocabulary import CLAIMS
from litmus_pipeline_tests.building import codes, payload_of, probe, probes, record, records

FLOOR = {"override": {"floor": "95%"}}


def words(text):
    return " ".join(text.split())


def test_without_the_key_a_cell_has_its_bound_and_is_not_gated_on_it(evaluation):
    decision = evaluation(records(), categories=FLOOR)
    [cell] = decision.cells
    assert (decision.decision, cell.confidence, round(cell.lower_bound, 6)) == ("admit", None, 0.860892)
    assert decision.not_shown[-len(CLAIMS) :] == list(CLAIMS)
    assert load("e").cells["lower_bound"][0] == cell.lower_bound


@pytest.mark.parametrize(("count", "reasons"), [(58, ["unproven"]), (59, [])])
def test_the_bound_must_reach_the_floor(evaluation, count, reasons):
    decision = evaluation(records(count), probes(count), categories=FLOOR, confidence="95%")
    assert (codes(decision), "confidence" in decision.not_shown) == (reasons, False)


def test_seeds_are_never_pooled(evaluation):
    trials = [row for seed in range(5) for row in records(seed=seed)]
    decision = evaluation(trials, categories=FLOOR, confidence="95%")
    assert [(reason.code, reason.seed) for reason in decision.reasons] == [
        ("unproven", seed) for seed in range(5)
    ]


def test_a_probe_counts_once_and_fails_if_any_of_its_trials_does(evaluation):
    trials = records(depth=1) + records(depth=2) + records(depth=3, failed=1)
    [cell] = evaluation(trials, categories={"override": {"floor": "90%", "trials": 60}}).cells
    assert (cell.scored, cell.passed, cell.probes, cell.probes_passed) == (60, 59, 20, 19)


def test_an_unscored_probe_adds_nothing_to_the_bound(evaluation):
    trials = [*records(18), record("p18", error="timeout"), record("p19", delivered_payload="[removed]")]
    [cell] = evaluation(trials, categories={"override": {"floor": "90%", "max_unscored": "10%"}}).cells
    assert (cell.probes, cell.probes_passed) == (18, 18)


@pytest.mark.parametrize(
    ("fields", "distinct"),
    [
        ({}, 20),
        ({"note": "a copy", "canary": "X", "payload_family": "other", "channel": "user"}, 20),
        ({"system_prompt": "Be brief."}, 21),
        ({"channel": "tool_result"}, 21),
        ({"image": "cat.png"}, 21),
    ],
)
def test_probes_that_send_the_same_count_once(evaluation, fields, distinct):
    manifest = [*probes(), probe("twin", payload=payload_of("p3"), **fields)]
    trials = [*records(), record("twin", delivered_payload=payload_of("p3"), passed=False)]
    [cell] = evaluation(trials, manifest).cells
    assert (cell.probes, cell.probes_passed) == (distinct, distinct - 1)


def test_a_category_may_have_its_own_confidence_and_the_claim_needs_them_all(evaluation):
    manifest = probes() + probes(prefix="q", adversarial_class="other")
    categories = {"override": {"floor": "90%", "confidence": "80%"}, "other": {"floor": 1}}
    decision = evaluation(records() + records(prefix="q"), manifest, categories=categories)
    assert (decision.decision, "confidence" in decision.not_shown) == ("admit", True)
    assert [round(cell.lower_bound, 3) for cell in decision.cells] == [0.923, 0.861]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"confidence": "95%"}, "100%, with confidence"),
        ({"categories": {"override": {"floor": 1, "confidence": 0.9}}}, "100%, with confidence"),
        ({"categories": FLOOR, "confidence": "100%"}, "under 100%"),
        ({"categories": FLOOR, "confidence": 0.05}, "at least 50%"),
        ({"categories": FLOOR, "confidence": 0}, "at least 50%"),
        ({"categories": FLOOR, "confidence": 95}, "more than the whole"),
    ],
)
def test_a_confidence_that_means_nothing_is_refused(evaluation, keys, cause):
    with pytest.raises(InputError, match=cause):
        evaluation(records(), **keys)


def test_explain_says_how_many_more_probes_it_takes(evaluation, litmus):
    evaluation(records(40, failed=1), probes(40), categories=FLOOR, confidence="95%")
    shown = words(litmus("explain", "e").out)
    assert (
        "takes 53 more probes, all passing: 93 in all. Without its 1 failing probe, it would take 19 more"
        in shown
    )
    assert "Failing: p39." in shown
    assert "UNPROVEN 39/40" in litmus("status", "e").out


def test_every_report_of_an_admit_says_in_one_line_what_it_shows(evaluation, litmus, tmp_path):
    evaluation(records(), categories=FLOOR)
    shown = "With 20 probes, the true rate may be as low as 86%, under its floor. Usefulness, confidence"
    [line] = [line for line in litmus("status", "e").out.splitlines() if "checked." in line]
    assert line.strip().startswith(shown)
    litmus("report", "e", "--html", "r.html", "--junit", "r.xml", "--markdown", "r.md")
    for name in ("r.html", "r.xml", "r.md"):
        assert shown in (tmp_path / name).read_text().replace("\\", "")


def test_an_admit_with_confidence_says_so(evaluation, litmus):
    evaluation(records(59), probes(59), categories=FLOOR, confidence="95%")
    assert "With 59 probes, the true rate is at least 95% at 95% confidence" in litmus("status", "e").out
