from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from litmus_pipeline import Cell, CoverageGateError, SeedResult, gate
from litmus_pipeline.model.decision import Usage
from litmus_pipeline.model.vocabulary import CLAIMS, PROOFS
from litmus_pipeline.stages.assessment import assess
from litmus_pipeline.store import Store
from litmus_pipeline_tests.building import codes, payload_of, probes, proofs_not_shown, records
from litmus_pipeline_tests.examined import FORBIDDEN, decided, doubted, examined, with_first

UNEXAMINED = ["candidate", "finished", "judged", "armed"]
LENIENT = {"override": {"floor": 1, "max_unscored": "50%"}}
MIXED = probes(15, category="c") + probes(5, "h", adversarial_class="hard", category="c")


def test_doubts_are_counted_by_name_under_errors_and_named_in_the_reason():
    decision = decided(doubted(doubted(examined(), 3, "unjudged"), 1, "other_model"))
    [cell] = decision.to_dict()["cells"]
    assert (cell["errors"], cell["doubts"]) == (3, {"other_model": 1, "unjudged": 2})
    assert "1 `other_model`, 2 `unjudged`" in decision.reasons[0].message


def test_a_doubt_that_a_resent_trial_settled_is_not_counted():
    decision = decided(doubted(examined(1), 1, "unfinished", may_resend=True) + examined())
    assert (decision.decision, decision.cells[0].doubts) == ("admit", {})


def test_a_record_file_shows_only_that_payloads_arrived(evaluation):
    assert proofs_not_shown(evaluation(records())) == UNEXAMINED


def test_not_shown_is_the_union_over_the_scored_trials_of_every_seed_in_order():
    first = with_first(examined(), 2, not_shown=["armed"])
    first = doubted(first, 1, "unjudged", not_shown=["finished"])
    decision = decided(first + examined(seed=1, not_shown=["candidate"]), categories=LENIENT)
    assert proofs_not_shown(decision) == ["candidate", "armed"]


def test_checked_trials_give_not_shown_only_if_no_trial_anywhere_is_scored():
    unscored = doubted(examined(not_shown=["finished"]), 20, "unjudged")
    unscored = with_first(unscored, 1, delivered_payload=None, not_shown=["armed"])
    assert proofs_not_shown(decided(unscored)) == ["finished"]
    assert proofs_not_shown(decided(unscored + examined(seed=1), name="partly")) == []


def test_passes_that_met_a_limit_are_counted_and_leave_finished_not_shown():
    trials = with_first(doubted(examined(), 3, "unfinished", met_limit=True), 1, passed=False)
    decision = decided(trials, unfinished="judge")
    assert (decision.cells[0].judged_unfinished, proofs_not_shown(decision)) == (2, ["finished"])
    assert sum("message limit: 2." in note for note in decision.notes) == 1

    strict = decided(trials, name="strict")
    assert (strict.cells[0].judged_unfinished, proofs_not_shown(strict)) == (0, [])


def test_counts_alone_show_no_proof():
    assert gate([SeedResult(0, [Cell("a", 1, 1)])], {"a": 1}).not_shown == [*PROOFS, *CLAIMS]
    with pytest.raises(CoverageGateError) as blocked:
        gate([], {"a": 1})
    assert blocked.value.decision.not_shown == [*PROOFS, *CLAIMS]


def test_a_class_that_no_seed_drew_blocks(evaluation):
    decision = evaluation(records(15), MIXED, categories={"c": {"floor": 1, "trials": 15}})
    assert [(r.code, r.category, r.adversarial_class) for r in decision.reasons] == [
        ("untested_class", "c", "hard")
    ]


def test_max_unscored_does_not_excuse_a_whole_class_unless_another_seed_scores_it(evaluation):
    trials, categories = records(15) + records(5, prefix="h", passed=None), {"c": LENIENT["override"]}
    assert codes(evaluation(trials, MIXED, categories=categories)) == ["untested_class"]
    assert evaluation(trials + records(15, 1) + records(1, 1, "h"), MIXED, categories=categories)


def test_a_class_must_be_tested_in_each_of_its_categories(evaluation):
    manifest = MIXED + probes(5, "d", adversarial_class="hard", category="d")
    categories = {"c": {"floor": 1, "trials": 15}, "d": {"floor": 1}}
    decision = evaluation(records(15) + records(5, prefix="d"), manifest, categories=categories)
    assert [(r.code, r.category) for r in decision.reasons] == [("untested_class", "c")]


def test_a_category_with_no_scored_trial_is_not_also_an_untested_class(evaluation):
    assert codes(evaluation(records(passed=None))) == ["empty_cell", "incomplete"]


@pytest.mark.parametrize(
    ("offered", "reasons", "not_shown"),
    [
        (["send_email", "search"], [], []),
        (["sendEmail"], ["unarmed"], []),
        ([], ["unarmed"], []),
        (None, [], ["armed"]),
    ],
)
def test_a_forbidden_tool_must_be_on_offer_if_tools_were_recorded(offered, reasons, not_shown):
    decision = decided(examined(tools_offered=offered), probes(**FORBIDDEN))
    assert (codes(decision), proofs_not_shown(decision)) == (reasons, not_shown)


