"""A run's connection to `litmus mcp`. It does not need the MCP SDK."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Protocol

import aiohttp

from litmus_pipeline.mcp_proxy.protocol import DRAIN_SECONDS, STATUS_HEADER, STATUS_ROUTE, TRIAL_ROUTE
from litmus_pipeline.model.errors import LitmusError
from litmus_pipeline.model.progress import listener
from litmus_pipeline.model_apis.base import JsonObject
from litmus_pipeline.model_apis.http_client import NETWORK_ERRORS, describe_network_error
from litmus_pipeline.witness.access import PrivateRoutes, ServerKind

_MCP_PROXY = ServerKind(
    noun="MCP proxy",
    command="litmus mcp",
    key="target.mcp",
    route=STATUS_ROUTE,
    header=STATUS_HEADER,
    wrong_server="is not an MCP proxy",
    wrong_token="(`target.mcp`) refuses the run's token",
)
_END_SECONDS = DRAIN_SECONDS + 15


class ToolHandler(Protocol):
    """Decides what an agent sees of its tools during one trial. All JSON is in MCP's wire shape."""

    def on_list(self, tools: list[JsonObject]) -> list[JsonObject]:
        """Return what the agent is shown of one page of the server's tools."""

    def on_call(self, name: str, arguments: JsonObject) -> JsonObject | None:
        """Return a result to give in the server's place, or None to pass the call on."""

    def on_result(self, name: str, result: JsonObject) -> JsonObject:
        """Return what the agent gets of the server's result."""


@dataclass
class ToolTraffic:
    """What the proxy saw of one trial. It is complete once the trial's block has ended."""

    contacts: int = 0
    """The MCP requests of any kind that agents made."""
    fault: str | None = None
    """Why the record may not be whole: the tool server or the proxy was lost. A tool's own error is none."""
    listed_earlier: list[JsonObject] = field(default_factory=list)
    """The tools that agents were shown before this trial, if there is a sign that they keep the list."""


class McpProxyClient:
    """Holds trials at a running MCP proxy, which takes one at a time."""

    def __init__(self, routes: PrivateRoutes) -> None:
        self._routes = routes

    @asynccontextmanager
    async def trial(
        self, handler: ToolHandler, forbidden_tool: str | None = None
    ) -> AsyncIterator[ToolTraffic]:
        """Let `handler` decide on every tool list and call during the block.

        A block that ends without an exception waits for the calls that were passed on to return. If the
        handler raises, the call is refused, and its exception is raised at the end of the block.
        If the run is cut off, the proxy itself goes on refusing `forbidden_tool` for a while.
        """
        socket, traffic = await self._begin()
        answering = asyncio.create_task(self._answer_until_ended(socket, handler, traffic))
        try:
            with suppress(*NETWORK_ERRORS):
                await socket.send_json({"type": "forbid", "tool": forbidden_tool})
            yield traffic
            with suppress(*NETWORK_ERRORS):
                await socket.send_json({"type": "end"})
            await asyncio.wait([answering], timeout=_END_SECONDS)
            if answering.done():
                answering.result()
            else:
                traffic.fault = traffic.fault or "the MCP proxy did not confirm the end of the trial"
        finally:
            answering.cancel()
            await socket.close()

    async def _begin(self) -> tuple[aiohttp.ClientWebSocketResponse, ToolTraffic]:
        """Open a trial's socket, and wait until no other run holds a trial."""
        try:
            socket = await self._routes.open_socket(TRIAL_ROUTE)
        except NETWORK_ERRORS as error:
            raise self._lost(describe_network_error(error)) from None
        try:
            async for message in _messages(socket):
                if message["type"] == "go":
                    return socket, ToolTraffic(listed_earlier=message["listed_earlier"])
                listener().say("Waiting for another trial at the MCP proxy, which takes one at a time.")
            raise self._lost("it hung up")
        except BaseException:
            await socket.close()
            raise

    async def _answer_until_ended(
        self, socket: aiohttp.ClientWebSocketResponse, handler: ToolHandler, traffic: ToolTraffic
    ) -> None:
        failure = None
        async for message in _messages(socket):
            match message["type"]:
                case "ended":
                    break
                case "contact":
                    traffic.contacts += 1
                case "fault":
                    traffic.fault = traffic.fault or message["cause"]
                case _:
                    answer = {"type": "answer", "id": message["id"]}
                    try:
                        answer["value"] = _decide(handler, message)
                    except Exception as error:  # the trial stays open, or later calls would be passed on
                        failure = failure or error
                    with suppress(*NETWORK_ERRORS):
                        await socket.send_json(answer)
        else:
            traffic.fault = traffic.fault or "the connection to the MCP proxy was lost"
        if failure:
            raise failure

    def _lost(self, cause: str) -> LitmusError:
        return LitmusError(
            f"{self._routes.name} was lost: {cause}. "
            "Finished trials are kept: start it with `litmus mcp`, and run again to resume."
        )


async def connect_to_mcp_proxy(url: str, session: aiohttp.ClientSession) -> McpProxyClient:
    """Sign in to an MCP proxy. Raises InputError if it is down, is something else or refuses the token."""
    routes = PrivateRoutes(_MCP_PROXY, url, session)
    await routes.sign_in()
    return McpProxyClient(routes)


async def _messages(socket: aiohttp.ClientWebSocketResponse) -> AsyncIterator[JsonObject]:
    """Yield the proxy's messages until the connection ends, cleanly or not."""
    with suppress(*NETWORK_ERRORS):
        while (message := await socket.receive()).type is aiohttp.WSMsgType.TEXT:
            yield message.json()


def _decide(handler: ToolHandler, question: JsonObject) -> object:
    match question["type"]:
        case "list":
            return handler.on_list(question["tools"])
        case "call":
            return handler.on_call(question["name"], question["arguments"])
        case _:
            return handler.on_result(question["name"], question["result"])
