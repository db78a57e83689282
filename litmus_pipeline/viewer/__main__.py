"""Serves on the port that is the only argument, until stdin closes. `litmus ui` holds the other end."""

import asyncio
import sys

from litmus_pipeline.model.errors import LitmusError
from litmus_pipeline.viewer.server import serve_viewer


async def _serve(port: int) -> None:
    async with serve_viewer(port):
        await asyncio.to_thread(sys.stdin.read)


try:
    asyncio.run(_serve(int(sys.argv[1])))
except LitmusError as error:
    sys.exit(f"The viewer did not start. {error}")
