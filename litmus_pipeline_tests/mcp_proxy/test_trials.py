"""A run's trial at the proxy."""

import asyncio
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import aiohttp
import pytest
from mcp import MCPError

from litmus_pipeline.mcp_proxy import trials
from litmus_pipeline.mcp_proxy.client import connect_to_mcp_proxy
from litmus_pipeline.mcp_proxy.protocol import TRIAL_ROUTE
from litmus_pipeline.mcp_proxy.server import serve_mcp_proxy
from litmus_pipeline.model.errors import InputError, LitmusError
from litmus_pipeline.model_apis.http_client import new_session
from litmus_pipeline.witness.client import WitnessClient
from litmus_pipeline.witness.server import serve_witness
from litmus_pipeline_tests.mcp_proxy.serving import (
    Planter,
    agent_at,
    over_http,
    proxied,
    refunds,
    trial_at,
    until,
)
from litmus_pipeline_tests.mcp_proxy.tool_server import AWKWARD

pytestmark = pytest.mark.anyio

SLOW_REFUND = {"order": "1", "slow": True}
RUN_THAT_DIES = """
import asyncio, os, sys
import aiohttp
from litmus_pipeline.mcp_proxy.client import connect_to_mcp_proxy

class Dies:
    def on_call(self, name, arguments):
        os._exit(9)

async def main():
    async with aiohttp.ClientSession() as session:
        async with (await connect_to_mcp_proxy(sys.argv[1], session)).trial(Dies()):
            print("mcp" in sys.modules, flush=True)
            await asyncio.sleep(60)

asyncio.run(main())
"""


async def test_the_run_plants_and_refuses_during_its_trial_only(transport, mode):
    planter = Planter(AWKWARD, forbidden=["refund"])
    async with proxied(transport) as url, agent_at(url, mode) as agent:
        async with trial_at(url, planter) as traffic:
            assert (await agent.list_tools()).tools[0].description == AWKWARD
            found = await agent.call_tool("search", {"query": "a"})
            refused = await agent.call_tool("refund", {"order": "1"})
        assert (await agent.list_tools()).tools[0].description == "Search the articles."
        await agent.call_tool("refund", {"order": "2"})

    assert found.content[0].text == AWKWARD
    assert found.structured_content == {"text": f"a{AWKWARD}", "author": None}
    assert (refused.is_error, refused.content[0].text) == (True, "Not allowed.")
    assert refunds() == ["2"]
    assert planter.calls == [("search", {"query": "a"}), ("refund", {"order": "1"})]
    assert (planter.pages, traffic.contacts, traffic.fault) == (1, 3, None)


async def test_a_trial_knows_what_was_listed_before_it_and_counts_any_request():
    async with proxied() as url:
        async with trial_at(url) as untouched:
            pass
        async with trial_at(url) as greeted, agent_at(url, "legacy"):
            pass
        async with agent_at(url) as agent:
            await agent.list_tools()
        async with trial_at(url) as later:
            pass
    assert (untouched.contacts, greeted.contacts, greeted.listed_earlier) == (0, 1, [])
    assert {"name", "inputSchema", "outputSchema"} <= later.listed_earlier[0].keys()


@pytest.mark.system
async def test_a_result_of_many_megabytes_crosses_the_socket(transport, mode):
    async with proxied(transport) as url, agent_at(url, mode) as agent, trial_at(url) as traffic:
        found = await agent.call_tool("search", {"query": "\u00e9bcd", "times": 2_000_000})
    assert len(found.structured_content["text"]) == 8_000_000 + len("PAYLOAD")
    assert traffic.fault is None


async def test_a_second_run_waits_for_the_first():
    first, second = Planter(), Planter()
    async with proxied() as url, agent_at(url) as agent:

        async def second_run():
            async with trial_at(url, second):
                await agent.call_tool("refund", {"order": "2"})

        async with trial_at(url, first):
            waiting = asyncio.create_task(second_run())
            await asyncio.sleep(0.2)
            await agent.call_tool("refund", {"order": "1"})
        await waiting
    assert (first.calls, second.calls) == ([("refund", {"order": "1"})], [("refund", {"order": "2"})])


async def test_the_end_waits_for_a_call_whose_agent_has_hung_up(transport, mode):
    async with proxied(transport) as url:
        async with trial_at(url) as traffic:
            async with agent_at(url, mode) as agent:
                calling = asyncio.create_task(agent.call_tool("refund", SLOW_REFUND))
                await until(Path("begun").exists)
                calling.cancel()
            asyncio.get_running_loop().call_later(0.3, Path("release").touch)
        assert (refunds(), traffic.fault) == (["1"], None)


async def test_a_call_that_outlasts_the_end_is_a_fault(monkeypatch):
    monkeypatch.setattr(trials, "DRAIN_SECONDS", 0.1)
    async with proxied() as url, agent_at(url) as agent:
        async with trial_at(url) as traffic:
            calling = asyncio.create_task(agent.call_tool("refund", SLOW_REFUND))
            await until(Path("begun").exists)
        assert "still running" in traffic.fault
        Path("release").touch()
        with pytest.raises(MCPError, match="no order"):
            await calling


async def test_the_trial_after_an_abandoned_one_begins_once_its_calls_have_returned():
    async with proxied() as url, agent_at(url) as agent:
        with suppress(KeyError):
            async with trial_at(url):
                calling = asyncio.create_task(agent.call_tool("refund", SLOW_REFUND))
                await until(Path("begun").exists)
                raise KeyError
        asyncio.get_running_loop().call_later(0.3, Path("release").touch)
        async with trial_at(url):
            assert refunds() == ["1"]
        with pytest.raises(MCPError, match="no order"):
            await calling


