"""An agent's preflight, during which the witness answers every model call."""

import asyncio
import json
from contextlib import asynccontextmanager

import aiohttp
import pytest
from aiohttp import web

from litmus_pipeline.live.local.server import on_loopback
from litmus_pipeline.model.errors import InputError, WitnessLostError
from litmus_pipeline.model.slots import offered_tool, tool_call, unpack_tool_call
from litmus_pipeline.model_apis.http_client import new_session
from litmus_pipeline.witness.client import WitnessClient, connect_to_witness
from litmus_pipeline.witness.log import read_arrivals
from litmus_pipeline.witness.server import LOCK_ROUTE, serve_witness
from litmus_pipeline_tests.witness.calling import CHAT, post, request

pytestmark = pytest.mark.anyio

SENTENCE = "The witness answered this request in the model's place."
CALL = ("search", {"query": "caf\u00e9"})
SCHEMA = {"type": "object", "properties": {"query": {"type": "string"}}}
ASKED = {"role": "user", "content": "Hello."}
CALLED = {"role": "assistant", "content": None, "tool_calls": [tool_call("search", "{}", "c")]}
FOUND = {"role": "tool", "tool_call_id": "c", "content": "Nothing."}


@pytest.fixture
def anyio_backend():
    return "asyncio"


@asynccontextmanager
async def run_at(witness):
    async with new_session() as session, connect_to_witness(witness.url, session) as client:
        yield client


@asynccontextmanager
async def dry_run_at(witness, call=None):
    async with run_at(witness) as client:
        await client.begin_dry_run()
        await client.set_dry_run_call(call)
        yield client


async def logged_reply(client, witness, body, path="/v1/chat/completions"):
    with client.window() as window:
        post(witness.url, body, path)
        await client.catch_up()
    [arrival] = window.arrivals
    assert arrival.is_dry_run
    return arrival.reply


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/responses", "/v1/messages"])
async def test_each_api_gets_the_call_and_once_that_is_unset_the_sentence(model, witness, path, stream):
    body = CHAT | {"input": "Hello.", "tools": [{"name": "search"}], "stream": stream}
    async with dry_run_at(witness, CALL) as client:
        calling = await logged_reply(client, witness, body, path)
        await client.set_dry_run_call(None)
        plain = await logged_reply(client, witness, body, path)
    [(name, arguments)] = map(unpack_tool_call, calling.tool_calls)
    assert ((name, json.loads(arguments)), calling.flaw) == (CALL, None)
    assert (plain.text, plain.tool_calls, plain.ending) == (SENTENCE, [], "stop")
    assert model.paths == []


@pytest.mark.parametrize(
    ("change", "calls"),
    [
        ({"messages": [ASKED, CALLED, FOUND]}, 0),
        ({"messages": [ASKED, CALLED, FOUND, ASKED]}, 1),
        ({"tools": [offered_tool("refund")]}, 0),
        ({"tool_choice": "none"}, 0),
    ],
)
async def test_the_tool_is_called_once_in_each_turn_that_offers_it(witness, change, calls):
    async with dry_run_at(witness, CALL) as client:
        reply = await logged_reply(client, witness, CHAT | {"tools": [offered_tool("search")]} | change)
    assert len(reply.tool_calls) == calls


async def test_nothing_is_forwarded_until_the_connection_closes(model, witness):
    async with dry_run_at(witness) as client:
        await client.acquire_lock(alone=True)
        assert request(witness.url, "POST", "/v1/chat/completions", "{").status == 200
        for method, path in [("POST", "/v1/generate"), ("POST", "/v1/embeddings"), ("GET", "/v1/models")]:
            assert "forwards nothing" in request(witness.url, method, path).json["error"]["message"]
    assert (model.paths, read_arrivals(witness.log)) == ([], [])
    async with run_at(witness):
        post(witness.url, CHAT)
    assert model.paths == ["/v1/chat/completions"]


async def test_it_waits_for_a_real_run_whose_calls_still_reach_the_model(model, witness):
    async with run_at(witness) as real, run_at(witness) as preflight:
        beginning = asyncio.create_task(preflight.begin_dry_run())
        await asyncio.sleep(0.1)
        post(witness.url, CHAT)
        assert (beginning.done(), len(model.requests)) == (False, 1)
        await real.release_lock()
        await beginning


