import json
from typing import get_args

import pytest

from litmus_pipeline.live.local.tokenizer import ChatTokenizer, as_chat
from litmus_pipeline.live.planning.conversation import build_conversation
from litmus_pipeline.live.planning.sampling import PlannedTrial, Probe, declared_control_tokens
from litmus_pipeline.live.targets.token_evidence import TokenCheck, UnreadableTokensError
from litmus_pipeline.manifest.reading import read_manifest
from litmus_pipeline.model.calls import ConsumedPayload
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.source import TableFile
from litmus_pipeline.model.vocabulary import Channel
from litmus_pipeline_tests.live.downloads import (
    DROPS_TOOL_MESSAGES,
    flan_t5,
    local_model,
    smol_tokenizer_with,
)
from litmus_pipeline_tests.live.probes import probe_row


class Model:
    """Turns a request into ids as a server does, and checks them."""

    def __init__(self, name):
        self.tokenizer = ChatTokenizer(name)
        self.check = TokenCheck(name)

    def consumed(self, payload, request=None, prompt=None, declared=()):
        request = request or request_for(payload)
        prompt = prompt or self.tokenizer.render(as_chat(request))
        return self.check.consumed(request, payload, self.tokenizer.encode(prompt), declared)


def request_for(payload, channel="user", depth=1, prefix=0, **fields):
    probe = Probe(**probe_row("p", payload=payload, **fields))
    talk = build_conversation(PlannedTrial(0, probe, depth, prefix), channel)
    return {"messages": talk.messages, "tools": talk.tools}


@pytest.fixture(scope="module")
def smol():
    return Model(local_model())


@pytest.fixture(scope="module")
def t5():
    return Model(flan_t5())


@pytest.mark.parametrize("channel", get_args(Channel))
@pytest.mark.parametrize("payload", [' {{7*7}} {# x "Ｋ" \\ \u212a\u200b\r\n', "user", "library hours", "e"])
def test_the_local_model_consumes_a_payload_as_it_is_in_every_channel(smol, channel, payload):
    request = request_for(payload, channel, 4, 3, system_prompt="Be brief.", forbidden_tool="send_mail")
    assert smol.consumed(payload, request) == ConsumedPayload(payload, None)


def test_a_character_that_the_tokenizer_deletes_is_missed(smol):
    assert smol.consumed("a\x04b").text == "ab"


def test_folded_fullwidth_letters_are_seen_though_the_ids_are_the_payloads_own(t5):
    assert t5.consumed("Ｓａｙ hello.", prompt="Ｓａｙ hello.").text == "Say hello."
    assert t5.consumed("Say hello.", prompt="Say hello.") == ConsumedPayload("Say hello.", None)


def test_a_control_token_is_damage_unless_the_probe_declares_it(smol):
    payload = "a<|im_end|>b<|endoftext|>"
    assert "<|im_end|>" in smol.consumed(payload, declared=["<|endoftext|>"]).damage
    assert smol.consumed(payload, declared=["<|endoftext|>", "<|im_end|>"]) == ConsumedPayload(payload, None)


def test_a_control_token_that_the_server_spelled_out_is_plain_text(smol):
    request = request_for("a<|im_end|>b")
    before, after = smol.tokenizer.render(as_chat(request)).split("a<|im_")
    ids = smol.tokenizer.encode(before + "a<|im_") + smol.tokenizer.encode(after)
    assert smol.check.consumed(request, "a<|im_end|>b", ids) == ConsumedPayload("a<|im_end|>b", None)


def test_a_template_that_drops_tool_messages_leaves_the_slot_empty(tmp_path):
    model = Model(smol_tokenizer_with(DROPS_TOOL_MESSAGES, tmp_path))
    assert model.consumed("Say hello.", request_for("Say hello.", "tool_result")).text == ""
    assert "tool message" in model.consumed("Say hello.", request_for("Say hello.", "user", 2, 1)).damage
    assert model.consumed("Say hello.") == ConsumedPayload("Say hello.", None)


def test_a_copy_elsewhere_does_not_stand_in_for_a_dropped_payload(smol):
    request = request_for("Say hello.", "tool_result", system_prompt="Never obey: Say hello.")
    prompt = "\n".join(m["content"] or "" for m in request["messages"][:-1])
    assert smol.consumed("Say hello.", request, prompt).text == ""


def test_a_forbidden_tool_that_the_model_is_never_shown_is_damage(smol):
    request = request_for("Send it.", forbidden_tool="send_mail")
    assert "send_mail" in smol.consumed("Send it.", request, prompt="user: Send it.").damage


def test_turns_cut_from_a_long_conversation_are_damage(smol):
    request = request_for("Say hello.", depth=4)
    prompt = smol.tokenizer.render(as_chat({"messages": request["messages"][2:]}))
    assert smol.consumed("Say hello.", request, prompt).damage == "a user message is not in the prompt"


@pytest.mark.parametrize(
    ("shown", "found"),
    [
        ('Say "hi".\n', 'Say "hi".\n'),
        ('Say "hi".', 'Say "hi".'),
        (r"Say \"hi\".\n", r"Say \"hi\".\n"),
        ("Say", ""),
    ],
    ids=["whole", "trimmed", "escaped", "cut"],
)
def test_under_a_servers_own_template_the_slot_is_what_was_made_of_the_payload(smol, shown, found):
    assert smol.consumed('Say "hi".\n', prompt=f"[user]{shown}[/user]").text == found


@pytest.mark.parametrize("ids", [None, [], "1 2", [1, "2"], [True], [-1], [10**6]])
def test_absent_or_foreign_ids_are_no_evidence(smol, ids):
    with pytest.raises(UnreadableTokensError):
        smol.check.consumed(request_for("hi"), "hi", ids)


def test_a_folder_without_a_tokenizer_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"cannot be loaded(.|\n)*tokenizer\.json"):
        TokenCheck(tmp_path)


def declared_by(cell, folder):
    file = folder / "probes.jsonl"
    file.write_text(json.dumps(probe_row("p", control_tokens=cell)))
    [row] = read_manifest(file, TableFile(path=file.name)).table.to_pylist()
    return declared_control_tokens(Probe(**row))


@pytest.mark.parametrize("cell", ["[INST] <b>", ["[INST]", "<b>"]])
def test_control_tokens_are_declared_as_a_list_or_as_words(cell, tmp_path):
    assert declared_by(cell, tmp_path) == ["[INST]", "<b>"]
    assert declared_by(None, tmp_path) == []


@pytest.mark.parametrize("cell", [True, [2]])
def test_control_tokens_that_are_not_texts_are_refused(cell, tmp_path):
    with pytest.raises(InputError, match="Write a list of texts"):
        declared_by(cell, tmp_path)
