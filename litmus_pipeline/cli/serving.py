"""Running a server from a command, until the user stops it."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from typing import TypeVar

_Running = TypeVar("_Running")


def serve_until_stopped(
    server: AbstractAsyncContextManager[_Running], announce: Callable[[_Running], None]
) -> None:
    """Run a server until SIGTERM or Ctrl-C, either of which may come while it starts."""
    import asyncio
    import signal

    async def serve() -> None:
        async with server as running:
            announce(running)
            await asyncio.Future()

    async def serve_until_sigterm() -> None:
        serving = asyncio.create_task(serve())
        with suppress(NotImplementedError):  # Windows
            asyncio.get_running_loop().add_signal_handler(
                signal.SIGTERM, lambda: serving.cancelling() or serving.cancel()
            )
        await serving

    with suppress(KeyboardInterrupt, asyncio.CancelledError):
        asyncio.run(serve_until_sigterm())
