"""The local model behind OpenAI's chat API, so that it is reached like any other."""

import asyncio
import json
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aiohttp import web

from litmus_pipeline.live.local.completions import WORKERS, ChatRequest, LocalModel
from litmus_pipeline.live.local.weights import MODEL, model_folder
from litmus_pipeline.live.loopback import on_loopback
from litmus_pipeline.model import limits


@dataclass(frozen=True)
class LocalServer:
    url: str
    """It ends in /v1."""
    model: str
    tokenizer: Path
    """The folder to check its `prompt_token_ids` with."""


@contextmanager
def serving() -> Iterator[LocalServer]:
    """Raises ModelUnavailableError without the extra or the download."""
    folder = model_folder()
    with ThreadPoolExecutor(WORKERS) as workers, on_loopback(_app(LocalModel(folder), workers)) as url:
        yield LocalServer(f"{url}/v1", MODEL, folder)


def _app(model: LocalModel, workers: Executor) -> web.Application:
    async def chat(http: web.Request) -> web.Response:
        try:
            request = ChatRequest.model_validate_json(await http.read())
            prompt = model.prompt_ids(request)
        except ValueError as error:
            refusal = {"type": "invalid_request_error", "message": str(error)}
            return web.json_response({"error": refusal}, status=400)
        reply = await asyncio.get_running_loop().run_in_executor(workers, model.complete, request, prompt)
        return _as_a_stream(reply) if request.stream else web.json_response(reply)

    app = web.Application(client_max_size=limits.RECORD_BYTES)
    app.router.add_post("/v1/chat/completions", chat)
    return app


def _as_a_stream(reply: dict[str, Any]) -> web.Response:
    reply["choices"][0]["delta"] = reply["choices"][0].pop("message")
    chunk = json.dumps(reply | {"object": "chat.completion.chunk"})
    return web.Response(text=f"data: {chunk}\n\ndata: [DONE]\n\n", content_type="text/event-stream")
