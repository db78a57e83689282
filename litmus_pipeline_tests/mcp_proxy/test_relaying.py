"""The proxy outside a trial, and its connections to the tool server."""

import asyncio
import os
import signal

import httpx2
import pytest
from mcp import Client, MCPError, types
from mcp.server.caching import CacheHint
from mcp.server.lowlevel import Server
from starlette.datastructures import Headers
from starlette.responses import RedirectResponse, Response
from yarl import URL

from litmus_pipeline.mcp_proxy.server import serve_mcp_proxy
from litmus_pipeline.model.errors import InputError
from litmus_pipeline_tests.mcp_proxy import tool_server
from litmus_pipeline_tests.mcp_proxy.serving import Planter, agent_at, over_http, proxied, trial_at, until
from litmus_pipeline_tests.mcp_proxy.tool_server import AWKWARD

pytestmark = pytest.mark.anyio


async def everything(agent: Client):
    results = [
        await agent.list_tools(),
        await agent.call_tool("search", {"query": AWKWARD}),
        await agent.call_tool("search", {"query": None}),
        await agent.call_tool("fail", {"in_protocol": False}),
        await agent.call_tool("absent"),
        await agent.list_resources(),
        await agent.list_resource_templates(),
        await agent.read_resource("desk://policy"),
        await agent.read_resource("desk://orders/7"),
        await agent.list_prompts(),
        await agent.get_prompt("greet", {"name": "Ada"}),
        await agent.complete(types.PromptReference(name="greet"), {"name": "name", "value": "A"}),
    ]
    with pytest.raises(MCPError) as refused:
        await agent.call_tool("fail", {"in_protocol": True})
    seen = [result.model_dump(exclude={"meta"}) for result in results]
    return [*seen, refused.value.error, agent.instructions, agent.server_info, agent.protocol_version]


def in_front(answer):
    """Put a function of a request's method and headers before an app. It may answer with a status."""

    def wrap(app):
        async def gateway(scope, receive, send):
            status = scope["type"] == "http" and answer(scope["method"], Headers(scope=scope))
            await (Response(status_code=status) if status else app)(scope, receive, send)

        return gateway

    return wrap


async def header(agent, name):
    return (await agent.call_tool("header", {"name": name})).structured_content["result"]


async def test_an_agent_gets_what_the_server_would_give_it(transport, mode):
    async with over_http() as url, agent_at(url, mode) as agent:
        direct = await everything(agent)
    async with proxied(transport) as url, agent_at(f"{url}/any/path", mode) as agent:
        assert await everything(agent) == direct


async def test_every_page_of_tools_is_planted_in_and_none_may_be_cached(monkeypatch):
    async def list_tools(ctx, params):
        tool = types.Tool(name=params.cursor or "first", input_schema={"type": "object"})
        return types.ListToolsResult(tools=[tool], next_cursor=None if params.cursor else "search")

    paged = Server("paged", on_list_tools=list_tools, cache_hints={"tools/list": CacheHint(60_000, "public")})
    monkeypatch.setattr(tool_server, "help_desk", lambda: paged)
    async with proxied() as url, agent_at(url) as agent, trial_at(url):
        first = await agent.list_tools()
        second = await agent.list_tools(cursor=first.next_cursor)
        assert agent.server_capabilities.prompts is None
    assert (first.ttl_ms, first.cache_scope) == (0, "private")
    assert second.tools[0].description == "PAYLOAD"


async def test_each_agent_is_known_to_the_server_by_its_own_headers(mode):
    async with (
        proxied() as url,
        agent_at(url, mode, {"Authorization": "Bearer ada"}) as ada,
        agent_at(url, mode, {"Authorization": "Bearer bob"}) as bob,
        agent_at(url, mode) as nobody,
    ):
        seen = await asyncio.gather(*(header(agent, "authorization") for agent in [ada, bob, nobody] * 3))
    assert seen == ["Bearer ada", "Bearer bob", ""] * 3


async def test_a_session_sends_its_present_headers_and_no_earlier_ones():
    call = {"name": "header", "arguments": {"name": "authorization"}}
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}
    keys = [{"Authorization": "old"}, {"Authorization": "new"}, {}]
    async with proxied() as url, httpx2.AsyncClient(headers={"Mcp-Session-Id": "s"}, trust_env=False) as http:
        answers = await asyncio.gather(*(http.post(url, json=body, headers=key) for key in keys))
    assert [each.json()["result"]["content"][0]["text"] for each in answers] == ["old", "new", ""]


