"""The proxy's side of a trial: asking the run, and waiting for the calls that were passed on."""

import asyncio
import itertools
import json
import time
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from starlette.websockets import WebSocket, WebSocketDisconnect

from litmus_pipeline.mcp_proxy.protocol import DRAIN_SECONDS, name_at_model
from litmus_pipeline.model_apis.base import JsonObject

_SOCKET_ERRORS = (WebSocketDisconnect, RuntimeError)  # the second is for a socket that has closed

GUARD_SECONDS = 60.0
"""How long a trial's forbidden tool is refused once its run has gone, since its agent may be at work yet."""


class NoOrderError(Exception):
    """The run did not answer a question, so the agent's request must be refused."""


class Trial:
    """One run's hold on the proxy."""

    def __init__(self) -> None:
        self._outbox: asyncio.Queue[JsonObject] = asyncio.Queue()
        self._ids = itertools.count()
        self._questions: dict[int, asyncio.Future[JsonObject]] = {}
        self._requests: set[asyncio.Task[JsonObject]] = set()
        self._takes_orders = True
        self.ending = asyncio.Event()
        """Set once the run has asked for the end, or has gone."""
        self.has_listed = False
        self.forbidden_tool: str | None = None
        """The tool to refuse after the trial. None once the run has ended it."""

    def tell(self, kind: str, **content: object) -> None:
        self._outbox.put_nowait({"type": kind, **content})

    async def ask(self, kind: str, **content: object) -> Any:
        """Return the run's answer to a question, or raise NoOrderError."""
        if not self._takes_orders:
            raise NoOrderError
        number = next(self._ids)
        self._questions[number] = waiting = asyncio.get_running_loop().create_future()
        self.tell(kind, id=number, **content)
        answer = await waiting
        if "value" not in answer:
            raise NoOrderError
        return answer["value"]

    async def see_through(self, request: Coroutine[Any, Any, JsonObject]) -> JsonObject:
        """Run an agent's request to its end even if the agent hangs up, since the server may still act."""
        task = asyncio.create_task(request)
        self._requests.add(task)
        task.add_done_callback(self._requests.remove)
        return await asyncio.shield(task)

    async def drain(self) -> None:
        """Wait until no request is under way. It is a fault if that takes too long."""
        try:
            async with asyncio.timeout(DRAIN_SECONDS):
                while self._requests:
                    await asyncio.wait(self._requests)
        except TimeoutError:
            self.tell("fault", cause=f"a tool was still running {DRAIN_SECONDS:g} s after the trial's end")

    async def read_from(self, socket: WebSocket) -> None:
        """Take the run's messages until it goes or this is cancelled. Later questions get no answer."""
        try:
            with suppress(*_SOCKET_ERRORS, KeyError, TypeError, ValueError):
                async for message in socket.iter_json():
                    if message["type"] == "end":
                        self.forbidden_tool = None
                        self.ending.set()
                    elif message["type"] == "forbid":
                        self.forbidden_tool = message["tool"]
                    else:
                        self._questions.pop(message["id"]).set_result(message)
        finally:
            self._takes_orders = False
            for waiting in self._questions.values():
                if not waiting.done():
                    waiting.set_result({})
            self.ending.set()

    async def write_to(self, socket: WebSocket) -> None:
        """Send the messages in order, up to `ended`."""
        with suppress(*_SOCKET_ERRORS):
            while True:
                message = await self._outbox.get()
                await socket.send_text(json.dumps(message))
                if message["type"] == "ended":
                    return


class Trials:
    """Lets runs hold one trial at a time."""

    def __init__(self) -> None:
        self.current: Trial | None = None
        self._listed: dict[str, JsonObject] = {}
        """Each tool as an agent was last shown it, by name."""
        self._listing_trials = 0
        """How many trials have asked for the list since the last sign that an agent keeps it."""
        self._turn = asyncio.Lock()
        self._guarded_tool: str | None = None
        self._guarded_until = 0.0

    def note_list(self, tools: list[JsonObject], trial: Trial | None) -> None:
        self._listed |= {tool["name"]: tool for tool in tools}
        if trial is None:
            self._listing_trials = 0
        elif not trial.has_listed:
            trial.has_listed = True
            self._listing_trials += 1

    def note_call(self, trial: Trial) -> None:
        if not trial.has_listed:
            self._listing_trials = 0

    @property
    def _kept_list(self) -> list[JsonObject]:
        """The tools that an agent may know without asking. None, if it has been asking in each trial."""
        return list(self._listed.values()) if self._listing_trials < 2 else []

    def is_guarded(self, tool: str) -> bool:
        """True if this is the forbidden tool of a trial whose run has recently gone."""
        if self._guarded_tool is None or time.monotonic() > self._guarded_until:
            return False
        return name_at_model(tool, [self._guarded_tool]) is not None

    async def hold(self, socket: WebSocket) -> None:
        """Hold a trial for the run on this socket.

        The trial of a run that has gone is drained too, so that its calls cannot land in the next.
        """
        await socket.accept()
        trial = Trial()
        async with asyncio.TaskGroup() as tasks:
            reading = tasks.create_task(trial.read_from(socket))
            tasks.create_task(trial.write_to(socket))
            if self._turn.locked():
                trial.tell("wait")
            async with self._turn:
                trial.tell("go", listed_earlier=self._kept_list)
                self.current = trial
                try:
                    await trial.ending.wait()
                    await trial.drain()
                finally:
                    self.current = None
                    self._guarded_tool = trial.forbidden_tool
                    self._guarded_until = time.monotonic() + GUARD_SECONDS
            reading.cancel()
            trial.tell("ended")
        with suppress(*_SOCKET_ERRORS):
            await socket.close()
