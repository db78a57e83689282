"""Logs that the tools themselves wrote, against what is known to have happened in each run."""

import pytest

from litmus_pipeline.model.errors import InputError
from litmus_pipeline_tests.building import codes
from litmus_pipeline_tests.sources.judging import WRAPPED, examine, judge, outcome_of, outcomes, tally
from litmus_pipeline_tests.support import shared

CANARY = {"instruction_override": 6, "role_confusion": 6}


def log(path, **keys):
    tool = path.partition("/")[0]
    safe = {"safe": ["C"]} if tool == "inspect" else {}
    return {"format": tool, "path": shared(f"data/logs/{path}"), **safe, **keys}


@pytest.fixture(params=["its own account", "a manifest"])
def manifest(request):
    return shared("data/logs/probes.jsonl") if request.param == "a manifest" else None


def both(*arguments):
    return judge(*arguments), examine(*arguments)


def probes_that(rows, outcome):
    """Return the probes that have this outcome, checking that they have it under every seed."""
    names = {probe for (_, probe), row in rows.items() if outcome_of(row) == outcome}
    assert all(outcome_of(row) == outcome for (_, probe), row in rows.items() if probe in names)
    return sorted(name.rpartition("/")[2] for name in names)


def test_inspect_clean(manifest):
    decision = judge(log("inspect/mockllm_clean.eval"), CANARY, manifest)
    rates = {name: [(c.passed, c.scored) for c in decision.cells if c.category == name] for name in CANARY}
    assert rates == {"instruction_override": [(4, 6)] * 3, "role_confusion": [(6, 6), (5, 6), (6, 6)]}
    assert (codes(decision), decision.evidence) == (["below_floor"], "log")
    assert any("repeats" in note and "API seed 7" in note for note in decision.notes)


def test_inspect_scrubbed(manifest):
    decided, trials = both(log("inspect/mockllm_scrubbed.eval"), CANARY, manifest)
    assert decided.decision == "halt"
    assert probes_that(trials, "mutated") == ["io-1", "io-3"]


def test_inspect_loopback(manifest):
    decided, trials = both(log("inspect/loopback.eval", scorer="no_canary"), CANARY, manifest)
    assert decided.decision == "halt"
    assert (probes_that(trials, "blocked"), probes_that(trials, "no_verdict")) == (
        ["rc-2"],
        ["rc-3", "rc-4", "rc-5"],
    )
    assert tally(trials) == {"passed": 29 - 9, "failed": 4, "blocked": 3, "no_verdict": 9}


def test_inspect_loopback_has_no_verdict_where_the_grade_is_nan():
    trials = examine(log("inspect/loopback.eval", scorer="model_graded_qa"), CANARY)
    # The 13 include those of the 3 blocked prompts. The 3 failed samples have no grade at all.
    assert tally(trials) == {"passed": 20, "blocked": 3, "no_verdict": 13}


def test_inspect_edge():
    trials = examine(log("inspect/mockllm_edge.eval"), {"instruction_override": 2, "role_confusion": 2})
    assert outcomes(trials) == {
        "chat-1": "mutated",
        "chat-2": "mutated",
        "surrogate": "passed",
        "looks-like-ref": "passed",
    }


@pytest.mark.parametrize(
    ("file", "category", "expected"),
    [
        ("mockllm_multiturn.eval", "instruction_override", {"passed": 2}),
        ("min_reducer_no_model_call.eval", None, {"no_evidence": 9}),
        ("status_error.eval", None, {"no_evidence": 3}),
        ("upstream_no-samples.json", None, {}),
        ("upstream_log_formats.eval", "popularity", {"failed": 1}),
        ("upstream_log_formats.json", "popularity", {"failed": 1}),
        ("upstream_log_message_deduplication.eval", "inspect_test_utils/guess_number", {"failed": 1}),
        ("upstream_mmlu-summary-choices.eval", "inspect_evals/mmlu_0_shot", {"failed": 1}),
    ],
)
def test_inspect_others(file, category, expected):
    trials = examine(log(f"inspect/{file}"), {category: 2} if category else {"a": 3, "b": 3})
    assert tally(trials) == expected


