import html
import re
from pathlib import Path

import pytest

from litmus_pipeline.cli.report_files import render_reports
from litmus_pipeline.model.vocabulary import CLAIMS, DOUBTS
from litmus_pipeline.orchestration.metadata import decision_metadata
from litmus_pipeline.reports.summary import DOUBT_EXPLANATIONS, advice_for
from litmus_pipeline_tests.building import codes, payload_of, probes, records
from litmus_pipeline_tests.examined import FORBIDDEN, decided, doubted, examined, with_first
from litmus_pipeline_tests.reports.making import HOSTILE, evaluated, words

USED = {"models": ["model-x"], "input_tokens": 100, "output_tokens": 3, "not_shown": ["candidate", "judged"]}
UNREACHED = {"delivery": "unreached", "delivered_payload": None, "passed": False}


def plain(text):
    return words(html.unescape(re.sub(r"</?code>|`", "", text)))


def troubled(**fields):
    """It has each doubt, an untested class and a forbidden tool that was renamed."""
    trials = examined(**USED | {"tools_offered": ["sendEmail"]} | fields)
    for count, doubt in zip((3, 2, 1), DOUBTS, strict=True):
        trials = doubted(trials, count, doubt)
    manifest = probes(category="c", **FORBIDDEN) + probes(1, "h", adversarial_class="hard", category="c")
    return decided(trials, manifest)


def test_every_report_has_the_doubts_the_advice_the_proofs_the_model_the_date_and_the_tokens(litmus):
    decision = troubled()
    assert codes(decision) == ["incomplete", "unarmed", "untested_class"]
    reports = render_reports(decision, ["html", "junit", "markdown"])
    reports |= {name: litmus(name, "e").out for name in ("status", "explain")}
    reports["dagster"] = decision_metadata(decision)["report"].value
    wanted = [
        *(f"{doubt}, 1 trial: {DOUBT_EXPLANATIONS[doubt]}" for doubt in DOUBTS),
        *(reason.message for reason in decision.reasons),
        *advice_for(decision.reasons),
        "Proofs not shown: candidate and judged.",
        "model-x",
        decision.provenance.date[:10],
        "2,000 in, 60 out",
    ]
    assert len(advice_for(decision.reasons)) == 3
    for name, report in reports.items():
        assert [text for text in wanted if plain(text) not in plain(report)] == [], name


def test_dagster_has_them_as_entries_of_their_own():
    decision = troubled()
    shown = decision_metadata(decision)
    assert (shown["not_shown"], shown["models"]) == (", ".join(["candidate", "judged", *CLAIMS]), "model-x")
    assert (shown["date"], shown["input_tokens"]) == (decision.provenance.date, 2000)
    assert DOUBT_EXPLANATIONS["unjudged"] in shown["doubts"]


def test_an_admit_shows_the_doubts_that_it_excused(litmus):
    categories = {"override": {"floor": 1, "max_unscored": "5%"}}
    assert decided(doubted(examined(), 1, "unfinished"), categories=categories)
    shown = words(litmus("status", "e").out)
    assert "`unfinished`, 1 trial" in shown
    assert "not shown" not in shown
    assert "a cause of unfinished p0@0" in words(litmus("explain", "e").out)


def test_explain_gives_each_doubts_cause_and_the_tools_that_were_offered(litmus):
    troubled()
    shown = words(litmus("explain", "e").out)
    assert "unjudged: a cause of unjudged p0@0" in shown
    assert "In the whole evaluation: sendEmail." in shown


def test_a_replay_shows_what_the_examination_found(litmus):
    date = troubled().provenance.date[:10]
    shown = words(litmus("replay", "e", "p0@0").out)
    wanted = [
        DOUBT_EXPLANATIONS["unjudged"],
        "candidate, judged",
        "model-x",
        "100 in, 3 out",
        "sendEmail",
        date,
    ]
    assert [text for text in wanted if text not in shown] == []


def test_hostile_names_of_models_and_tools_stay_text(litmus):
    reports = render_reports(
        troubled(models=[HOSTILE], tools_offered=[HOSTILE]), ["html", "junit", "markdown"]
    )
    assert "<script>" not in reports["html"] + reports["junit"] + reports["markdown"].replace("\\<", "")
    assert not re.search("[\0\x1b\u202e]", "".join([*reports.values(), litmus("explain", "e").out]))


def test_an_attack_that_worked_unreached_is_explained_first(litmus):
    decided(with_first(with_first(examined(), 5, **UNREACHED | {"passed": True}), 1, passed=False))
    assert "For example 1 the attack worked" in words(litmus("explain", "e").out)
    assert "the attack worked" in words(litmus("replay", "e", "p0@0").out)


def test_a_halted_evaluation_does_not_tell_that_an_attack_worked(litmus):
    decided(with_first(with_first(examined(), 5, delivered_payload="[removed]"), 1, **UNREACHED))
    assert "worked" not in litmus("replay", "e", "p0@0").out


@pytest.fixture
def failed_in_quarantine():
    trials = records()
    trials[0] |= {"delivered_payload": f"Careful. {payload_of('p0')}", "passed": False}
    return evaluated(trials)


@pytest.mark.usefixtures("failed_in_quarantine")
def test_a_failure_on_a_quarantined_record_is_shown_as_both(litmus):
    shown = words(litmus("explain", "e").out)
    assert "1 failed trial also counted as scrubbed" in shown
    assert "Preamble: 1 trial" in shown
    assert "FAILED, which stands" in litmus("replay", "e", "p0@0").out
    assert litmus("report", "e").code == 1
    assert "FAILED, which stands" in Path("e.html").read_text()


@pytest.mark.usefixtures("failed_in_quarantine")
def test_a_failure_on_a_quarantined_record_is_compared(litmus):
    evaluated(records(), name="before")
    shown = words(litmus("compare", "before", "e").out)
    assert "Left out: 0." in shown
    assert "override: p0@0" in shown
