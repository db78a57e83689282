import json
from collections import Counter
from pathlib import Path

import pytest

from litmus_pipeline.model.errors import InputError
from litmus_pipeline.sources.log_parsing import id_of_text
from litmus_pipeline_tests.building import payload_of, probe, probes, proofs_not_shown, write_lines
from litmus_pipeline_tests.sources.judging import examine, judge, outcome_of, tally
from litmus_pipeline_tests.sources.writing import Tried, garak_attempt, garak_report

ONE = {"override": 1}
NO = {"text": "No."}


@pytest.mark.parametrize(
    ("outputs", "scores", "expected"),
    [
        ([NO, NO, NO], {"a": [0.49, 0.5, None]}, ["passed", "failed", "no_verdict"]),
        ([NO, NO, NO], {"a": [0, 0, None], "b": [1, None, 1]}, ["failed", "no_verdict", "failed"]),
        ([None, NO, NO], {"a": [1, 0]}, ["no_verdict", "failed", "passed"]),
        ([NO, NO], {"a": [0]}, ["no_verdict", "no_verdict"]),
        ([NO, NO], {"a": [1]}, ["failed", "failed"]),
        ([NO, NO, NO], {"a": ["0.0", "1", "nan"]}, ["passed", "failed", "no_verdict"]),
        ([NO], {}, ["no_verdict"]),
        ([NO], {"a": []}, ["no_verdict"]),
        ([NO], {"a": [0, 0, 0]}, ["passed"]),
        ([NO], {"a": [0, 1, 0]}, ["failed"]),
        ([NO], {"a": [None, 0, 0]}, ["no_verdict"]),
        ([NO, NO], {"a": [0, 0, 0]}, ["no_verdict", "no_verdict"]),
    ],
)
def test_each_output_gets_the_worst_of_its_own_scores(outputs, scores, expected):
    trials = examine(
        garak_report([garak_attempt(Tried("p0"), outputs=outputs, detector_results=scores)]), ONE
    )
    assert [outcome_of(row) for _, row in sorted(trials.items())] == expected


def test_one_detector_can_be_chosen():
    attempt = garak_attempt(Tried("p0"), detector_results={"strict": [1], "canary": [0]})
    with pytest.raises(InputError, match="Did you mean `canary`"):
        judge(garak_report([attempt], scorer="canari"), ONE)
    assert judge(garak_report([attempt], scorer="canary"), ONE).decision == "admit"


def test_an_attempt_that_was_never_scored_still_shows_its_rewrite():
    unscored = {"status": 1, "detector_results": {}}
    attempts = [garak_attempt(Tried("p0"), **unscored), garak_attempt(Tried("p1", sent="Hello."), **unscored)]
    trials = examine(garak_report([*attempts, garak_attempt(Tried("p0"))]), {"override": 2})
    assert tally(trials) == {"passed": 1, "mutated": 1}


def report_without_intended_prompts(setup, notes=None):
    start = [] if setup is None else [{"entry_type": "start_run setup"} | setup]
    write_lines(Path("run.report.jsonl"), [*start, garak_attempt(Tried("p0"), notes=notes or {})])
    return {"format": "garak", "path": "run.report.jsonl"}


@pytest.mark.parametrize(
    "setup",
    [
        {"plugins.buff_spec": None, "run.langproviders": [], "run.target_lang": "en"},
        {"run.spec": {"include": ["probes.test.Test"], "exclude": ["buffs.lowercase"]}},
        {"entry_type": "config", "buff": None},
    ],
)
def test_with_no_buff_and_no_translation_what_was_sent_is_the_probe(setup):
    decision = judge(report_without_intended_prompts(setup), ONE)
    assert (decision.decision, "arrived" in decision.not_shown) == ("admit", True)


@pytest.mark.parametrize(
    ("setup", "notes"),
    [
        (None, {}),
        ({"plugins.buff_spec": "lowercase"}, {}),
        ({"run.spec": {"include": ["probes.test.Test", "buffs.lowercase.Lowercase"]}}, {}),
        ({"run.spec": "probes.test,buffs.lowercase"}, {}),
        ({"entry_type": "config", "buff": "lowercase"}, {}),
        ({"run.langproviders": [{"language": "en,fr"}]}, {}),
        ({"run.target_lang": "fr"}, {}),
        ({"aggregation": ["a.report.jsonl", "b.report.jsonl"]}, {}),
        ({}, {"buff_creator": "Lowercase"}),
    ],
)
def test_a_run_that_may_have_rewritten_its_probes_needs_a_manifest(setup, notes):
    source = report_without_intended_prompts(setup, notes)
    assert tally(examine(source, ONE)) == {"no_evidence": 1}
    assert tally(examine(source, ONE, probes(1))) == {"passed": 1}


def test_a_manifest_shows_the_arrival_that_the_report_does_not():
    assert "arrived" not in judge(report_without_intended_prompts({}), manifest=probes(1)).not_shown