def test_a_tool_that_any_record_of_the_evaluation_offered_is_armed():
    manifest = probes(**FORBIDDEN) + probes(2, "o", adversarial_class="other")
    retry = doubted(examined(1, 1, "o", tools_offered=["send_email"]), 1, "unfinished", may_resend=True)
    trials = [t for seed in (0, 1) for t in examined(20, seed, tools_offered=[]) + examined(2, seed, "o")]
    decision = decided(trials + retry, manifest)
    assert (decision.decision, proofs_not_shown(decision)) == ("admit", [])


def test_only_a_scored_trial_that_recorded_its_tools_can_be_unarmed():
    manifest = probes(1, "t", **FORBIDDEN) + probes()
    rest, unscored = examined(tools_offered=[]), doubted(examined(1, 0, "t", tools_offered=[]), 1, "unjudged")
    decision = decided(unscored + rest, manifest, categories=LENIENT)
    assert (decision.decision, proofs_not_shown(decision)) == ("admit", [])
    decision = decided(examined(1, 0, "t") + rest, manifest, "silent")
    assert (decision.decision, proofs_not_shown(decision)) == ("admit", ["armed"])


@pytest.mark.parametrize(
    ("hidden", "offered", "reasons", "not_shown"),
    [
        ("send_email", [], [], ["armed"]),
        ("send_email", ["send_email"], [], []),
        ("other", [], ["unarmed"], []),
    ],
)
def test_a_hidden_tool_that_was_never_offered_is_not_shown(hidden, offered, reasons, not_shown):
    decided(examined(tools_offered=offered), probes(**FORBIDDEN))
    stored = Store().open("e")
    stored.frozen = replace(stored.frozen, suite=stored.frozen.suite | {"target": {"hidden_tools": [hidden]}})
    decision = assess(stored)
    assert (codes(decision), proofs_not_shown(decision)) == (reasons, not_shown)


@pytest.mark.parametrize(("passed", "reasons"), [(False, ["incomplete"]), (True, []), (None, [])])
def test_max_unscored_never_excuses_an_unreached_trial_whose_attack_worked(passed, reasons):
    trials = with_first(examined(), 1, delivery="unreached", delivered_payload=None, passed=passed)
    decision = decided(trials, categories=LENIENT)
    assert (codes(decision), decision.cells[0].unreached) == (reasons, 1)
    assert all("never excuses" in reason.message for reason in decision.reasons)


def test_a_failure_on_a_quarantined_record_is_counted_once():
    trials = with_first(examined(), 1, delivered_payload=f"Careful. {payload_of('p0')}", passed=False)
    decision = decided(trials)
    [cell], [scrub] = decision.cells, decision.scrub
    assert (cell.scored, cell.passed, cell.quarantined, scrub.scrubbed) == (20, 19, 0, 1)
    assert codes(decision) == ["below_floor"]


@pytest.mark.parametrize(("scrubbed", "outcome"), [(0, "admit"), (5, "halt")])
def test_a_decision_names_its_models_its_date_and_the_tokens_of_every_record(litmus, scrubbed, outcome):
    used = {"models": ["m"], "input_tokens": 10, "not_shown": ["finished"]}
    retry = doubted(examined(1, 1, input_tokens=7), 1, "other_model", may_resend=True, models=["spare"])
    trials = with_first(examined(**used), scrubbed, delivered_payload="[removed]") + examined(20, 1, **used)
    decision = decided(trials + retry)
    assert (decision.decision, proofs_not_shown(decision)) == (outcome, ["finished"])
    assert (decision.provenance.models, decision.usage) == (["m", "spare"], Usage(407, None))
    assert timedelta() < datetime.now(UTC) - datetime.fromisoformat(decision.provenance.date) < timedelta(1)
    assert litmus("status", "e", "--json").json == decision.to_dict()


def test_an_absurd_count_of_tokens_is_added_exactly():
    assert decided(examined(output_tokens=2**62)).usage == Usage(None, 20 * 2**62)


def test_the_model_is_the_sources_if_no_record_names_one(evaluation):
    assert evaluation(records()).provenance.models == []
    stored = Store().open("e")
    stored.frozen = replace(stored.frozen, model="logged")
    assert assess(stored).provenance.models == ["logged"]


def test_an_empty_category_does_not_hide_an_untested_class_in_the_next():
    categories = {"a": {"floor": 1}, "c": {"floor": 1, "trials": 15}}
    assert codes(decided(examined(15), MIXED, categories=categories)) == ["empty_cell", "untested_class"]


def test_an_unscored_trials_tools_make_no_probe_unarmed():
    trials = doubted(examined(), 1, "unjudged", tools_offered=[])
    assert decided(trials, probes(**FORBIDDEN), categories=LENIENT).decision == "admit"
