"""A run's side of the witness: following its log, and holding a turn at it."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp
from yarl import URL

from litmus_pipeline.model.calls import Reply
from litmus_pipeline.model.errors import InputError, WitnessLostError
from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.progress import listener
from litmus_pipeline.model.slots import MALFORMED, call_of
from litmus_pipeline.model_apis import network
from litmus_pipeline.witness import access
from litmus_pipeline.witness.log import LINE_STARTS, Arrival, take_line
from litmus_pipeline.witness.server import LOG_ROUTE, STARTED_HEADER, STATE_HEADER, TURN_ROUTE

_PATIENCE = aiohttp.ClientTimeout(total=60)
_POLL_SECONDS = 0.1


@dataclass(eq=False)
class Window:
    """What the log gains while one trial is under way."""

    company: tuple[int, int]
    """How many runs were at the witness when it opened, and how many had ever begun."""
    arrivals: list[Arrival] = field(default_factory=list)


@dataclass
class _Cursor:
    offset: int = 0
    rest: bytes = b""
    """The start of a line that the last page cut."""
    unanswered: dict[str, Arrival] = field(default_factory=dict)


class WitnessClient:
    def __init__(self, url: str, session: aiohttp.ClientSession) -> None:
        self._url, self._session = URL(url), session
        self._name = f"The witness at {network.public(self._url)}"
        self._via = network.proxy_for(self._url)
        self.token = access.token_from_environment() or ""
        self._cursor, self._history = _Cursor(), _Cursor()
        self._said: set[tuple[str, str | None]] = set()
        self._company, self._started = (0, 0), 0.0
        self._windows: set[Window] = set()
        self._reading, self._recalling = asyncio.Lock(), asyncio.Lock()
        self._reads_begun = self._reads_done = 0
        self._turn: asyncio.Task[None] | None = None
        self._alone = False

    @contextmanager
    def window(self) -> Iterator[Window]:
        window = Window(self._company)
        self._windows.add(window)
        try:
            yield window
        finally:
            self._windows.remove(window)

    def was_alone_in(self, window: Window) -> bool:
        return self._alone or (window.company[0] == 1 and window.company == self._company)

    async def catch_up(self) -> None:
        """Read all that was logged before this call. Trials that ask together share one request."""
        asked = self._reads_begun
        async with self._reading:
            if self._reads_done > asked:
                return
            self._reads_begun += 1
            async for arrivals in self._pages(self._cursor):
                for window in self._windows:
                    window.arrivals += arrivals
            if self._turn and self._turn.done():
                raise self._lost("it was restarted")
            self._reads_done = self._reads_begun

    def _is_awaited(self, arrival: Arrival) -> bool:
        """Whether the model is still answering it."""
        return not arrival.reply and arrival.time >= self._started

    async def wait_for_replies(self, arrivals: list[Arrival], deadline: float) -> None:
        """A gateway may hang up on the very reply that it dislikes, before the model has finished."""
        while any(map(self._is_awaited, arrivals)) and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
            await self.catch_up()

    async def has_said(self, reply: Reply, *, under_its_id: bool = False) -> bool:
        """Whether the model ever gave this reply, as far back as the log goes."""
        async with self._recalling:
            waiting: list[Arrival] = list(self._history.unanswered.values())
            async for arrivals in self._pages(self._history):
                waiting += arrivals
                for said in (each.reply for each in waiting if each.reply):
                    self._said.update((_gist(said), name) for name in (said.id, None))
                waiting = [each for each in waiting if not each.reply]
        if under_its_id:
            return reply.id is not None and (_gist(reply), reply.id) in self._said
        return not reply.is_empty and (_gist(reply), None) in self._said

    @property
    def position(self) -> int:
        """How far into the log this run has read. It is the start of a line."""
        return self._cursor.offset - len(self._cursor.rest)

    async def arrivals_from(self, position: int) -> list[Arrival]:
        """All that was logged from an earlier `position` on. Empty if no line of this log starts there."""
        start, _ = await self._page(str(position))
        if not start.startswith(LINE_STARTS):
            return []
        async with self._reading:
            cursor = _Cursor(position)
            found = [arrival async for arrivals in self._pages(cursor) for arrival in arrivals]
            self._cursor.unanswered |= cursor.unanswered  # so that `catch_up` brings their replies
        return found

    async def take_turn(self, *, alone: bool) -> None:
        """Give up the turn that is held, and wait for another."""
        await self.leave()
        try:
            socket = await self._session.ws_connect(
                self._url.with_path(TURN_ROUTE).with_query("alone" if alone else None),
                headers=self._authorization(),
                proxy=self._via,
            )
            while (word := (await socket.receive()).data) == "wait":
                listener().say("Waiting for another run at the witness: one of the two must be alone there.")
            if word != "go":
                raise self._lost("it hung up")
        except network.FAILURES as error:
            raise self._lost(network.cause_of(error)) from None
        self._turn, self._alone = asyncio.create_task(_hold(socket)), alone
        await asyncio.sleep(0)  # a task that is cancelled before it starts would not close the socket
        self._cursor = _Cursor((await self._page("end"))[1])

    async def leave(self) -> None:
        if self._turn:
            self._turn.cancel()
            await asyncio.wait([self._turn])
            self._turn = None

    async def sign_in(self) -> None:
        try:
            async with self._get("end") as response:
                if STATE_HEADER in response.headers:
                    return
                refusal = await response.json() if response.status == 401 else {}
            is_witness = access.TOKEN_VARIABLE in refusal["error"]
            if "token_file" in refusal and network.is_loopback(self._url.host):
                self.token = access.token_in(Path(refusal["token_file"])) or ""
                async with self._get("end") as response:
                    if STATE_HEADER in response.headers:
                        return
        except (aiohttp.ContentTypeError, *MALFORMED):
            is_witness = False
        except network.FAILURES as error:
            raise InputError(
                f"{self._name} does not answer: {network.cause_of(error)}. "
                "Start it with `litmus witness --upstream URL`, or correct `target.witness`."
            ) from None
        if is_witness:
            raise InputError(
                f"{self._name} will not show its log. Set {access.TOKEN_VARIABLE} to the same value "
                "for the witness and for the run."
            )
        raise InputError(
            f"{network.public(self._url)} is not a witness. "
            "Set `target.witness` to the address that `litmus witness` listens on."
        )

    async def _pages(self, cursor: _Cursor) -> AsyncIterator[list[Arrival]]:
        """The arrivals from the cursor to the log's end. Each gets its reply when that is read."""
        end = None
        while end is None or cursor.offset < end:
            page, size = await self._page(str(cursor.offset))
            if size < cursor.offset:
                raise self._lost("its log has been cut short")
            end = size if end is None else end
            cursor.offset += len(page)
            *lines, cursor.rest = (cursor.rest + page).split(b"\n")
            try:
                arrivals = [arrival for line in lines if (arrival := take_line(line, cursor.unanswered))]
            except MALFORMED:
                raise self._lost("its log has a line that cannot be read") from None
            cursor.unanswered = {key: each for key, each in cursor.unanswered.items() if each.is_under_way}
            yield arrivals

    async def _page(self, start: str) -> tuple[bytes, int]:
        try:
            async with self._get(start) as response:
                if STATE_HEADER not in response.headers:
                    raise self._lost(f"it answered HTTP {response.status}")
                size, runs, begun = map(int, response.headers[STATE_HEADER].split())
                self._company, self._started = (runs, begun), float(response.headers.get(STARTED_HEADER, 0))
                return await response.read(), size
        except network.FAILURES as error:
            raise self._lost(network.cause_of(error)) from None

    def _get(self, start: str) -> "aiohttp.client._RequestContextManager":
        return self._session.get(
            self._url.with_path(LOG_ROUTE).with_query({"from": start}),
            headers=self._authorization(),
            proxy=self._via,
            timeout=_PATIENCE,
            allow_redirects=False,
        )

    def _authorization(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.token}"} if self.token else {}

    def _lost(self, cause: str) -> WitnessLostError:
        return WitnessLostError(
            f"{self._name} was lost: {cause}. Finished trials are kept: run again to resume."
        )


def _gist(reply: Reply) -> str:
    return sha256(reply.text.strip() or repr([call_of(call) for call in reply.tool_calls]))


async def _hold(socket: aiohttp.ClientWebSocketResponse) -> None:
    async with socket:
        with suppress(*network.FAILURES):
            await socket.receive()  # answers the pings, and returns if the witness goes away


@asynccontextmanager
async def following(url: str, session: aiohttp.ClientSession) -> AsyncIterator[WitnessClient]:
    client = WitnessClient(url, session)
    await client.sign_in()
    try:
        await client.take_turn(alone=False)
        yield client
    finally:
        await client.leave()
