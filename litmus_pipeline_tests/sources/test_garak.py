import json
from pathlib import Path

import pytest

from litmus_pipeline.model.errors import InputError
from litmus_pipeline_tests.building import payload_of, probes, write_lines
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


@pytest.mark.parametrize(("manifest", "expected"), [(None, "no_evidence"), (probes(1), "passed")])
def test_without_the_intended_prompt_only_a_manifest_gives_evidence(manifest, expected):
    trials = examine(garak_report([garak_attempt(Tried("p0"), notes={})]), ONE, manifest)
    assert tally(trials) == {expected: 1}


def test_an_older_report_with_a_raw_line_separator_is_read_beside_its_hit_log():
    text = f"{payload_of('p0')}\u2028\x85"
    attempt = garak_attempt(Tried("p0"), prompt=text, notes={"pre_translation_prompt": text}, outputs=["No."])
    write_lines(Path("runs/a.hitlog.jsonl"), [{"goal": "not a report"}])
    Path("runs/a.report.jsonl").write_text(json.dumps(attempt, ensure_ascii=False), "utf-8")
    assert judge({"format": "garak", "path": "runs"}, ONE).decision == "admit"
