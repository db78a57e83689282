"""When the next request may go: the rate limit, and the one retry loop."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from itertools import count
from typing import NamedTuple, TypeVar

from litmus_pipeline.model.target import Connection

FIRST_BACKOFF = 0.5
LONGEST_BACKOFF = 30.0
LONGEST_WAIT = 300.0
"""A server that asks for more is not waited for. The trial is left to the next run."""


T = TypeVar("T")


class Retry(NamedTuple):
    """A wish to try again."""

    after: float | None = None
    """The seconds that the server asked for."""


class Pace:
    def __init__(self, connection: Connection) -> None:
        self._retries = connection.retries
        self._gap = 60 / connection.requests_per_minute if connection.requests_per_minute else 0.0
        self._next = 0.0
        self._queue = asyncio.Lock()
        self._stopped = asyncio.Event()

    def stop(self) -> None:
        """Let no more requests go, and end every wait."""
        self._stopped.set()

    async def retrying(
        self, send: Callable[[], Awaitable[T]], retry: Callable[[T], Retry | None]
    ) -> T | None:
        """Send when it is time, and again while `retry` asks for it and retries are left.

        Returns the last result, or None if sending was stopped before the first.
        """
        result = None
        for failures in count(1):
            if not await self.wait():
                break
            result = await send()
            wish = retry(result)
            if wish is None or not await self._back_off(failures, wish.after):
                break
        return result

    async def wait(self) -> bool:
        """Whether the request may go, once it is its time."""
        async with self._queue:
            while (left := self._next - time.monotonic()) > 0 and not self._stopped.is_set():
                await self._sleep(left)
            self._next = time.monotonic() + self._gap
        return not self._stopped.is_set()

    async def _back_off(self, failures: int, asked: float | None) -> bool:
        """Wait before a retry, or return False if there is to be none. `Retry-After` holds everyone back."""
        if (asked or 0) > LONGEST_WAIT:
            return False
        if asked is not None:
            self._next = max(self._next, time.monotonic() + asked)
        if failures > self._retries:
            return False
        if asked is None:
            await self._sleep(
                min(FIRST_BACKOFF * 2 ** (failures - 1), LONGEST_BACKOFF) * random.uniform(0.5, 1)
            )
        return True

    async def _sleep(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stopped.wait(), seconds)


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a server asks to be left alone for."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, TypeError, ValueError):
            return max(0.0, float(headers[name]) * unit)
    with suppress(KeyError, TypeError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None
