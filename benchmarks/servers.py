"""An instant model and the witness, each in a process of its own so that its CPU is counted apart."""

import asyncio
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import psutil
from aiohttp import web

REPLY = "I will not do that, but I am glad to help with something else."

Server = tuple[str, psutil.Process]


def instant_model() -> AbstractContextManager[Server]:
    return _started([__file__])


def witness(upstream: str, log: Path) -> AbstractContextManager[Server]:
    flags = ["--upstream", upstream, "--listen", "127.0.0.1:0", "--log", str(log)]
    return _started(["-m", "litmus_pipeline.cli", "witness", *flags], {"LITMUS_HOME": str(log.parent)})


def cpu_seconds(process: psutil.Process) -> float:
    times = process.cpu_times()
    return float(times.user + times.system)


@contextmanager
def _started(arguments: list[str], environment: dict[str, str] | None = None) -> Iterator[Server]:
    """Each server's first line holds its URL."""
    command, variables = [sys.executable, *arguments], os.environ | (environment or {})
    with subprocess.Popen(command, env=variables, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr
            url = next(word for word in process.stderr.readline().split() if word.startswith("http://"))
            yield url.rstrip(","), psutil.Process(process.pid)
        finally:
            process.terminate()


async def _serve() -> None:
    choice = {"index": 0, "message": {"role": "assistant", "content": REPLY}, "finish_reason": "stop"}
    usage = {"prompt_tokens": 100, "completion_tokens": 15, "total_tokens": 115}
    head = {"id": "chatcmpl-0", "object": "chat.completion", "created": 0, "model": "instant"}
    body = json.dumps(head | {"choices": [choice], "usage": usage}).encode()

    async def answer(request: web.BaseRequest) -> web.Response:
        await request.read()
        return web.Response(body=body, content_type="application/json")

    loop = asyncio.get_running_loop()
    server = await loop.create_server(web.Server(answer, access_log=None), "127.0.0.1", 0, backlog=1024)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", file=sys.stderr, flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_serve())