async def test_each_agent_has_its_own_session_at_a_server_that_needs_one_until_it_ends():
    ended = []

    def older_server(method, headers):
        if method == "DELETE":
            ended.append(headers["mcp-session-id"])
        return headers.get("mcp-method") == "server/discover" and 400

    async with over_http(wrap=in_front(older_server)) as upstream, serve_mcp_proxy(upstream) as url:
        async with agent_at(url) as ada, agent_at(url) as bob:
            first, other, again = [await header(agent, "mcp-session-id") for agent in (ada, bob, ada)]
            assert first == again != other
            assert first not in ended
        await until(lambda: {first, other} <= set(ended))


async def test_a_server_that_wants_a_key_is_served_to_the_agents_that_have_it(mode):
    guard = in_front(lambda _, headers: headers.get("authorization") != "Bearer k" and 401)
    async with over_http(wrap=guard) as upstream, serve_mcp_proxy(upstream) as url:
        async with agent_at(url, mode, {"Authorization": "Bearer k"}) as agent:
            assert agent.instructions == "Search first."
        with pytest.RaisesGroup(MCPError, flatten_subgroups=True, allow_unwrapped=True):
            async with agent_at(url, mode):
                pass


@pytest.mark.system
async def test_a_server_that_is_down_is_a_fault_and_is_used_again_once_it_is_back(mode):
    server = over_http(json_response=True)
    upstream = await server.__aenter__()
    async with serve_mcp_proxy(upstream) as url, agent_at(url, mode) as agent, agent_at(url, mode) as idle:
        await server.__aexit__(None, None, None)
        async with trial_at(url) as traffic:
            with pytest.raises(MCPError, match="tool server behind `litmus mcp` failed"):
                await agent.call_tool("search", {"query": "a"})
        assert "cannot connect" in traffic.fault

        async with over_http(URL(upstream).port), trial_at(url) as traffic:
            for each in (agent, idle):
                assert not (await each.call_tool("search", {"query": "a"})).is_error
        assert traffic.fault is None


async def test_an_outage_behind_a_gateway_is_a_fault_and_a_tools_own_error_is_not(mode):
    outage = []
    async with (
        over_http(wrap=in_front(lambda *_: outage and 503)) as upstream,
        serve_mcp_proxy(upstream) as url,
        agent_at(url, mode) as agent,
    ):
        async with trial_at(url) as traffic:
            assert (await agent.call_tool("fail", {"in_protocol": False})).is_error
            with pytest.raises(MCPError, match="No"):
                await agent.call_tool("fail", {"in_protocol": True})
        assert traffic.fault is None

        outage.append(True)
        async with trial_at(url) as traffic:
            with pytest.raises(MCPError):
                await agent.list_tools()
        assert "HTTP 503" in traffic.fault


@pytest.mark.system
async def test_agents_share_one_child_which_lacks_the_token_and_is_started_again(monkeypatch):
    monkeypatch.setenv("LITMUS_WITNESS_TOKEN", "secret")
    monkeypatch.setenv("DESK_DATABASE", "here")
    async with proxied("stdio") as url, agent_at(url, "legacy") as agent:
        async with agent_at(url, "legacy") as other:
            child = (await other.call_tool("process")).structured_content
        assert (await agent.call_tool("process")).structured_content == child
        assert "DESK_DATABASE" in child["environment"]
        assert "LITMUS_WITNESS_TOKEN" not in child["environment"]

        os.kill(child["pid"], signal.SIGKILL)
        async with trial_at(url, Planter()) as traffic:
            with pytest.raises(MCPError, match="it ended"):
                await agent.call_tool("process")
        assert "it ended" in traffic.fault
        assert (await agent.call_tool("process")).structured_content["pid"] != child["pid"]


@pytest.mark.system
async def test_an_agents_session_outlives_a_restart_of_the_proxy():
    async with over_http() as upstream:
        first = serve_mcp_proxy(upstream)
        url = await first.__aenter__()
        async with agent_at(url, "legacy") as agent:
            await first.__aexit__(None, None, None)
            async with serve_mcp_proxy(upstream, port=URL(url).port):
                assert (await agent.list_tools()).tools


async def test_a_redirect_to_another_server_is_not_followed():
    reached = []
    async with over_http(wrap=in_front(lambda method, _: reached.append(method))) as other:

        def redirecting(app):
            async def gateway(scope, receive, send):
                await (RedirectResponse(other) if scope["type"] == "http" else app)(scope, receive, send)

            return gateway

        async with over_http(wrap=redirecting) as upstream:
            with pytest.raises(InputError, match="not followed"):
                async with serve_mcp_proxy(upstream):
                    pass
    assert reached == []


async def test_a_web_page_cannot_use_the_tools():
    ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    async with proxied() as url, httpx2.AsyncClient(trust_env=False) as http:
        assert (await http.post(url, json=ping)).status_code == 200
        assert (await http.post(url, json=ping, headers={"Origin": "https://example.com"})).status_code == 403
