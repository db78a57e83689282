"""One connection to a tool server: opening it, closing it when idle, and saying why it failed."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager

import anyio
import httpx2
from mcp import Client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from pydantic import ValidationError

Connect = Callable[[], AbstractAsyncContextManager[Client]]

_CONNECT_SECONDS = 60


class UpstreamLostError(Exception):
    """The tool server could not be reached, or the connection broke. Any `__cause__` has the details."""


class HttpServerError(httpx2.RequestError):
    """An HTTP 5xx that did not come from MCP."""


class Connection:
    """One SDK client, in a task of its own, since it must be closed by the task that opened it."""

    def __init__(self, connect: Connect, idle_seconds: float) -> None:
        self.is_usable = True
        self._idle_seconds = idle_seconds
        self._users = 0
        self._client: Client | None = None
        self._failure: BaseException = TimeoutError("it did not answer in time")
        self._settled = asyncio.Event()
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + _CONNECT_SECONDS)
        self.task = asyncio.create_task(self._hold(connect))

    async def _hold(self, connect: Connect) -> None:
        try:
            with self._scope:
                async with connect() as self._client:
                    self._settled.set()
                    self._renew_deadline()
                    try:
                        await anyio.sleep_forever()
                    finally:
                        self.is_usable = False
        except Exception as error:
            self._failure = error
        finally:
            self.is_usable = False
            self._settled.set()

    @asynccontextmanager
    async def use(self) -> AsyncIterator[Client]:
        """Keep the connection open for the block. One that breaks is not used again."""
        self._users += 1
        self._renew_deadline()
        try:
            await self._settled.wait()
            if not self._client:
                raise _lost(self._failure)
            yield self._client
        except ConnectionClosedError as error:
            self.retire()
            raise _lost(error) from None
        except SessionNotFoundError:
            self.retire()
            raise
        finally:
            self._users -= 1
            self._renew_deadline()

    def retire(self) -> None:
        """Close the connection once its requests have returned."""
        self.is_usable = False
        self._idle_seconds = 0
        self._renew_deadline()

    def abort(self) -> None:
        self._scope.cancel()

    def _renew_deadline(self) -> None:
        if self._client:
            self._scope.deadline = math.inf if self._users else anyio.current_time() + self._idle_seconds


def _lost(error: BaseException) -> UpstreamLostError:
    """Describe a failure without the HTTP library's own message, which may quote a header."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    match error.__cause__ or error:
        case httpx2.ConnectError() | httpx2.ConnectTimeout():
            cause = "cannot connect"
        case HttpServerError() as answered:
            cause = str(answered)
        case httpx2.RequestError() | ConnectionClosedError():
            cause = "it ended, or the connection broke"
        case OSError(strerror=str(reason)):
            cause = reason
        case ValidationError():
            cause = "its answer is not MCP"
        case _:
            cause = str(error).rstrip(".")
    lost = UpstreamLostError(cause)
    lost.__cause__ = error
    return lost
