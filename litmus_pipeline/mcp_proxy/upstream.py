"""The agent's own tool server, a child on stdio or a URL, and which connection each request takes."""

import asyncio
import math
import os
import shlex
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial

import httpx2
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import SessionNotFoundError
from pydantic import RootModel, ValidationError
from yarl import URL

from litmus_pipeline.mcp_proxy.connection import Connect, Connection, HttpServerError, UpstreamLostError
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model_apis.base import JsonObject
from litmus_pipeline.model_apis.proxy_variables import http_proxy_for
from litmus_pipeline.witness.access import TOKEN_VARIABLE

_SESSION_IDLE_SECONDS = 30 * 60


@dataclass(frozen=True)
class Caller:
    """What an agent's request says about who sends it."""

    session: str | None = None
    """None in the versions of MCP that have no handshake, and so no sessions."""
    version: str = "auto"
    """The version of MCP, if there is no session."""
    headers: list[tuple[bytes, bytes]] = field(default_factory=list, repr=False)
    """The agent's own, such as Authorization."""


_CALLER: ContextVar[Caller] = ContextVar("caller")
"""The SDK sends each request in its sender's context, so two of one session can differ in their headers."""


class Upstream(ABC):
    """The agent's own tool server. Its methods raise UpstreamLostError, or the server's own MCPError."""

    def __init__(self) -> None:
        self._kept: dict[str, Connection] = {}
        self._open: set[Connection] = set()
        self._is_closed = False

    @abstractmethod
    async def check(self) -> None:
        """Raise InputError unless the server can be reached, or started."""

    @abstractmethod
    def _connection_for(self, caller: Caller) -> Connection: ...

    async def describe(self, caller: Caller) -> Client:
        """Return a client whose name, instructions and capabilities are those that this caller would get."""
        async with self._connection_for(caller).use() as client:
            return client

    async def request(self, caller: Caller, method: str, params: JsonObject) -> JsonObject:
        """Send a request and return its result. A session that the server has forgotten is renewed."""
        request = types.Request[JsonObject, str](method=method, params=params)
        for _ in range(2):
            with suppress(SessionNotFoundError):
                async with self._connection_for(caller).use() as client:
                    try:
                        return (await client.session.send_request(request, RootModel[JsonObject])).root
                    except ValidationError:
                        raise MCPError(types.INTERNAL_ERROR, "The tool server's result is not MCP.") from None
        raise UpstreamLostError("it does not keep its sessions")

    def end_session(self, session: str) -> None:
        if connection := self._kept.get(f"session {session}"):
            connection.retire()

    async def close(self) -> None:
        self._is_closed = True
        for connection in self._open:
            connection.abort()
        await asyncio.gather(*(connection.task for connection in self._open))

    def _connection(self, key: str | None, connect: Connect, idle_seconds: float) -> Connection:
        """Return the usable connection that is kept under this key, or else a new one."""
        if self._is_closed:
            raise UpstreamLostError("`litmus mcp` is stopping")
        if key in self._kept and self._kept[key].is_usable:
            return self._kept[key]
        connection = Connection(connect, idle_seconds)
        self._open.add(connection)
        if key:
            self._kept[key] = connection

        def forget(_: object) -> None:
            self._open.remove(connection)
            if key and self._kept.get(key) is connection:
                del self._kept[key]

        connection.task.add_done_callback(forget)
        return connection


class ChildUpstream(Upstream):
    """One child on stdio, which all agents share. A request that finds it dead fails. The next starts it."""

    def __init__(self, command: Sequence[str]) -> None:
        super().__init__()
        self._command = command
        self._mode = "legacy"  # its results suit an agent of any version

    async def check(self) -> None:
        try:
            try:
                await self.describe(Caller())
            except UpstreamLostError as error:
                if getattr(error.__cause__, "code", None) != types.UNSUPPORTED_PROTOCOL_VERSION:
                    raise
                self._mode = "auto"
                await self.describe(Caller())
        except UpstreamLostError as error:
            raise InputError(
                f"Cannot start the tool server {shlex.quote(self._command[0])}: {error}. "
                "Give a command after `--` that speaks MCP on its stdin and stdout."
            ) from None

    def _connection_for(self, caller: Caller) -> Connection:
        return self._connection("child", self._connect, math.inf)

    def _connect(self) -> Client:
        environment = {name: value for name, value in os.environ.items() if name != TOKEN_VARIABLE}
        program, *arguments = self._command
        child = StdioServerParameters(command=program, args=arguments, env=environment)
        return Client(child, mode=self._mode, cache=None)


class HttpUpstream(Upstream):
    """A server on streamable HTTP. Each agent session has a connection, as has each request without one."""

    def __init__(self, url: URL) -> None:
        super().__init__()
        self._url = url
        self._http_proxy = http_proxy_for(url)
        self._tls = httpx2.create_ssl_context()  # slow to make
        self._wants_credentials = False

    async def check(self) -> None:
        try:
            await super().describe(Caller())
        except UpstreamLostError as error:
            if not self._wants_credentials:
                raise InputError(
                    f"No MCP server answers at {self._url}: {error}. Start it, or correct --upstream, "
                    "which needs the server's path, such as /mcp."
                ) from None

    async def describe(self, caller: Caller) -> Client:
        """Describe the server. If it needs a handshake so must the agent, or it would have no session."""
        client = await super().describe(replace(caller, version="auto"))
        if not caller.session and client.session.initialize_result:
            raise MCPError(types.METHOD_NOT_FOUND, "Method not found")
        return client

    def _connection_for(self, caller: Caller) -> Connection:
        _CALLER.set(caller)
        if caller.session:
            connect = partial(self._connect, "legacy")
            return self._connection(f"session {caller.session}", connect, _SESSION_IDLE_SECONDS)
        return self._connection(None, partial(self._connect, caller.version), 0)

    @asynccontextmanager
    async def _connect(self, mode: str) -> AsyncIterator[Client]:
        async with httpx2.AsyncClient(
            verify=self._tls,
            proxy=self._http_proxy,
            trust_env=False,
            timeout=httpx2.Timeout(None, connect=30),
            limits=httpx2.Limits(keepalive_expiry=4),  # uvicorn hangs up after five seconds
            event_hooks={"request": [_add_headers_of_caller], "response": [self._check_status]},
        ) as http:
            transport = streamable_http_client(
                str(self._url), http_client=http, max_sse_event_size=None, keep_open_on_network_error=True
            )
            async with Client(transport, mode=mode, cache=None) as client:
                yield client

    async def _check_status(self, response: httpx2.Response) -> None:
        """Count a 5xx that is not JSON-RPC as a network error, since it is a crash's or a gateway's."""
        self._wants_credentials |= response.status_code in (401, 403)
        if response.is_server_error and b'"jsonrpc"' not in await response.aread():
            raise HttpServerError(f"it answered HTTP {response.status_code}")


async def _add_headers_of_caller(request: httpx2.Request) -> None:
    request.headers.update(_CALLER.get().headers)