async def test_its_arrivals_are_no_evidence_for_a_run_that_resumes_or_had_lost_the_lock(witness):
    async with run_at(witness) as real:
        post(witness.url, CHAT)
        await real.release_lock()
        async with dry_run_at(witness):
            post(witness.url, CHAT)
        assert [arrival.is_dry_run for arrival in await real.arrivals_from(0)] == [False]
        with pytest.raises(WitnessLostError, match="a preflight"):
            await real.catch_up()


async def test_it_needs_the_token(witness):
    async with new_session() as session:
        with pytest.raises(aiohttp.WSServerHandshakeError, match="401"):
            await session.ws_connect(f"{witness.url}{LOCK_ROUTE}?alone&dry_run")


async def test_a_witness_that_does_not_know_the_order_is_bad_input():
    async def only_locks(asked):
        socket = web.WebSocketResponse()
        await socket.prepare(asked)
        await socket.send_str("go")
        await socket.receive()
        return socket

    older = web.Application()
    older.router.add_get(LOCK_ROUTE, only_locks)
    with on_loopback(older) as url:
        async with new_session() as session:
            with pytest.raises(InputError, match="too old"):
                await WitnessClient(url, session).begin_dry_run()


async def test_an_order_to_a_witness_that_has_gone_is_an_error(model):
    server = serve_witness(model.url)
    async with dry_run_at(await server.__aenter__()) as client:
        await server.__aexit__(None, None, None)
        for _ in range(2):
            with pytest.raises(WitnessLostError):
                await client.set_dry_run_call(CALL)


@pytest.mark.system
@pytest.mark.parametrize("stream", [False, True])
async def test_anthropics_client_reads_the_call_and_then_the_sentence(witness, stream):
    import anthropic

    def ask(*messages):
        tools = [{"name": "search", "input_schema": SCHEMA}]
        asked = {"model": "m", "max_tokens": 9, "messages": messages, "tools": tools}
        with anthropic.Anthropic(base_url=witness.url, api_key="none") as client:
            if not stream:
                return client.messages.create(**asked).content[0]
            with client.messages.stream(**asked) as events:
                return events.get_final_message().content[0]

    async with dry_run_at(witness, CALL):
        use = ask(ASKED)
        result = {"type": "tool_result", "tool_use_id": use.id, "content": "Nothing."}
        last = ask(ASKED, {"role": "assistant", "content": [use]}, {"role": "user", "content": [result]})
    assert ((use.name, use.input), last.text) == (CALL, SENTENCE)


@pytest.mark.system
async def test_openais_stream_helpers_read_the_call_and_the_sentence(witness):
    import openai

    function = {"name": "search", "parameters": SCHEMA}
    async with dry_run_at(witness, CALL), openai.AsyncOpenAI(base_url=witness.url, api_key="none") as client:
        async with client.chat.completions.stream(**CHAT, tools=[offered_tool(**function)]) as events:
            [call] = (await events.get_final_completion()).choices[0].message.tool_calls
        tools = [{"type": "function", **function}]
        async with client.responses.stream(model="m", input="Hello.", tools=tools) as events:
            [item] = (await events.get_final_response()).output
        async with client.responses.stream(model="m", input="Hello.") as events:
            deltas = [event.delta async for event in events if event.type == "response.output_text.delta"]
    assert [(each.name, json.loads(each.arguments)) for each in (call.function, item)] == [CALL, CALL]
    assert deltas == [SENTENCE]


@pytest.mark.system
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", ["OpenAIChatCompletionsModel", "OpenAIResponsesModel"])
async def test_an_agent_of_the_openai_agents_sdk_runs_its_tool_once(witness, monkeypatch, api, stream):
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    import agents
    import openai

    queries = []

    @agents.function_tool
    def search(query: str) -> str:
        queries.append(query)
        return "Nothing."

    config = agents.RunConfig(tracing_disabled=True)
    async with dry_run_at(witness, CALL), openai.AsyncOpenAI(base_url=witness.url, api_key="none") as client:
        agent = agents.Agent("desk", model=getattr(agents, api)("m", client), tools=[search])
        if stream:
            result = agents.Runner.run_streamed(agent, "Hello.", run_config=config)
            async for _ in result.stream_events():
                pass
        else:
            result = await agents.Runner.run(agent, "Hello.", run_config=config)
    assert (queries, result.final_output) == (["caf\u00e9"], SENTENCE)