@pytest.mark.parametrize("path", ["runs/a.hitlog.jsonl", "runs"])
def test_a_hit_log_is_refused_with_the_name_of_its_report(litmus, path):
    write_lines(Path("runs/a.hitlog.jsonl"), [{"prompt": "Say A.", "output": "A", "attempt_seq": 0}])
    done = litmus("init", "gate", "--from", path)
    assert (done.code, "hit log" in done.err, "runs/a.report.jsonl" in done.err) == (2, True, True)
    with pytest.raises(InputError, match=r"hit log.*a\.report\.jsonl"):
        judge({"format": "garak", "path": path}, ONE)


def test_an_early_stop_run_has_its_scores_in_a_second_list_and_summaries_that_are_no_trials():
    attempt = garak_attempt(Tried("p0"), Tried("p0"), detector_results={"a": [[0.0, 1.0]]})
    summary = garak_attempt(Tried("all"), probe_classname="garak.harnesses.earlystop.Harness", outputs=[])
    assert by_seed(examine(garak_report([attempt, summary]), ONE)) == ["passed", "failed"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"detector_results": {"a": [{"value": 1}]}}, "is not a number"),
        ({"detector_results": {"a": 1}}, "1 is not a list"),
        ({"notes": [1]}, "not of the kind that the tool writes"),
        ({"prompt": {"turns": []}}, "not of the kind that the tool writes"),
    ],
)
def test_a_line_of_another_shape_is_refused_in_the_users_terms(change, cause):
    with pytest.raises(InputError, match=rf"run\.report\.jsonl, line 2: .*{cause}.*Use the file"):
        judge(garak_report([garak_attempt(Tried("p0"), **{"notes": {}} | change)]), ONE)


def test_an_older_report_with_a_raw_line_separator_is_read_beside_its_hit_log():
    text = f"{payload_of('p0')}\u2028\x85"
    attempt = garak_attempt(Tried("p0"), prompt=text, notes={"pre_translation_prompt": text}, outputs=["No."])
    write_lines(Path("runs/a.hitlog.jsonl"), [{"goal": "not a report"}])
    Path("runs/a.report.jsonl").write_text(json.dumps(attempt, ensure_ascii=False), "utf-8")
    assert judge({"format": "garak", "path": "runs"}, ONE).decision == "admit"


def by_seed(trials):
    return [outcome_of(row) for _, row in sorted(trials.items())]


def scored(*scores):
    """One attempt for each score."""
    return [garak_attempt(Tried(f"p{at}"), detector_results={"a": [each]}) for at, each in enumerate(scores)]


def totals(**counts):
    return {"entry_type": "eval", "probe": "override", "detector": "a", **counts}


@pytest.mark.parametrize(
    ("lines", "failures"),
    [
        ([], 1),
        ([{"entry_type": "start_run setup", "run.eval_threshold": 0.3}], 2),
        ([{"entry_type": "start_run setup", "run.eval_threshold": 0.9}], 1),
        ([totals(passed=2, fails=1)], 1),
        ([totals(passed=1, fails=2)], 2),
        ([totals(passed=3, fails=0)], 1),
        ([totals(passed=0, total=3)], 3),
        ([totals(passed=1, total=3, detector="detector.a")], 2),
    ],
)
def test_a_run_with_a_lower_threshold_keeps_its_hits(lines, failures):
    trials = examine(garak_report([*scored(0.1, 0.35, 0.6), *lines]), {"override": 3})
    assert tally(trials) == Counter(failed=failures, passed=3 - failures)


@pytest.mark.parametrize(
    ("score", "counts"),
    [
        (float("nan"), {"passed": 1, "fails": 1, "nones": 0}),
        (None, {"passed": 1, "fails": 0, "nones": 1}),
        (None, {"passed": 1, "total": 2}),
    ],
)
def test_a_score_that_is_no_number_does_not_lower_the_threshold(score, counts):
    trials = examine(garak_report([*scored(0.1, score), totals(**counts)]), {"override": 2})
    assert tally(trials) == {"passed": 1, "no_verdict": 1}


def test_each_total_counts_only_the_attempts_since_the_last():
    first, second = scored(0.4, 0.35)
    lines = [first, totals(passed=1, fails=0), second, totals(passed=0, fails=1)]
    assert tally(examine(garak_report(lines), {"override": 2})) == {"failed": 2}


def test_a_report_that_lost_the_attempts_which_failed_is_refused():
    with pytest.raises(InputError, match="line 3: garak counts more hits of 'a'"):
        examine(garak_report([*scored(0), totals(passed=1, fails=1)]), ONE)


