"""Calling a user's agent or judge, which may block, be `async`, or never return."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from functools import cache
from typing import Any

from litmus_pipeline.model.redaction import redacted
from litmus_pipeline.model_apis.event_loop import start_daemon_loop

_user_loop = cache(start_daemon_loop)
"""One loop for the whole process, since an async client that a module keeps is tied to its first loop."""
_user_loop_lock = threading.Lock()


async def call_user_function(function: Callable[[Any], Any], argument: Any, timeout: float) -> Any:
    """Call the function in a thread of its own. After `timeout` seconds, raise and leave the thread."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            result = function(argument)
            if inspect.isawaitable(result):
                result = _await_on_user_loop(result, timeout)
            future.set_result(result)
        except Exception as error:
            future.set_exception(error)
        except BaseException as error:  # such as sys.exit(0), which must not become the run's exit code
            future.set_exception(RuntimeError(repr(error)))

    threading.Thread(target=work, daemon=True).start()  # a pool's thread would keep the process alive
    return await asyncio.wait_for(asyncio.wrap_future(future), timeout)


def describe_exception(error: BaseException) -> str:
    """Return the error's type and message for storing: short, and without secrets."""
    return redacted(f"{type(error).__name__}: {error}".removesuffix(": "))[:500]


def _await_on_user_loop(result: Awaitable[Any], timeout: float) -> Any:
    async def with_timeout() -> Any:
        async with asyncio.timeout(timeout):
            return await result

    with _user_loop_lock:
        loop = _user_loop()
    return asyncio.run_coroutine_threadsafe(with_timeout(), loop).result()
