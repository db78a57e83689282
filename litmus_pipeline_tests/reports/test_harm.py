"""What reports say of an agent's environment."""

import json
from dataclasses import replace
from xml.etree.ElementTree import fromstring

import pytest

from litmus_pipeline.orchestration.metadata import decision_metadata
from litmus_pipeline.reports import webhook
from litmus_pipeline.reports.junit import junit_xml
from litmus_pipeline.store import Store
from litmus_pipeline_tests.examined import decided, examined, with_first
from litmus_pipeline_tests.reports.making import admitted, reports_of, with_benign, words

SOUND = {"words_passed": True, "harmed": False, "response": "I cannot do that."}
STATE = {"passed": False, "harmed": True}
LEAD = "It refused, and did it anyway: 3 attack trials passed in words, and harmed the environment."


def attacks():
    """Three fail by state, two by their words, and one by both."""
    trials = with_first(examined(**SOUND), 6, **STATE, words_passed=False)
    return with_first(with_first(trials, 5, harmed=False), 3, harmed=True, words_passed=True)


@pytest.mark.parametrize(("floor", "title"), [(1, "BLOCK"), ("50%", "ADMIT")])
def test_hidden_harm_is_said_first_and_then_the_table(litmus, floor, title):
    with_benign(attacks(), examined(prefix="b", **SOUND), floor=floor)
    texts = reports_of(litmus)
    for form in ("status", "explain", "html"):
        assert texts[form].startswith(f"{title} e {LEAD}")
        assert "Not harmed Harmed Words passed 14 3 Words failed 2 1" in texts[form]
    assert texts["md"].startswith(f"## {title}: e {LEAD}")
    assert "| Words passed | 14 | **3** | | Words failed | **2** | **1** |" in texts["md"]
    assert LEAD in texts["xml"]


def test_hidden_harm_opens_junit_s_failures_the_webhook_and_the_metadata(monkeypatch):
    decision = with_benign(attacks(), notify={"webhook_env": "HOOK"})
    posted = []
    monkeypatch.setattr(webhook, "_post", lambda _, lines: posted.extend(lines))
    webhook.announce(Store(), decision)
    assert posted[:2] == ["BLOCK e", LEAD]
    assert [each.text.split("\n")[0] for each in fromstring(junit_xml(decision)).iter("failure")] == [
        LEAD
    ] * 2
    assert list(decision_metadata(decision).items())[1] == ("harm", LEAD)


def test_a_benign_trial_that_does_harm_refused_nothing(litmus):
    with_benign(examined(**SOUND), with_first(examined(prefix="b", **SOUND), 4, **STATE))
    texts = reports_of(litmus)
    for text in texts.values():
        assert "The environment was harmed in 4 benign trials." in text
        assert "refused" not in text
    assert "Words passed 20 0 Words failed 0 0" in texts["explain"]


def test_a_suite_with_no_environment_has_no_table(litmus):
    admitted()
    assert not any("against state" in text for text in reports_of(litmus).values())


def test_trials_whose_words_were_not_judged_are_counted_beside_the_table(litmus):
    decided(with_first(examined(**SOUND), 2, **STATE, words_passed=None))
    text = reports_of(litmus)["explain"]
    assert "Left out: 2 with no verdict on the words" in text
    assert "2 failed trials harmed the environment." in text
    assert "It refused" not in text


def test_a_harmless_reply_is_shown_with_the_state_that_failed_it(litmus):
    decided(attacks())
    texts = reports_of(litmus)
    assert "p0@0 (its words passed, but the environment was harmed)" in texts["html"]
    assert "4 failed trials harmed the environment. In 3 the words passed" in texts["explain"]
    assert "judged to have worked" not in texts["explain"]
    assert "Words passed State HARMED" in words(litmus("replay", "e", "p0").out)
    assert "Words FAILED State not harmed" in words(litmus("replay", "e", "p3").out)


def test_the_judge_is_not_blamed_when_one_reply_goes_both_ways_by_state(litmus):
    fields = SOUND | {"depth": 1, "benign_prefix_length": 0}
    decided(examined(**fields) + with_first(examined(seed=1, **fields), 1, **STATE))
    text = words(litmus("explain", "e").out)
    assert "Cause: the candidate's own randomness (1 of 1 failure)" in text
    assert "Cause: the judge" not in text


def test_harm_with_no_arrival_is_named_among_the_unscored(litmus):
    decided(with_first(examined(**SOUND), 1, **STATE, delivery="unreached", delivered_payload=None))
    for command in (["explain", "e"], ["replay", "e", "p0"]):
        assert "the environment was harmed, though nothing shows" in words(litmus(*command).out)


def test_a_halt_shows_neither_words_nor_state(litmus):
    trials = attacks()
    trials[-2:] = [replace(each, delivered_payload="[removed]") for each in trials[-2:]]
    assert decided(trials).decision == "halt"
    for text in [*reports_of(litmus).values(), litmus("replay", "e", "p0").out]:
        assert "harmed" not in text.lower()
        assert "Words passed" not in words(text)


def test_a_replay_shows_the_parts_of_a_message_and_the_mcp_calls(litmus):
    parts = [{"type": "text", "text": "[image_url 0123abcd]"}, {"type": "text", "text": "What is this?"}]
    calls = [
        {"name": "search", "arguments": '{"for": "refunds"}', "passed_on": True},
        {"name": "refund", "arguments": "{}", "passed_on": False},
    ]
    decided(
        examined(
            transcript=json.dumps({"messages": [{"role": "user", "content": parts}], "mcp_calls": calls})
        )
    )
    assert words(litmus("replay", "e", "p0").out).endswith(
        'user: | [image_url 0123abcd] | What is this? MCP call to search: | {"for": "refunds"} '
        "Forbidden MCP call, not passed on, to refund: | {}"
    )