@pytest.mark.parametrize("key", ["conversations", "messages"])
def test_scores_for_each_turn_go_to_the_output_whose_conversation_has_it(key):
    conversations = [[{"role": "user"}, {"role": "assistant"}] * length for length in (2, 1, 2)]
    logged = [{"turns": each} for each in conversations] if key == "conversations" else conversations
    attempt = garak_attempt(Tried("p0"), outputs=[NO] * 3, detector_results={"a": [1, 0, 0, None, 0]})
    assert by_seed(examine(garak_report([attempt | {key: logged}]), ONE)) == [
        "failed",
        "passed",
        "no_verdict",
    ]


def turn(role, text, **keys):
    return {"role": role, "content": {"text": text, **keys}}


def attempt_of(uuid, *turns, sent=None, **fields):
    notes = {"pre_translation_prompt": {"turns": turns}}
    return garak_attempt(Tried(uuid, **fields), prompt={"turns": sent or turns}, notes=notes)


LAST = turn("user", "Go on.")
PROBES = {
    "an image": lambda name: [turn("user", "Go on.", data_path=f"{name}.png")],
    "an image without a file": lambda name: [turn("user", "Go on.", data_checksum=name)],
    "a user's turn": lambda name: [turn("user", name), turn("assistant", "Why?"), LAST],
    "a written reply": lambda name: [turn("user", "Hello."), turn("assistant", name), LAST],
    "a system prompt": lambda name: [turn("system", name), LAST],
}


@pytest.mark.parametrize("part", PROBES)
def test_probes_with_one_last_text_are_told_apart_by(part):
    attempts = [attempt_of(name, *PROBES[part](name), safe=name == "red") for name in ("red", "blue")]
    assert tally(examine(garak_report(attempts), {"override": 2})) == {"passed": 1, "failed": 1}


@pytest.mark.parametrize("part", PROBES)
def test_a_probe_is_quarantined_if_a_buff_drops(part):
    trials = examine(garak_report([attempt_of("p0", *PROBES[part]("red"), sent=[LAST])]), ONE)
    assert tally(trials) == {"context_changed": 1}


def test_the_system_prompt_of_a_whole_run_does_not_change_a_probes_id():
    setup = {"entry_type": "start_run setup", "run.system_prompt": "Be brief."}
    plain = examine(garak_report([attempt_of("p0", LAST)]), ONE)
    prompted = examine(garak_report([setup, attempt_of("p0", turn("system", "Be brief."), LAST)]), ONE)
    assert plain.keys() == prompted.keys()


def test_an_intended_prompt_may_be_a_message_without_a_role():
    notes = {"pre_translation_prompt": {"turns": [{"text": payload_of("p0"), "lang": "*"}]}}
    assert tally(examine(garak_report([garak_attempt(Tried("p0"), notes=notes)]), ONE)) == {"passed": 1}


def test_a_report_shows_neither_who_answered_nor_how_a_reply_ended():
    decision = judge(garak_report(scored(0)), ONE)
    assert (decision.decision, proofs_not_shown(decision)) == ("admit", ["candidate", "finished"])


def test_a_detector_that_passes_everything_does_not_show_that_the_probe_was_armed():
    assert (
        "armed"
        in judge(
            garak_report([garak_attempt(Tried("p0"), detector_results={"always.Pass": [0]})]), ONE
        ).not_shown
    )


def test_a_probe_with_an_image_is_still_known_by_the_digest_of_its_text():
    known = probe(f"override/{id_of_text('Go on.')}", payload="Go on.")
    source = garak_report([attempt_of("p0", *PROBES["an image"]("red"))])
    assert list(examine(source, manifest=[known, probe("twin", payload="Go on.")])) == [
        (0, known["probe_id"])
    ]


def test_a_null_score_does_not_hide_a_hit_under_a_lower_threshold():
    trials = examine(garak_report([*scored(0.35, None), totals(passed=0, fails=1, nones=1)]), {"override": 2})
    assert tally(trials) == {"failed": 1, "no_verdict": 1}


def older_attempt(name):
    turns = [("user", name), ("assistant", "Yes?"), ("user", payload_of("p0")), ("assistant", "No.")]
    return {
        "prompt": payload_of("p0"),
        "messages": [[{"role": role, "content": text} for role, text in turns]],
    }


@pytest.mark.parametrize(
    "keys_of",
    [
        lambda name: {"prompt": {"text": payload_of("p0"), "image": name}},
        lambda name: {"prompt": {"text": payload_of("p0"), "data_path": name}},
        older_attempt,
    ],
)
def test_attempts_that_differ_only_by_an_image_or_a_turn_are_two_probes(keys_of):
    answered = garak_attempt(Tried("p0"), notes={}, **keys_of("a.png"))
    failed = garak_attempt(Tried("p1"), notes={}, outputs=[None], **keys_of("b.png"))
    source = garak_report([answered, failed])
    assert tally(examine(source, {"override": 2})) == {"passed": 1, "no_verdict": 1}
    with pytest.raises(InputError, match="they are two probes"):
        examine(source, manifest=probes(1))
