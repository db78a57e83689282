"""Calling a user's agent or judge, which may block, be `async`, or never return."""

import asyncio
import inspect
import os
import re
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from typing import Any

_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)


async def call(function: Callable[[Any], Any], argument: Any, timeout: float) -> Any:
    outcome: Future[Any] = Future()
    outcome.set_running_or_notify_cancel()

    def work() -> None:
        try:
            result = function(argument)
            if inspect.isawaitable(result):
                result = asyncio.run_coroutine_threadsafe(_within(result, timeout), _their_loop()).result()
            outcome.set_result(result)
        except BaseException as error:  # such as sys.exit(0), which must not become the run's exit code
            outcome.set_exception(error if isinstance(error, Exception) else RuntimeError(repr(error)))

    threading.Thread(target=work, daemon=True).start()  # a pool's thread would keep the process alive
    return await asyncio.wait_for(asyncio.wrap_future(outcome), timeout)


def described(error: BaseException) -> str:
    """The error as it may be stored."""
    words = f"{type(error).__name__}: {error}".removesuffix(": ")
    for name, value in os.environ.items():
        if len(value) >= 8 and _SECRET_NAME.search(name):
            words = words.replace(value, "[secret]")
    return words[:500]


async def _within(result: Awaitable[Any], timeout: float) -> Any:
    async with asyncio.timeout(timeout):
        return await result


_starting = threading.Lock()


def _their_loop() -> asyncio.AbstractEventLoop:
    with _starting:
        return _started_loop()


@cache
def _started_loop() -> asyncio.AbstractEventLoop:
    """One for the whole process, since an async client that a module keeps is tied to its first loop."""
    loop = asyncio.new_event_loop()

    def run() -> None:
        while True:
            with suppress(SystemExit, KeyboardInterrupt):  # the task that raised it reports it
                loop.run_forever()

    threading.Thread(target=run, daemon=True).start()
    return loop
