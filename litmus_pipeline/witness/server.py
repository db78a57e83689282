"""The witness as a server: its own two routes, and the proxy for every other path."""

import asyncio
import hmac
import time
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from aiohttp import web
from yarl import URL

from litmus_pipeline.files.locations import home
from litmus_pipeline.model import limits
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.target import is_plain_url
from litmus_pipeline.model_apis import network
from litmus_pipeline.model_apis.event_loop import in_background
from litmus_pipeline.witness import access
from litmus_pipeline.witness.log import LogWriter
from litmus_pipeline.witness.proxy import Proxy, refusal
from litmus_pipeline.witness.turns import Turns

LOG_ROUTE = "/_litmus/log"
TURN_ROUTE = "/_litmus/turn"
STATE_HEADER = "x-litmus-witness"
"""On every answer of those routes to a caller with the token: the log's size, and `Turns`' two counts."""
STARTED_HEADER = "x-litmus-witness-started"
"""Beside it: when this witness started. A request from before that will never be answered."""

_PAGE_BYTES = 4 * limits.MIB


class Listening(NamedTuple):
    url: str
    log: Path


@asynccontextmanager
async def serving(
    upstream: str, host: str = "127.0.0.1", port: int = 0, log: Path | None = None
) -> AsyncIterator[Listening]:
    """A witness on the running event loop. Port 0 takes a free one."""
    target = _checked(upstream)
    loop = asyncio.get_running_loop()
    async with AsyncExitStack() as stack:
        routes = _Routes(*access.own_token())
        server = web.Server(routes.handle, request_factory=partial(_request, loop), access_log=None)
        try:
            socket = await loop.create_server(server, host, port, backlog=1024, start_serving=False)
        except (OSError, UnicodeError) as error:
            cause = error.strerror if isinstance(error, OSError) else "that is not a host's name"
            raise InputError(f"Cannot listen on {host}:{port}: {cause}. Change --listen.") from error
        stack.callback(socket.close)
        url = URL.build(scheme="http", host=host, port=socket.sockets[0].getsockname()[1])
        if target.port == url.port and network.is_loopback(target.host):
            raise InputError("--upstream is the witness's own address. Give it the model's.")
        routes.log = LogWriter(log or home() / "witness" / f"{url.port}.jsonl")
        stack.callback(routes.log.close)
        routes.proxy = Proxy(target, routes.log, routes.token, routes.turns)
        stack.push_async_callback(routes.proxy.close)
        stack.push_async_callback(server.shutdown, 0.5)
        stack.callback(server.pre_shutdown)
        await socket.start_serving()
        yield Listening(str(url), routes.log.path)


def serving_in_thread(
    upstream: str, log: Path | None = None, port: int = 0
) -> AbstractContextManager[Listening]:
    """Run a witness on loopback for the length of a plain `with` block."""
    return in_background(serving(upstream, port=port, log=log))


def _checked(upstream: str) -> URL:
    if "@" in upstream or "?" in upstream:
        raise InputError("--upstream must hold no user or query. Callers send their own credentials.")
    if not is_plain_url(upstream):
        raise InputError(f"--upstream {quoted(upstream)} is not a URL. Write it as http://HOST:PORT.")
    return URL(upstream)


def _request(loop: asyncio.AbstractEventLoop, *parts: Any) -> web.BaseRequest:
    message, payload, protocol, writer, task = parts
    return web.BaseRequest(
        message, payload, protocol, writer, task, loop, client_max_size=limits.RECORD_BYTES
    )


class _Routes:
    log: LogWriter
    proxy: Proxy

    def __init__(self, token: str, token_file: Path | None) -> None:
        self.token, self._token_file = token, token_file
        self.turns, self._started = Turns(), time.time()

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if not request.path.startswith("/_litmus/"):
            if request.headers.get("Expect", "").lower() == "100-continue":
                await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
                request.writer.output_size = 0
            return await self.proxy.handle(request)
        given = request.headers.get("Authorization", "").encode(errors="replace")
        if not hmac.compare_digest(given, f"Bearer {self.token}".encode()):
            near = self._token_file and network.is_loopback(request.remote)
            hint = {"token_file": str(self._token_file)} if near else {}
            return web.json_response({"error": f"This needs {access.TOKEN_VARIABLE}.", **hint}, status=401)
        if request.path == LOG_ROUTE:
            return self._read_log(request.query.get("from", "0"))
        if request.path == TURN_ROUTE:
            return await self._hold_turn(request)
        return refusal(404, "The witness has no such route.")

    def _read_log(self, start: str) -> web.Response:
        """A page of the log's bytes. `end` asks only how long it is."""
        size = self.log.size
        if start != "end" and not (start.isdecimal() and len(start) < 20):
            return refusal(400, "`from` is a number of bytes, or `end`.")
        offset = size if start == "end" else min(int(start), size)
        return web.Response(
            body=self.log.read(offset, min(size - offset, _PAGE_BYTES)),
            content_type="application/jsonl",
            headers={
                STATE_HEADER: f"{size} {self.turns.runs} {self.turns.begun}",
                STARTED_HEADER: str(self._started),
            },
        )

    async def _hold_turn(self, request: web.BaseRequest) -> web.StreamResponse:
        alone = "alone" in request.query
        socket = web.WebSocketResponse(heartbeat=120)  # frees the turn of a machine that has gone
        await socket.prepare(request)
        with suppress(ConnectionError):
            if not self.turns.is_free(alone):
                await socket.send_str("wait")
            holding = asyncio.create_task(self._hold(socket, alone))
            try:
                await socket.receive()  # nothing is sent, so this ends with the connection
            finally:
                holding.cancel()
        return socket

    async def _hold(self, socket: web.WebSocketResponse, alone: bool) -> None:
        async with self.turns.take(alone):
            with suppress(ConnectionError):
                await socket.send_str("go")
                await asyncio.Future()
