"""A run's connection to a witness: it signs in, holds the witness's lock, and follows its log."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import aiohttp

from litmus_pipeline.model.calls import Reply
from litmus_pipeline.model.errors import InputError, WitnessLostError
from litmus_pipeline.model.progress import listener
from litmus_pipeline.model.slots import MALFORMED
from litmus_pipeline.model_apis.base import JsonObject
from litmus_pipeline.model_apis.http_client import (
    NETWORK_ERRORS,
    describe_network_error,
)
from litmus_pipeline.witness.access import PrivateRoutes, ServerKind
from litmus_pipeline.witness.dry_run import dry_run_marks_in
from litmus_pipeline.witness.log import LINE_STARTS, Arrival, read_log_line
from litmus_pipeline.witness.past_replies import reply_key, reply_keys
from litmus_pipeline.witness.server import (
    DRY_RUN_BEGUN,
    LOCK_ROUTE,
    LOG_ROUTE,
    PAST_REPLY_ROUTE,
    STARTED_HEADER,
    STATE_HEADER,
)

_WITNESS = ServerKind(
    noun="witness",
    command="litmus witness",
    key="target.witness",
    route=f"{LOG_ROUTE}?from=end",
    header=STATE_HEADER,
    wrong_server="is not a witness",
    wrong_token="will not show its log",
)
_POLL_SECONDS = 0.1
_SHARING_SECONDS = 0.002
"""How long a read of the log waits, so that trials that are answered together share it."""


@asynccontextmanager
async def connect_to_witness(url: str, session: aiohttp.ClientSession) -> AsyncIterator["WitnessClient"]:
    """Sign in to a witness, and hold its lock, shared with other runs, for the length of the block."""
    client = WitnessClient(url, session)
    await client.sign_in()
    try:
        await client.acquire_lock(alone=False)
        yield client
    finally:
        await client.release_lock()


class _LockCounts(NamedTuple):
    """How many runs hold the witness's lock, and how many times it has ever been acquired."""

    holders: int
    acquisitions: int


@dataclass(eq=False)
class LogWindow:
    """The arrivals that are read from the log while one trial is in flight, whoever sent them."""

    lock_at_start: _LockCounts
    arrivals: list[Arrival] = field(default_factory=list)


@dataclass
class _LogPosition:
    """How far one reader has come in the log."""

    offset: int = 0
    partial_line: bytes = b""
    """The start of a line that the last page cut."""
    unanswered: dict[str, Arrival] = field(default_factory=dict)
    """The arrivals that still wait for their reply, by receipt."""


