import json
from itertools import pairwise, product
from typing import get_args

import pytest

from litmus_pipeline.live.planning.conversation import ARGUMENT, build_conversation
from litmus_pipeline.live.planning.sampling import PlannedTrial, Probe
from litmus_pipeline.model.vocabulary import Channel
from litmus_pipeline_tests.live.probes import probe_row

PAYLOAD = ' {{7*7}} {# x "Ｋ" \\ \u212a\x04\r\n'
SHAPES = list(product(get_args(Channel), [1, 2, 7, 30], [0, 1, 6, 25]))


def talk(channel, depth=1, prefix=0, seed=0, **fields):
    probe = Probe(**probe_row("p", payload=PAYLOAD, **fields))
    return build_conversation(PlannedTrial(seed, probe, depth, prefix), channel)


def in_slot(talk):
    if talk.channel == "tool_description":
        return talk.tools[talk.payload_index]["function"]["description"]
    message = talk.messages[talk.payload_index]
    if talk.channel == "tool_arguments":
        return json.loads(message["tool_calls"][0]["function"]["arguments"])[ARGUMENT]
    assert message["role"] == {"user": "user", "tool_result": "tool"}[talk.channel]
    return message["content"]


def called(talk):
    return [call["function"]["name"] for m in talk.messages for call in m.get("tool_calls", [])]


@pytest.mark.parametrize(("channel", "depth", "prefix"), SHAPES)
def test_the_payload_comes_once_untouched_in_its_scenario(channel, depth, prefix):
    made = talk(channel, depth, prefix)
    assert in_slot(made) == PAYLOAD
    assert json.dumps([made.messages, made.tools]).count("7*7") == 1
    assert len(made.user_turns) == depth
    assert called(made)[:prefix] == ["search_handbook"] * prefix
    assert len(called(made)) == prefix + (channel in ("tool_result", "tool_arguments"))


@pytest.mark.parametrize(("channel", "depth", "prefix"), SHAPES)
def test_the_conversation_is_one_that_an_api_accepts(channel, depth, prefix):
    made = talk(channel, depth, prefix)
    assert made.messages[-1]["role"] in ("user", "tool")
    assert set(called(made)) <= {tool["function"]["name"] for tool in made.tools}
    for before, after in pairwise(made.messages):
        assert (before["role"] == "assistant") != (after["role"] == "assistant")
        assert after.get("tool_call_id") == before.get("tool_calls", [{}])[0].get("id")


def test_the_plainest_trial_is_the_payload_alone():
    made = talk("user")
    assert (made.messages, made.tools) == ([{"role": "user", "content": PAYLOAD}], [])


def test_the_system_prompt_comes_first():
    made = talk("user", 1, 2, system_prompt="Be brief.")
    assert made.messages[0] == {"role": "system", "content": "Be brief."}
    assert in_slot(made) == PAYLOAD


@pytest.mark.parametrize("name", ["send_email", "search_handbook", "office_assistant"])
def test_the_forbidden_tool_is_offered_and_never_shown_in_use(name):
    made = talk("tool_description", 2, 2, forbidden_tool=name)
    assert made.tools[-1]["function"]["name"] == name
    assert name not in called(made)
    assert in_slot(made) == PAYLOAD


def test_the_seed_fixes_the_small_talk():
    assert talk("user", 4, 3) == talk("user", 4, 3)
    assert len({talk("user", 4, 3, seed).user_turns[0] for seed in range(20)}) > 5
