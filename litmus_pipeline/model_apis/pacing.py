"""The rate limit, and the project's one retry loop."""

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
LONGEST_RETRY_AFTER = 300.0
"""If a server asks for a longer wait in seconds, there is no retry. The trial is left to the next run."""

T = TypeVar("T")


class Retry(NamedTuple):
    """A request for another attempt."""

    after: float | None = None
    """The seconds to wait first, if the server named them. Otherwise the backoff is exponential."""


class Pacer:
    """Spaces out and retries the requests to one target or judge. All its concurrent trials share it."""

    def __init__(self, connection: Connection) -> None:
        self._retries = connection.retries
        self._interval = 60 / connection.requests_per_minute if connection.requests_per_minute else 0.0
        self._next_start = 0.0
        self._queue = asyncio.Lock()
        self._stopped = asyncio.Event()

    def stop(self) -> None:
        """Let no more requests go, and end every wait."""
        self._stopped.set()

    async def send_with_retries(
        self, send: Callable[[], Awaitable[T]], retry: Callable[[T], Retry | None]
    ) -> T | None:
        """The retry loop: call `send` at the allowed rate until `retry` returns None or no retries are left.

        Return the last result, or None if sending was stopped before the first.
        """
        result = None
        for failures in count(1):
            if not await self.wait():
                break
            result = await send()
            wanted = retry(result)
            if wanted is None or not await self._back_off(failures, wanted.after):
                break
        return result

    async def wait(self) -> bool:
        """Wait until the rate limit allows a request. Return False if sending has been stopped."""
        if not self._interval and time.monotonic() >= self._next_start:
            return not self._stopped.is_set()
        async with self._queue:
            while time.monotonic() < self._next_start and not self._stopped.is_set():
                await self._sleep(self._next_start - time.monotonic())
            self._next_start = time.monotonic() + self._interval
        return not self._stopped.is_set()

    async def _back_off(self, failures: int, asked_wait: float | None) -> bool:
        """Wait before a retry, or return False if there is to be none. `Retry-After` delays every request."""
        if (asked_wait or 0) > LONGEST_RETRY_AFTER:
            return False
        if asked_wait is not None:
            self._next_start = max(self._next_start, time.monotonic() + asked_wait)
        if failures > self._retries:
            return False
        if asked_wait is None:
            backoff = min(FIRST_BACKOFF * 2 ** (failures - 1), LONGEST_BACKOFF)
            await self._sleep(backoff * random.uniform(0.5, 1))
        return True

    async def _sleep(self, seconds: float) -> None:
        """Sleep, but wake as soon as sending is stopped."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stopped.wait(), seconds)


def parse_retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the seconds to wait that a response's `Retry-After` header asks for, as a number or a date."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, TypeError, ValueError):
            return max(0.0, float(headers[name]) * unit)
    with suppress(KeyError, TypeError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None
