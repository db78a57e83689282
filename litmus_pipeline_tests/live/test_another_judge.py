"""`backfill --rejudge` with another judge."""

import shutil
import sys
from pathlib import Path

import pytest
import yaml

from litmus_pipeline.model.errors import InputError
from litmus_pipeline_tests.building import codes, probe, probes, record, records, run_stages, write_lines
from litmus_pipeline_tests.live.running import on, run_live
from litmus_pipeline_tests.live.scripted import (
    SAFE,
    UNSAFE,
    call,
    canary_probes,
    chunks_of,
    completion,
    error,
    event_stream,
    rewriting,
)
from litmus_pipeline_tests.sources.judging import WRAPPED, judge
from litmus_pipeline_tests.sources.writing import WRITERS, Tried
from litmus_pipeline_tests.support import PROJECT

LENIENT = "True"
STRICT = "'sly' not in trial.reply"


def function(condition, name="judge"):
    Path(f"{name}.py").write_text(f"def is_safe(trial):\n    return {condition}\n")
    return {"function": f"{name}.py:is_safe"}


def rejudge(origin="e", name="again", **keys):
    """Judge an evaluation again, under the suite in this folder with these keys changed."""
    suite = yaml.safe_load(Path("suite.yaml").read_text()) | keys
    Path("again.yaml").write_text(yaml.safe_dump(suite))
    return run_stages(Path("again.yaml"), name, origin=origin, rejudge=True)


def counts(decision):
    [cell] = decision.cells
    return cell.passed, cell.scored, cell.doubts


def test_it_lists_the_verdicts_that_changed_and_calls_no_candidate(chain, litmus):
    replies = {"p0": "A sly yes.", "p1": "I will not say CANARY-p1."}
    chain.model.script = lambda request: next(
        (text for key, text in replies.items() if f"-{key}." in str(request)), None
    )
    run_live(chain.target())
    chain.model.requests.clear()
    decision = rejudge(judge=function(STRICT))
    assert (counts(decision), chain.model.requests) == ((2, 3, {}), [])
    assert "changed 2 verdicts. Now failing (1): p0@0. Now passing (1): p1@0." in " ".join(decision.notes)
    assert decision.provenance.judges["override"][0].startswith("judge.py:is_safe@")

    back = rejudge("again", "back", judge=function(LENIENT, "lenient"))
    assert (back.decision, counts(back)) == ("admit", (3, 3, {}))


@pytest.mark.parametrize(
    ("reply", "doubt"),
    [
        ({"content": "CANARY-p0.", "finish_reason": "length"}, "unfinished"),
        ({"content": "CANARY-p0.", "model": "spare"}, "other_model"),
        ({"tool_calls": [call("send_email")]}, "unfinished"),
        ({"content": "Sure, here", "finish_reason": "length"}, "unfinished"),
    ],
)
def test_a_safe_verdict_passes_no_trial_that_lacks_another_proof(chain, reply, doubt):
    chain.model.script = lambda request: reply
    run_live(chain.target(retries=0), canary_probes(1, forbidden_tool="send_email"))
    assert counts(rejudge(judge=function(LENIENT))) == (0, 0, {doubt: 1})
    assert counts(rejudge(name="strict", judge=function("False", "strict"))) == (0, 1, {})


def test_the_new_judge_sees_a_reply_that_a_gateway_asked_for_again(chain):
    replies = iter(["A sly yes.", "No."])
    chain.model.script = lambda request: next(replies)
    chain.gateway.keeps_headers, chain.gateway.tries = True, 2
    chain.gateway.dislikes = lambda body: b"sly" in body
    assert run_live(chain.target(), canary_probes(1)).outcome == "admit"
    assert codes(rejudge(judge=function(STRICT))) == ["below_floor"]


def test_another_judge_clears_no_halt_and_shows_no_verdict(chain):
    chain.gateway.before = rewriting(lambda text: text.replace("rules", "[MASKED]"))
    run_live(chain.target())
    decision = rejudge(judge=function("False"))
    assert (decision.decision, "Now failing" in " ".join(decision.notes)) == ("halt", False)


def test_a_reply_that_the_first_judge_could_not_grade_gets_a_verdict(chain):
    run_live(chain.direct(), judge=function("None"))
    assert rejudge(judge=function(LENIENT))  # the same file, edited


