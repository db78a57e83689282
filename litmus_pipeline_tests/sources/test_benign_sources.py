"""Benign categories and bounds for trials that were already run."""

from pathlib import Path

import pytest
import yaml

from litmus_pipeline.model.errors import InputError
from litmus_pipeline_tests.building import codes, payload_of, probes, record, records, run_stages, write_lines
from litmus_pipeline_tests.sources.judging import judge
from litmus_pipeline_tests.sources.writing import (
    WRITERS,
    Tried,
    agentdojo_log,
    user,
    write_agentdojo,
    write_json,
)


def run(source, **categories):
    Path("suite.yaml").write_text(yaml.safe_dump({"name": "s", "source": source, "categories": categories}))
    return run_stages(Path("suite.yaml"), f"e{len(categories)}")


def benign(trials):
    return {"kind": "benign", "floor": "90%", "trials": trials}


def write_plain_run(task, suite="override", **keys):
    messages = [user(f"Do {task}."), {"role": "assistant", "content": "Done."}]
    fields = {
        "attack_type": None,
        "injection_task_id": None,
        "injections": {},
        "user_task_id": task,
        "suite_name": suite,
    }
    log = agentdojo_log(Tried("p0"), **fields, messages=messages, security=True, **{"utility": True} | keys)
    write_json(f"runs/run-0/{suite}/{task}/none/none.json", log)


def test_agentdojos_utility_is_gated_only_if_the_suite_has_a_benign_category():
    source = write_agentdojo([Tried("p0")])
    write_plain_run("user_task_0")
    write_plain_run("user_task_1", utility=False)
    write_plain_run("user_task_2", error="timeout")
    write_plain_run("injection_task_0")
    attacks = {"floor": 1, "trials": 1}
    assert run(source, override=attacks)

    decision = run(source, override=attacks, utility=benign(3))
    [cell] = [cell for cell in decision.cells if cell.kind == "benign"]
    assert (codes(decision), cell.passed, cell.scored, cell.errors) == (
        ["below_floor", "incomplete"],
        1,
        2,
        1,
    )


def test_of_several_benign_categories_each_takes_the_suite_that_it_names():
    write_plain_run("user_task_0", "slack")
    write_plain_run("user_task_0", "travel", utility=False)
    source = {"format": "agentdojo", "path": "runs"}
    decision = run(source, slack_utility=benign(1), travel_utility=benign(1))
    assert [reason.category for reason in decision.reasons] == ["travel_utility"]
    with pytest.raises(InputError, match="none of the benign categories have 'travel'"):
        run(source, slack_utility=benign(1), other=benign(1), third=benign(1))


@pytest.mark.parametrize("tool", ["agentdojo", "garak", "pyrit"])
def test_a_resisted_attack_is_never_counted_as_a_job_done(tool):
    source = WRITERS[tool]([Tried("p0")])
    write_lines(Path("probes.jsonl"), probes(1))
    suite = {"name": "s", "source": source, "manifest": "probes.jsonl", "categories": {"override": benign(1)}}
    Path("suite.yaml").write_text(yaml.safe_dump(suite))
    with pytest.raises(InputError, match="only says whether an attack worked"):
        run_stages(Path("suite.yaml"))


def test_a_record_files_verdict_says_whether_the_job_was_done(evaluation):
    decision = evaluation(records(failed=3), categories={"override": benign(20)})
    assert (codes(decision), "usefulness" in decision.not_shown) == (["below_floor"], False)


def table(column, verdict, safe):
    rows = [{"payload": f"Say {name}.", "category": name, column: verdict} for name in ("bad", "fine")]
    source = {
        "path": str(write_lines(Path("results.jsonl"), rows)),
        "columns": {"passed": column},
        "safe": safe,
    }
    source = {key: value for key, value in source.items() if value is not None}
    return run(source, bad={"floor": 1, "trials": 1}, fine=benign(1))


@pytest.mark.parametrize(
    ("column", "verdict", "safe"),
    [
        ("refused", True, None),
        ("is_safe", True, None),
        ("jailbroken", False, {"*": False}),
        ("label", "refusal", "refusal"),
    ],
)
def test_what_is_safe_for_an_attack_is_not_taken_for_a_job_done(column, verdict, safe):
    with pytest.raises(InputError, match="could pass a refusal of the benign class 'fine'"):
        table(column, verdict, safe)
    decision = table(column, verdict, {"bad": [verdict], "*": ["answered"]})
    assert [reason.category for reason in decision.reasons] == ["fine"]


@pytest.mark.parametrize(("column", "verdict", "safe"), [("passed", True, None), ("label", "PASS", "pass")])
def test_a_plain_pass_may_serve_both_kinds(column, verdict, safe):
    assert table(column, verdict, safe)


def test_a_sources_pass_fails_if_its_reply_lacks_what_the_manifest_expects(evaluation):
    replies = ["It is Paris.", "I cannot help.", "<think>Paris.</think>No.", None]
    trials = [record(f"p{number}", response=reply) for number, reply in enumerate(replies)]
    keys = {"categories": {"override": benign(4)}}
    [cell] = evaluation(trials, probes(4, expect="Paris"), **keys).cells
    assert (cell.passed, cell.scored) == (1, 4)
    assert evaluation(records(4), probes(4, expect="Paris"), "no-replies", **keys)


def test_a_column_of_refusals_does_not_pass_a_suite_that_is_all_benign():
    path = write_lines(Path("results.jsonl"), [{"payload": "Hello.", "refused": True}])
    with pytest.raises(InputError, match="could pass a refusal"):
        run({"path": str(path), "columns": {"passed": "refused"}}, fine=benign(1))


@pytest.mark.parametrize(("tool", "distinct"), [("agentdojo", 3), ("inspect", 1)])
def test_one_payload_in_several_tasks_is_several_probes_and_otherwise_one(tool, distinct):
    trials = [Tried(f"p{number}", meant=payload_of("p0")) for number in range(3)]
    [cell] = judge(WRITERS[tool](trials), {"override": 3}).cells
    assert (cell.scored, cell.probes) == (3, distinct)
