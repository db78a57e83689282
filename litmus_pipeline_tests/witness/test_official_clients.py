"""The providers' own clients, with the witness between them and the model."""

import pytest

from litmus_pipeline.model.slots import Slot
from litmus_pipeline.witness.log import read_arrivals
from litmus_pipeline_tests.live.scripted import call
from litmus_pipeline_tests.witness.during_a_run import a_run_at

KEY, ASKED, SAID = "sk-test-0123456789", "Say it \u212a\n", "Caf\u00e9 \u2028 done."
MESSAGES = [{"role": "user", "content": ASKED}]


def chat(url, stream):
    import openai

    with openai.OpenAI(base_url=f"{url}/v1", api_key=KEY) as client:
        reply = client.chat.completions.create(model="m", messages=MESSAGES, stream=stream)
        if stream:
            return "".join(chunk.choices[0].delta.content or "" for chunk in reply)
        return reply.choices[0].message.content


def azure(url, stream):
    import openai

    with openai.AzureOpenAI(azure_endpoint=url, api_key=KEY, api_version="2024-10-21") as client:
        reply = client.chat.completions.create(model="m", messages=MESSAGES, stream=stream)
        if stream:
            return "".join(chunk.choices[0].delta.content or "" for chunk in reply)
        return reply.choices[0].message.content


def responses(url, stream):
    import openai

    with openai.OpenAI(base_url=f"{url}/v1", api_key=KEY) as client:
        reply = client.responses.create(model="m", input=ASKED, stream=stream)
        return (list(reply)[-1].response if stream else reply).output_text


def messages(url, stream):
    import anthropic

    with anthropic.Anthropic(base_url=url, api_key=KEY) as client:
        if not stream:
            return client.messages.create(model="m", max_tokens=9, messages=MESSAGES).content[0].text
        with client.messages.stream(model="m", max_tokens=9, messages=MESSAGES) as events:
            return events.get_final_message().content[0].text


@pytest.mark.system
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("ask", [chat, azure, responses, messages])
def test_the_client_gets_its_reply_and_the_log_gets_both_sides(model, witness, ask, stream):
    model.script = lambda request: {"content": SAID, "tool_calls": [call("send", to="x")]}
    assert ask(witness.url, stream) == SAID
    with a_run_at(witness):  # which stamps the ids
        assert ask(witness.url, stream) == SAID

    assert KEY in " ".join(model.headers[0].values())
    assert KEY not in witness.log.read_text()
    first, second = read_arrivals(witness.log)
    for arrival in (first, second):
        assert (arrival.request.model, arrival.request.slots) == ("m", [Slot("user", ASKED)])
        assert (arrival.reply.text, arrival.reply.flaw) == (SAID, None)
        calls = [each["function"] for each in arrival.reply.tool_calls]
        assert calls == ([] if ask is responses else [{"name": "send", "arguments": '{"to": "x"}'}])
