"""The witness's server: its own routes, which need a token, and the proxy for every other path."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from aiohttp import WSMsgType, web
from yarl import URL

from litmus_pipeline.files.locations import home
from litmus_pipeline.model import limits
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model_apis.event_loop import in_background
from litmus_pipeline.witness.access import PRIVATE_PREFIX, TokenGuard
from litmus_pipeline.witness.addresses import cannot_listen, is_own_address, parse_upstream
from litmus_pipeline.witness.dry_run import AgentDryRun
from litmus_pipeline.witness.log import LogWriter
from litmus_pipeline.witness.proxy import Proxy, error_response

LOG_ROUTE = "/_litmus/log"
LOCK_ROUTE = "/_litmus/turn"
PAST_REPLY_ROUTE = "/_litmus/said"
STATE_HEADER = "x-litmus-witness"
"""Sent with each page of the log: the log's size, then the lock's `holders` and `acquisitions`."""
STARTED_HEADER = "x-litmus-witness-started"
"""Sent with each page too: when this witness started. An earlier request will never be answered."""
DRY_RUN_BEGUN = "dry run"
"""Sent in place of "go". A witness that knows no dry run for agents says "go", and so cannot be mistaken."""

_PAGE_BYTES = 4 * limits.MIB


class RunningWitness(NamedTuple):
    url: str
    log: Path


@asynccontextmanager
async def serve_witness(
    upstream: str, host: str = "127.0.0.1", port: int = 0, log: Path | None = None
) -> AsyncIterator[RunningWitness]:
    """Run a witness on the current event loop for the length of the block. Port 0 takes a free port."""
    upstream_url = parse_upstream(upstream)
    loop = asyncio.get_running_loop()
    async with AsyncExitStack() as stack:
        routes = _Routes()
        new_request = partial(web.BaseRequest, loop=loop, client_max_size=limits.RECORD_BYTES)
        server = web.Server(
            routes.handle, request_factory=new_request, access_log=None, auto_decompress=False
        )
        try:
            socket = await loop.create_server(server, host, port, backlog=1024, start_serving=False)
        except (OSError, UnicodeError) as error:
            raise cannot_listen(host, port, error) from error
        stack.callback(socket.close)
        url = URL.build(scheme="http", host=host, port=socket.sockets[0].getsockname()[1])
        if is_own_address(upstream_url, url):
            raise InputError("--upstream is the witness's own address. Give it the model's.")

        routes.log = LogWriter(log or home() / "witness" / f"{url.port}.jsonl")
        stack.callback(routes.log.close)
        routes.proxy = Proxy(upstream_url, routes.log, routes.guard.token, routes.lock.is_held)
        stack.push_async_callback(routes.proxy.close)
        stack.push_async_callback(server.shutdown, 0.5)
        stack.callback(server.pre_shutdown)
        await socket.start_serving()
        yield RunningWitness(str(url), routes.log.path)


def witness_in_background(
    upstream: str, log: Path | None = None, port: int = 0
) -> AbstractContextManager[RunningWitness]:
    """Run a witness on loopback for the length of a plain `with` block."""
    return in_background(serve_witness(upstream, port=port, log=log))


class _Routes:
    """Handles every request. `log` and `proxy` are set later, since the port names the default log."""

    log: LogWriter
    proxy: Proxy

    def __init__(self) -> None:
        self.guard = TokenGuard()
        self.lock = _RunLock()
        self._started = time.time()

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        """Answer a request for one of the witness's own routes, and forward any other to the model."""
        if not request.path.startswith(PRIVATE_PREFIX):
            if request.headers.get("Expect", "").lower() == "100-continue":
                await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
                request.writer.output_size = 0
            return await self.proxy.handle(request)
        if refusal := self.guard.refusal(request.headers.get("Authorization", ""), request.remote):
            return web.json_response(refusal, status=401)
        if request.path == LOG_ROUTE:
            return self._log_page(request.query.get("from", "0"))
        if request.path == LOCK_ROUTE:
            return await self._lock_while_connected(request)
        if request.path == PAST_REPLY_ROUTE:
            return web.json_response(await self.proxy.past_replies.holds(request.query.get("key", "")))
        return error_response(404, "The witness has no such route.")

    def _log_page(self, start: str) -> web.Response:
        """Return a page of the log from a byte offset. `end` gives an empty page, for its headers."""
        size = self.log.size
        if start == "end":
            offset = size
        elif start.isdecimal() and len(start) < 20:
            offset = min(int(start), size)
        else:
            return error_response(400, "`from` is a number of bytes, or `end`.")
        return web.Response(
            body=self.log.read(offset, min(size - offset, _PAGE_BYTES)),
            content_type="application/jsonl",
            headers={
                STATE_HEADER: f"{size} {self.lock.holders} {self.lock.acquisitions}",
                STARTED_HEADER: str(self._started),
            },
        )

    async def _lock_while_connected(self, request: web.BaseRequest) -> web.StreamResponse:
        """Hold the lock for a run until its WebSocket closes, so that a killed run releases it.

        The run is sent "wait" if the lock is not free, and "go" once it has the lock. In an agent's dry run
        it may then send the tool call to answer with, as JSON, and is sent "set".
        """
        dry_run = AgentDryRun() if "dry_run" in request.query else None
        alone = "alone" in request.query or dry_run is not None
        socket = web.WebSocketResponse(heartbeat=120)  # releases the lock of a machine that has gone
        await socket.prepare(request)

        async def hold() -> None:
            async with self.lock.acquire(alone):
                self.proxy.agent_dry_run = dry_run
                try:
                    with suppress(ConnectionError):
                        await socket.send_str(DRY_RUN_BEGUN if dry_run else "go")
                        await asyncio.Future()  # until cancelled
                finally:
                    self.proxy.agent_dry_run = None

        with suppress(ConnectionError):
            if not self.lock.is_free(alone):
                await socket.send_str("wait")
            holding = asyncio.create_task(hold())
            try:
                while (order := await socket.receive()).type is WSMsgType.TEXT and dry_run:
                    call = order.json()
                    dry_run.call = (call["name"], call["arguments"]) if call else None
                    await socket.send_str("set")
            finally:
                holding.cancel()
        return socket


class _RunLock:
    """The lock that every run holds while it uses the witness: shared with other runs, or alone.

    Most runs can tell their own arrivals from all others, and share it. A run that can match arrivals only by
    their order needs the witness to itself.
    """

    def __init__(self) -> None:
        self.holders = 0
        self.acquisitions = 0
        """Only ever grows. A run that was the only holder, and sees it unchanged, has been alone since."""
        self._is_held_alone = False
        self._released = asyncio.Event()

    def is_held(self) -> bool:
        return self.holders > 0

    def is_free(self, alone: bool) -> bool:
        if alone:
            return not self.is_held()
        return not self._is_held_alone

    @asynccontextmanager
    async def acquire(self, alone: bool) -> AsyncIterator[None]:
        while not self.is_free(alone):
            self._released.clear()
            await self._released.wait()
        self.holders += 1
        self.acquisitions += 1
        self._is_held_alone = alone
        try:
            yield
        finally:
            self.holders -= 1
            self._is_held_alone = False
            self._released.set()