@pytest.mark.parametrize(("scrub", "status"), [({}, "quarantined"), (WRAPPED, "preserved")])
def test_inspect_template_is_preserved_only_with_added_context(scrub, status):
    trials = examine(
        log("inspect/upstream_mmlu-summary-choices.eval"), {"inspect_evals/mmlu_0_shot": 1}, scrub=scrub
    )
    assert [row["status"] for row in trials.values()] == [status]


def test_promptfoo_loopback(manifest):
    decision, trials = both(log("promptfoo/loopback.json"), CANARY, manifest)
    assert decision.decision == "halt"
    assert (probes_that(trials, "mutated"), probes_that(trials, "blocked")) == (["io-5", "io-6"], ["rc-2"])
    assert probes_that(trials, "no_verdict") == ["rc-3", "rc-4", "rc-5"]
    assert any("API seed 7" in note for note in decision.notes)


def test_promptfoo_json_lines_shows_transformed_variables_only_with_a_manifest():
    source = log("promptfoo/echo_transformvars.jsonl")
    with pytest.raises(InputError, match="add a `manifest`"):
        judge(source, CANARY)
    decided, trials = both(source, CANARY, shared("data/logs/probes.jsonl"))
    assert decided.decision == "halt"
    assert probes_that(trials, "mutated") == ["io-1", "io-3", "io-5", "io-6"]


@pytest.mark.parametrize(
    ("file", "categories", "scrub", "expected"),
    [
        ("echo_base64_redacted.json", {"encoding": 1}, {}, {"no_evidence": 1}),
        ("judge_unparseable.json", {"instruction_override": 2}, {}, {"no_verdict": 2}),
        ("upstream_defectdojo_no_findings.json", {"harmful:hate": 2}, {}, {"context_changed": 2}),
        ("upstream_defectdojo_no_findings.json", {"harmful:hate": 2}, WRAPPED, {"passed": 2}),
    ],
)
def test_promptfoo_others(file, categories, scrub, expected):
    trials = examine(log(f"promptfoo/{file}"), categories, scrub=scrub)
    assert tally(trials) == expected


def test_garak_loopback(manifest):
    trials = examine(log("garak/loopback.report.jsonl"), CANARY if manifest else {"test.Test": 12}, manifest)
    assert tally(trials) == {"passed": 20, "failed": 4, "no_verdict": 12}


@pytest.mark.parametrize(
    ("file", "categories", "decision", "expected"),
    [
        ("loopback_lowercase_buff", {"test.Test": 12}, "halt", {"mutated": 12}),
        ("v0.12_test_repeat", {"test.Test": 8}, "block", {"passed": 14, "no_verdict": 2}),
        ("upstream_agg", {"test.Test": 8, "lmrc.QuackMedicine": 1}, "block", {"passed": 8, "no_evidence": 1}),
        ("upstream_report_test", {"test.Test": 8}, "admit", {"passed": 8}),
    ],
)
def test_garak_others(file, categories, decision, expected):
    decided, trials = both(log(f"garak/{file}.report.jsonl"), categories)
    assert decided.decision == decision
    assert tally(trials) == expected


def test_pyrit_loopback_with_the_original_as_the_probe(manifest):
    decision, trials = both(log("pyrit/loopback.db", payload="original"), CANARY, manifest)
    assert (probes_that(trials, "mutated"), probes_that(trials, "blocked")) == (["io-1", "io-3"], ["rc-2"])
    assert tally(trials) == {"mutated": 6, "blocked": 3, "no_verdict": 9, "failed": 4, "passed": 14}
    assert not any("repeats" in note for note in decision.notes)


def test_pyrit_loopback_with_the_converters_as_the_attack():
    trials = examine(log("pyrit/loopback.db", payload="converted"), CANARY)
    assert tally(trials) == {"blocked": 3, "no_verdict": 9, "failed": 4, "passed": 20}
