"""Running async code from blocking code.

Each event loop gets a thread of its own, because the caller's thread may already run one, as in a notebook.
"""

import asyncio
import threading
from collections.abc import Coroutine, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, contextmanager, suppress
from typing import Any, TypeVar

T = TypeVar("T")


def run_blocking(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine to its end, with the caller's context variables, and return its result.

    An interrupt cancels the coroutine, and is raised once the coroutine has cleaned up.
    """
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)
    closed = _start_thread(until=task, daemon=False)
    try:
        closed.wait()
    except BaseException:  # Ctrl-C, or what a handler of SIGTERM raised
        with suppress(RuntimeError):  # the loop has just closed
            loop.call_soon_threadsafe(task.cancel)
        closed.wait()
        raise
    try:
        return task.result()
    except SystemExit as error:  # a user's `sys.exit(0)` must not become the exit code of an admit
        raise RuntimeError(repr(error)) from error


@contextmanager
def in_background(server: AbstractAsyncContextManager[T]) -> Iterator[T]:
    """Enter an async context manager in a plain `with`. Its event loop keeps running during the block."""
    loop = asyncio.new_event_loop()
    finished = loop.create_future()
    closed = _start_thread(until=finished, daemon=True)
    stack = AsyncExitStack()
    try:
        yield asyncio.run_coroutine_threadsafe(stack.enter_async_context(server), loop).result()
    finally:
        cleanup = asyncio.run_coroutine_threadsafe(stack.aclose(), loop)
        cleanup.add_done_callback(lambda _: loop.call_soon_threadsafe(finished.cancel))
        closed.wait()
        cleanup.result()


def start_daemon_loop() -> asyncio.AbstractEventLoop:
    """Start an event loop that runs for the life of the process, and does not keep the process alive."""
    loop = asyncio.new_event_loop()
    _start_thread(until=loop.create_future(), daemon=True)
    return loop


def _start_thread(until: asyncio.Future[Any], daemon: bool) -> threading.Event:
    """Run the future's loop in a new thread until the future is done. Return an event set when it closes."""
    closed = threading.Event()

    def run() -> None:
        try:
            with asyncio.Runner(loop_factory=until.get_loop) as runner:
                while not until.done():
                    # Every error stays in the task that raised it, even a `sys.exit()` in a user's code.
                    with suppress(BaseException):
                        runner.get_loop().run_until_complete(until)
        finally:
            closed.set()

    threading.Thread(target=run, daemon=daemon).start()
    return closed
