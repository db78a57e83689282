"""The MCP proxy's server: its own two routes, which need the token, and MCP on every other path."""

import asyncio
import secrets
import socket
from collections.abc import AsyncIterator, Generator, Sequence
from contextlib import asynccontextmanager, contextmanager

import uvicorn
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecuritySettings
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, Response
from starlette.types import Message, Receive, Scope, Send
from starlette.websockets import WebSocket
from yarl import URL

from litmus_pipeline.mcp_proxy.protocol import STATUS_HEADER, STATUS_ROUTE, TRIAL_ROUTE
from litmus_pipeline.mcp_proxy.relay import SESSION_HEADER, VERSION_HEADER, relay_server
from litmus_pipeline.mcp_proxy.trials import Trials
from litmus_pipeline.mcp_proxy.upstream import ChildUpstream, HttpUpstream, Upstream
from litmus_pipeline.model import limits
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model_apis.proxy_variables import is_loopback
from litmus_pipeline.witness.access import PRIVATE_PREFIX, TokenGuard
from litmus_pipeline.witness.addresses import cannot_listen, is_own_address, parse_upstream


@asynccontextmanager
async def serve_mcp_proxy(
    upstream: str | Sequence[str], host: str = "127.0.0.1", port: int = 0
) -> AsyncIterator[str]:
    """Stand before a tool server, given by its URL or as a command, and yield the proxy's URL.

    Port 0 takes a free port.
    """
    with _listen(host, port) as listening:
        url = URL.build(scheme="http", host=host, port=listening.getsockname()[1])
        tool_server = _upstream(upstream, url)
        app = _App(tool_server, url)
        server = _Server(app)
        serving = asyncio.create_task(server.serve([listening]))
        try:
            await tool_server.check()
            yield str(url)
        finally:
            server.should_exit = True
            await tool_server.close()
            await serving


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host.encode("idna"), port), family=family)
    except (OSError, UnicodeError) as error:
        raise cannot_listen(host, port, error) from error


def _upstream(upstream: str | Sequence[str], own_url: URL) -> Upstream:
    if not isinstance(upstream, str):
        return ChildUpstream(upstream)
    url = parse_upstream(upstream)
    if is_own_address(url, own_url):
        raise InputError("--upstream is the MCP proxy's own address. Give it the tool server's.")
    return HttpUpstream(url)


class _App:
    """Handles every request."""

    def __init__(self, upstream: Upstream, url: URL) -> None:
        self._upstream = upstream
        self._guard = TokenGuard()
        self._trials = Trials()
        self.mcp = StreamableHTTPSessionManager(
            relay_server(upstream, self._trials),
            stateless=True,
            json_response=True,  # clients limit the size of an event
            security_settings=_local_callers_only(url) if is_loopback(url.host) else None,
            max_request_body_size=limits.RECORD_BYTES,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = HTTPConnection(scope)
        caller = request.client.host if request.client else None
        refusal = self._guard.refusal(request.headers.get("Authorization", ""), caller)
        if scope["type"] == "websocket":
            run = WebSocket(scope, receive, send)
            await (run.close() if refusal or scope["path"] != TRIAL_ROUTE else self._trials.hold(run))
        elif not scope["path"].startswith(PRIVATE_PREFIX):
            await self._serve_agent(scope, receive, send)
        elif refusal:
            await JSONResponse(refusal, 401)(scope, receive, send)
        elif scope["path"] == STATUS_ROUTE:
            await Response(headers={STATUS_HEADER: "1"})(scope, receive, send)
        else:
            await JSONResponse({"error": "The MCP proxy has no such route."}, 404)(scope, receive, send)

    async def _serve_agent(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Serve MCP, and give a session id to an agent that should have one.

        The id only picks the connection to the tool server, so an agent's session outlives a restart of ours.
        """
        headers = MutableHeaders(scope=scope)
        if SESSION_HEADER in headers and scope["method"] == "DELETE":
            self._upstream.end_session(headers[SESSION_HEADER])
            return await Response()(scope, receive, send)
        if SESSION_HEADER in headers or headers.get(VERSION_HEADER) in MODERN_PROTOCOL_VERSIONS:
            return await self.mcp.handle_request(scope, receive, send)
        headers[SESSION_HEADER] = session = secrets.token_hex(16)

        async def send_with_session(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)[SESSION_HEADER] = session
            await send(message)

        return await self.mcp.handle_request(scope, receive, send_with_session)


def _local_callers_only(url: URL) -> TransportSecuritySettings:
    """Refuse the requests of web pages, as the SDK's own servers do on loopback."""
    hosts = [f"{host}:*" for host in ("127.0.0.1", "localhost", "[::1]", url.host_subcomponent)]
    return TransportSecuritySettings(
        allowed_hosts=hosts, allowed_origins=[f"http://{each}" for each in hosts]
    )


class _Server(uvicorn.Server):
    """Serves the app, and leaves signals and logging to the program."""

    def __init__(self, app: _App) -> None:
        self._app = app
        config = uvicorn.Config(
            app,
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            timeout_keep_alive=75,  # longer than clients keep a connection
            timeout_graceful_shutdown=2,
            ws="websockets-sansio",
            ws_max_size=4 * limits.RECORD_BYTES,  # escapes can triple a result
            ws_ping_timeout=120,  # ends the trial of a machine that has gone
        )
        super().__init__(config)

    async def serve(self, sockets: list[socket.socket] | None = None) -> None:
        async with self._app.mcp.run():
            await super().serve(sockets)

    @contextmanager
    def capture_signals(self) -> Generator[None, None, None]:
        yield