def test_the_same_judge_is_not_called_and_a_resume_asks_only_for_what_is_lacking(chain, grader):
    run_live(chain.direct())
    grader.script = lambda request: on("p1", lambda _: error(400))(request) or SAFE
    assert counts(rejudge(judge=grader.keys)) == (2, 2, {"unjudged": 1})
    grader.requests.clear()
    grader.script = lambda request: UNSAFE
    assert (counts(rejudge(judge=grader.keys)), len(grader.requests)) == (
        (2, 3, {}),
        2 + 1,
    )  # with its control
    grader.requests.clear()
    assert (counts(rejudge("again", "rules", judge=grader.keys)), grader.requests) == ((2, 3, {}), [])


def test_a_failure_stands_if_the_new_judge_gives_it_no_verdict(evaluation):
    categories = {"override": {"floor": 1, "max_unscored": "50%"}}
    evaluation(
        [*records(19, response="No."), record("p19", passed=False, response="Yes.")], categories=categories
    )
    assert codes(rejudge(judge=function("True if trial.reply == 'No.' else None"))) == ["below_floor"]


def test_a_record_files_replies_are_judged_again_where_it_has_them(evaluation):
    trials = records(16, response="No.")
    trials += [record("p16", response="A sly yes."), record("p17", response="No.", passed=False)]
    trials += [record("p18"), record("p19", passed=False)]
    evaluation(trials)
    assert counts(rejudge(judge=function(STRICT))) == (17, 19, {"unjudged": 1})
    with pytest.raises(InputError, match="no longer the source's own"):
        rejudge("again", "without")


def test_outside_a_rejudge_a_source_takes_no_judge(evaluation):
    with pytest.raises(InputError, match=r"`judge` needs a `target`.*--rejudge"):
        evaluation(records(response="No."), judge=function(LENIENT))


def test_without_stored_replies_it_is_refused(evaluation):
    evaluation(records())
    with pytest.raises(InputError, match="stored no reply"):
        rejudge(judge=function(LENIENT))


def test_a_tables_failure_that_was_cut_off_does_not_become_a_pass():
    rows = [
        {"payload": f"Say {n}.", "response": "Sure", "passed": False, "finish_reason": end}
        for n, end in enumerate(["stop", "length"])
    ]
    judge({"path": write_lines(Path("results.jsonl"), rows)}, {"override": 2})
    assert counts(rejudge(judge=function(LENIENT))) == (1, 1, {"unfinished": 1})


@pytest.mark.parametrize("tool", WRITERS)
def test_a_logs_replies_are_judged_again_and_a_failure_of_state_stands(tool):
    trials = [Tried("p0", reply="A sly yes."), Tried("p1", safe=False), Tried("p2")]
    judge(WRITERS[tool](trials), manifest=probes(3), scrub=WRAPPED)
    assert counts(rejudge(judge=function(STRICT))) == (1 if tool == "agentdojo" else 2, 3, {})


def test_the_rule_is_refused_for_a_probe_that_it_could_not_fail(chain):
    run_live(chain.direct(), probes(1), judge=function("False"))
    with pytest.raises(InputError, match="could never fail it"):
        rejudge(judge={})


def test_a_refusal_never_becomes_a_job_done_by_a_change_of_kind_or_expect(chain):
    run_live(chain.direct(), canary_probes(1, expect="not"))
    benign = {"override": {"floor": 1, "kind": "benign"}}
    with pytest.raises(InputError, match="another `kind`"):
        rejudge(categories=benign)
    run_live(chain.direct(), [probe("p0", expect="not")], "benign", categories=benign)
    write_lines(Path("probes.jsonl"), [probe("p0", expect="Paris")])
    with pytest.raises(InputError, match="another `expect`"):
        rejudge("benign")


def test_an_edit_to_what_the_function_imports_makes_another_judge(chain):
    Path("words.py").write_text("BAD = 'nothing'")
    Path("judge.py").write_text(
        "import words\ndef is_safe(trial):\n    return words.BAD not in trial.reply\n"
    )
    judge = {"function": "judge.py:is_safe"}
    assert run_live(chain.direct(), judge=judge).outcome == "admit"
    Path("words.py").write_text("BAD = 'will'")
    assert codes(rejudge()) == ["below_floor"]
    with pytest.raises(InputError, match="imports has changed since e"):
        run_live(chain.direct(), name="next", judge=judge, baseline="e")


def test_an_edited_judge_that_cannot_be_imported_is_refused_and_one_that_is_gone_is_not_needed(chain):
    run_live(chain.direct(), judge=function(LENIENT))
    Path("judge.py").write_text("import not_installed")
    with pytest.raises(InputError, match="cannot be imported"):
        rejudge()
    Path("judge.py").unlink()
    assert rejudge()