class WitnessClient:
    """Reads a running witness's log over HTTP. All the concurrent trials of a run share one client."""

    def __init__(self, url: str, session: aiohttp.ClientSession) -> None:
        self._routes = PrivateRoutes(_WITNESS, url, session)

        self._lock_task: asyncio.Task[None] | None = None
        self._dry_run_socket: aiohttp.ClientWebSocketResponse | None = None
        self._confirmations: asyncio.Queue[bool] = asyncio.Queue()
        self._is_alone = False
        self._lock_counts = _LockCounts(0, 0)
        self._witness_started = 0.0

        # For `catch_up`, which follows the log from where it ended when the lock was acquired.
        self._cursor = _LogPosition()
        self._reading = asyncio.Lock()
        self._read_ended = asyncio.Event()
        self._read_ended.set()
        self._reads_begun = 0
        self._reads_done = 0
        self._windows: set[LogWindow] = set()

        # For `_read_past_replies`, which reads the log from its start.
        self._history_cursor = _LogPosition()
        self._reading_history = asyncio.Lock()
        self._past_replies: set[int] = set()

    @property
    def token(self) -> str:
        return self._routes.token

    @contextmanager
    def window(self) -> Iterator[LogWindow]:
        """Collect the arrivals that any trial's `catch_up` reads during the block."""
        window = LogWindow(self._lock_counts)
        self._windows.add(window)
        try:
            yield window
        finally:
            self._windows.remove(window)

    def was_alone_in(self, window: LogWindow) -> bool:
        """True if no other run has used the witness since the window opened."""
        if self._is_alone:
            return True
        return window.lock_at_start.holders == 1 and window.lock_at_start == self._lock_counts

    async def catch_up(self) -> None:
        """Read all that was logged before this call. Trials that call it together share one request."""
        begun_before_call = self._reads_begun
        while self._reads_done <= begun_before_call:
            if self._read_ended.is_set():
                self._read_ended.clear()
                try:
                    await self._read_new_lines()
                finally:
                    self._read_ended.set()
            else:
                await self._read_ended.wait()

    async def _read_new_lines(self) -> None:
        await asyncio.sleep(_SHARING_SECONDS)
        async with self._reading:
            self._reads_begun += 1
            async for arrivals in self._read_to_end(self._cursor):
                if not self._dry_run_socket and any(map(self._is_of_agent_dry_run, arrivals)):
                    raise self._lost("a preflight took it over")
                for window in self._windows:
                    window.arrivals += arrivals
            if self._lock_task and self._lock_task.done():
                raise self._lost("it was restarted")
            self._reads_done = self._reads_begun

    def _is_of_agent_dry_run(self, arrival: Arrival) -> bool:
        """True if the witness answered it, and no dry-run mark keeps it apart from real trials."""
        return arrival.is_dry_run and not dry_run_marks_in(ascii(arrival.trial).encode(), self.token)

    async def wait_for_replies(self, arrivals: list[Arrival], deadline: float) -> None:
        """Wait until the model has answered these arrivals, or until a `time.monotonic` deadline.

        A gateway may hang up on the very reply that it dislikes, before the model has finished.
        """
        while any(map(self._may_be_answered, arrivals)) and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
            await self.catch_up()

    def _may_be_answered(self, arrival: Arrival) -> bool:
        return not arrival.reply and arrival.time >= self._witness_started

    async def has_said(self, reply: Reply, *, under_its_id: bool = False) -> bool:
        """True if the model gave this reply anywhere in the log, so a gateway may have had it in a cache."""
        can_be_told = bool(reply.id) if under_its_id else not reply.is_empty
        if not can_be_told:
            return False
        key = reply_key(reply, with_id=under_its_id)
        try:
            async with self._routes.get(f"{PAST_REPLY_ROUTE}?key={key}") as response:
                answer = await response.json() if response.ok else None
        except NETWORK_ERRORS as error:
            raise self._lost(describe_network_error(error)) from None
        return answer if isinstance(answer, bool) else key in await self._read_past_replies()

    async def _read_past_replies(self) -> set[int]:
        """Return the keys of all the log's replies. This is for a witness that cannot look one up itself."""
        async with self._reading_history:
            waiting = list(self._history_cursor.unanswered.values())
            async for arrivals in self._read_to_end(self._history_cursor):
                waiting += arrivals
                for arrival in waiting:
                    if arrival.reply:
                        self._past_replies.update(reply_keys(arrival.reply))
                waiting = [arrival for arrival in waiting if arrival.is_under_way]
        return self._past_replies

    @property
    def position(self) -> int:
        """The byte offset of the first line of the log that this run has not read."""
        return self._cursor.offset - len(self._cursor.partial_line)

    async def arrivals_from(self, position: int) -> list[Arrival]:
        """Return the arrivals from an earlier `position` on, but for those of dry runs.

        There are none if no line of this log starts there.
        """
        page, _ = await self._fetch_page(str(position))
        if not page.startswith(LINE_STARTS):
            return []
        found = []
        async with self._reading:
            cursor = _LogPosition(position)
            async for arrivals in self._read_to_end(cursor):
                found += [arrival for arrival in arrivals if not arrival.is_dry_run]
            self._cursor.unanswered |= cursor.unanswered  # so that `catch_up` brings their replies
        return found

    async def acquire_lock(self, *, alone: bool) -> None:
        """Release the witness's lock if it is held, wait to acquire it, and skip to the end of the log.

        A dry run keeps the lock that it has, since the witness would forward again without it.
        """
        if not self._dry_run_socket:
            await self._acquire("?alone" if alone else "", "go")
            self._is_alone = alone

    async def begin_dry_run(self) -> None:
        """Take the lock alone. Until it is released, the witness answers every model call itself."""
        self._dry_run_socket = await self._acquire("?alone&dry_run", DRY_RUN_BEGUN)
        self._is_alone = True

    async def set_dry_run_call(self, call: tuple[str, JsonObject] | None) -> None:
        """Have the dry run call this tool with these arguments, once in each turn that offers it."""
        if not self._dry_run_socket:
            raise RuntimeError("No dry run has begun.")
        try:
            await self._dry_run_socket.send_json({"name": call[0], "arguments": call[1]} if call else None)
        except NETWORK_ERRORS as error:
            raise self._lost(describe_network_error(error)) from None
        if not await self._confirmations.get():
            raise self._lost("it hung up")

    async def _acquire(self, query: str, expected: str) -> aiohttp.ClientWebSocketResponse:
        await self.release_lock()
        try:
            socket = await self._routes.open_socket(LOCK_ROUTE + query)
            message = await socket.receive()
            while message.data == "wait":
                listener().say("Waiting for another run at the witness: one of the two must be alone there.")
                message = await socket.receive()
        except NETWORK_ERRORS as error:
            raise self._lost(describe_network_error(error)) from None
        if message.data != expected:
            await socket.close()
            if message.data == "go":
                raise InputError(
                    f"{self._routes.name} is too old to answer an agent in the model's place. "
                    "Restart it with this version of `litmus witness`."
                )
            raise self._lost("it hung up")
        self._confirmations = asyncio.Queue()
        self._lock_task = asyncio.create_task(_keep_open(socket, self._confirmations))
        await asyncio.sleep(0)  # a task that is cancelled before it starts would not close the socket
        _, log_size = await self._fetch_page("end")
        self._cursor = _LogPosition(log_size)
        return socket

    async def release_lock(self) -> None:
        if self._lock_task:
            self._lock_task.cancel()
            await asyncio.wait([self._lock_task])
            self._lock_task = None
            self._dry_run_socket = None

    async def sign_in(self) -> None:
        """Check that the URL is a witness that accepts the token."""
        await self._routes.sign_in()

    async def _read_to_end(self, cursor: _LogPosition) -> AsyncIterator[list[Arrival]]:
        """Yield each page's new arrivals, up to the log's present end. Replies are filled in later."""
        end = None
        while end is None or cursor.offset < end:
            page, log_size = await self._fetch_page(str(cursor.offset))
            if log_size < cursor.offset:
                raise self._lost("its log has been cut short")
            if end is None:
                end = log_size
            cursor.offset += len(page)
            *lines, cursor.partial_line = (cursor.partial_line + page).split(b"\n")
            try:
                parsed = [read_log_line(line, cursor.unanswered) for line in lines]
            except MALFORMED:
                raise self._lost("its log has a line that cannot be read") from None
            cursor.unanswered = {key: each for key, each in cursor.unanswered.items() if each.is_under_way}
            yield [arrival for arrival in parsed if arrival]

    async def _fetch_page(self, start: str) -> tuple[bytes, int]:
        """Return a page of the log and the log's size, and note the witness's state from the headers."""
        try:
            async with self._routes.get(f"{LOG_ROUTE}?from={start}") as response:
                if STATE_HEADER not in response.headers:
                    raise self._lost(f"it answered HTTP {response.status}")
                log_size, holders, acquisitions = map(int, response.headers[STATE_HEADER].split())
                self._lock_counts = _LockCounts(holders, acquisitions)
                self._witness_started = float(response.headers.get(STARTED_HEADER, 0))
                return await response.read(), log_size
        except NETWORK_ERRORS as error:
            raise self._lost(describe_network_error(error)) from None

    def _lost(self, cause: str) -> WitnessLostError:
        return WitnessLostError(
            f"{self._routes.name} was lost: {cause}. Finished trials are kept: run again to resume."
        )


async def _keep_open(socket: aiohttp.ClientWebSocketResponse, confirmations: asyncio.Queue[bool]) -> None:
    """Answer the witness's pings. Queue True for each order that it confirms, and False once it has gone."""
    try:
        async with socket:
            with suppress(*NETWORK_ERRORS):
                async for message in socket:
                    confirmations.put_nowait(message.data == "set")
    finally:
        confirmations.put_nowait(False)