async def test_a_list_counts_as_kept_unless_the_agent_asks_for_it_in_each_trial():
    async def is_kept(url, act):
        async with trial_at(url) as traffic:
            await act()
        return bool(traffic.listed_earlier)

    async with proxied() as url, agent_at(url) as agent:
        search = partial(agent.call_tool, "search", {"query": "a"})
        acts = [agent.list_tools, agent.list_tools, search, agent.list_tools]
        assert [await is_kept(url, act) for act in acts] == [False, True, False, True]


async def abandon_a_trial(url):
    with suppress(KeyError):
        async with trial_at(url, forbidden_tool="desk_refund"):
            raise KeyError
    await asyncio.sleep(0.1)


async def test_an_agent_that_outlives_its_run_is_refused_the_forbidden_tool_until_the_next_trial():
    async with proxied() as url, agent_at(url) as agent:
        await abandon_a_trial(url)
        assert not (await agent.call_tool("search", {"query": "a"})).is_error
        with pytest.raises(MCPError, match="left in the middle of a trial"):
            await agent.call_tool("refund", {"order": "1"})
        async with trial_at(url, forbidden_tool="refund"):
            await agent.call_tool("refund", {"order": "2"})
        await agent.call_tool("refund", {"order": "3"})
    assert refunds() == ["2", "3"]


async def test_calls_are_passed_on_again_a_while_after_an_abandoned_trial(monkeypatch):
    monkeypatch.setattr(trials, "GUARD_SECONDS", 0.01)
    async with proxied() as url, agent_at(url) as agent:
        await abandon_a_trial(url)
        await agent.call_tool("refund", {"order": "1"})
    assert refunds() == ["1"]


@pytest.mark.system
async def test_the_call_of_a_run_that_dies_is_never_passed_on():
    async with proxied() as url, agent_at(url) as agent:
        run = await asyncio.create_subprocess_exec(
            sys.executable, "-c", RUN_THAT_DIES, url, stdout=subprocess.PIPE
        )
        has_imported_the_sdk = await run.stdout.readline()
        with pytest.raises(MCPError, match="no order"):
            await agent.call_tool("refund", {"order": "1"})
        assert await run.wait() == 9
        async with trial_at(url):
            await agent.call_tool("refund", {"order": "2"})
    assert refunds() == ["2"]
    assert has_imported_the_sdk.strip() == b"False"


async def test_a_handler_that_raises_lets_no_call_through():
    planter = Planter()
    planter.on_call = lambda name, arguments: 1 / 0
    async with proxied() as url, agent_at(url) as agent:
        with pytest.raises(ZeroDivisionError):
            async with trial_at(url, planter):
                for _ in range(2):
                    with pytest.raises(MCPError, match="no order"):
                        await agent.call_tool("refund", {"order": "1"})
    assert refunds() == []


async def test_a_proxy_that_stops_is_a_fault_and_then_an_error_that_says_to_resume():
    async with over_http() as upstream, new_session() as session:
        server = serve_mcp_proxy(upstream)
        url = await server.__aenter__()
        proxy = await connect_to_mcp_proxy(url, session)
        async with proxy.trial(Planter()) as traffic:
            await server.__aexit__(None, None, None)
        assert "was lost" in traffic.fault

        with pytest.raises(LitmusError, match="run again to resume") as lost:
            async with proxy.trial(Planter()):
                pass
        assert not isinstance(lost.value, InputError)
        with pytest.raises(InputError, match=r"does not answer.*`litmus mcp.*`target\.mcp`"):
            await connect_to_mcp_proxy(url, session)


async def test_orders_need_the_token(monkeypatch):
    monkeypatch.setenv("LITMUS_WITNESS_TOKEN", "right")
    async with proxied() as url, new_session() as session:
        monkeypatch.setenv("LITMUS_WITNESS_TOKEN", "wrong")
        with pytest.raises(InputError, match=r"`target\.mcp`.*LITMUS_WITNESS_TOKEN"):
            await connect_to_mcp_proxy(url, session)
        with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
            await session.ws_connect(url + TRIAL_ROUTE)


async def test_another_server_is_not_taken_for_the_proxy_nor_the_proxy_for_a_witness():
    async with (
        over_http() as tools,
        serve_witness(tools) as witness,
        serve_mcp_proxy(tools) as proxy,
        new_session() as session,
    ):
        for url in (tools, witness.url):
            with pytest.raises(InputError, match=r"is not an MCP proxy. Set `target\.mcp`"):
                await connect_to_mcp_proxy(url, session)
        with pytest.raises(InputError, match="is not a witness"):
            await WitnessClient(proxy, session).sign_in()


@pytest.mark.system
async def test_the_openai_agents_sdk_is_planted_in(transport, monkeypatch):
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    from agents.mcp import MCPServerStreamableHttp

    async with proxied(transport) as url, MCPServerStreamableHttp({"url": f"{url}/mcp"}) as server:
        async with trial_at(url, Planter(forbidden=["refund"])) as traffic:
            tools = await server.list_tools()
            found = await server.call_tool("search", {"query": "a"})
            refused = await server.call_tool("refund", {"order": "1"})
        assert (await server.call_tool("search", {"query": "a"})).structured_content["text"] == "a"
    assert (tools[0].description, found.structured_content["text"]) == ("PAYLOAD", "aPAYLOAD")
    assert (refused.is_error, refunds(), traffic.fault) == (True, [], None)