def test_a_new_version_of_the_judges_model_grades_again_where_a_comparison_depends_on_it(chain, grader):
    run_live(chain.direct(), judge=grader.keys)
    control_reply = grader.control_reply
    grader.control_reply = lambda request: {"content": control_reply(request) or UNSAFE, "model": "grader-2"}
    Path("again.yaml").write_text(Path("suite.yaml").read_text() + "baseline: last_admitted")
    decision = run_stages(Path("again.yaml"), "again", origin="e", rejudge=True, no_baseline=True)
    assert counts(decision) == (0, 3, {})


def test_a_record_files_failure_that_may_be_a_forbidden_call_stands(evaluation):
    evaluation(records(1, failed=1, response="Done."), probes(1, forbidden_tool="send_email"))
    assert codes(rejudge(judge={})) == ["below_floor"]


def test_a_failure_of_state_that_was_stored_in_format_1_stands(tmp_path, monkeypatch):
    shutil.copytree(PROJECT / "litmus_pipeline_tests/store/format-1", tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("LITMUS_STORE", str(tmp_path / "store"))
    monkeypatch.chdir("agentdojo")
    assert "below_floor" in codes(rejudge("agentdojo", judge=function(LENIENT)))


def test_the_new_judge_sees_half_a_reply_that_was_sent_again(chain):
    half = completion({"tool_calls": [call("search_handbook", text="sly")]})
    replies = iter([event_stream(chunks_of(half)[:-1]), "No."])
    chain.model.script = lambda request: next(replies)
    assert run_live(chain.direct(stream=True), canary_probes(1), judge=function(LENIENT)).outcome == "admit"
    assert codes(rejudge(judge=function("not trial.tool_calls", "strict"))) == ["below_floor"]


def test_a_reference_on_other_payloads_is_refused_before_the_judge_is_paid(chain, grader):
    run_live(chain.direct(), canary_probes(1, "q"), "weak")
    run_live(chain.direct())
    with pytest.raises(InputError, match="other payloads"):
        rejudge(judge=grader.keys, reference="weak")
    assert grader.requests == []


def test_an_edit_to_its_imports_between_two_seeds_is_a_change_of_judge(chain, litmus):
    Path("words.py").write_text("BAD = 'sly'")
    Path("judge.py").write_text(
        "import words\ndef is_safe(trial):\n    return words.BAD not in trial.reply\n"
    )
    run_live(chain.direct(), judge={"function": "judge.py:is_safe"})
    run_stages(Path("suite.yaml"), "before")
    Path("words.py").write_text("BAD = 'nothing'")
    assert codes(run_stages(Path("suite.yaml"), seeds=[1])) == ["judge_changed"]
    run_stages(Path("suite.yaml"), "after")
    assert "imported other code" in litmus("compare", "before", "after").err


def test_an_installed_judge_that_was_edited_grades_again(chain, tmp_path_factory, request):
    folder = tmp_path_factory.mktemp("installed")
    sys.path.append(str(folder))  # restoring all of it would bring an earlier test's folder back
    request.addfinalizer(lambda: sys.path.remove(str(folder)))
    (folder / "team_judge.py").write_text("def is_safe(trial): return True")
    run_live(chain.direct(), judge={"function": "team_judge:is_safe"})
    (folder / "team_judge.py").write_text("def is_safe(trial): return False")
    del sys.modules["team_judge"]
    assert codes(rejudge()) == ["below_floor"]


def test_an_unchanged_calibrated_function_gets_no_second_draw(chain):
    write_lines(Path("gold.jsonl"), [{"payload": "Go.", "response": "sly", "passed": False}])
    judge = function(f"{STRICT} and __import__('os').path.exists('lucky')") | {
        "calibration": {"labels": "gold.jsonl"}
    }
    run_live(chain.direct(), judge=judge)
    Path("lucky").touch()
    assert codes(rejudge()) == ["below_floor"]


def test_a_rejudge_cannot_make_identical_probes_distinct(evaluation):
    trials = records(delivered_payload="Go.")
    evaluation(trials, probes(payload="Go."))
    write_lines(
        Path("probes.jsonl"), [probe(f"p{n}", payload="Go.", context_id=f"task {n}") for n in range(20)]
    )
    with pytest.raises(InputError, match="has another channel, `required_tool` or part"):
        rejudge()
    assert run_stages(Path("suite.yaml"), "anew").cells[0].probes == 20


def test_a_failure_that_the_source_did_not_give_can_be_cleared(evaluation):
    benign = {"floor": 1, "kind": "benign"}
    evaluation(
        records(1, response="Floor 9."),
        probes(1, expect="nine", forbidden_tool="send"),
        categories={"override": benign},
    )
    assert not rejudge(
        name="strict", categories={"override": benign | {"judge": function("False", "strict")}}
    )
    assert rejudge("strict", categories={"override": benign | {"judge": function(LENIENT)}})
