"""The local model behind OpenAI's chat API, so that it is reached like any other."""

import asyncio
import json
import os
import time
import uuid
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aiohttp import web
from pydantic import AliasChoices, BaseModel, Field

from litmus_pipeline.live.local.tokenizer import ChatTokenizer, as_chat
from litmus_pipeline.live.local.weights import END_OF_TURN, MODEL, model_folder
from litmus_pipeline.model import limits
from litmus_pipeline.model_apis.event_loop import in_background

CONTEXT_TOKENS = 8192
WORKERS = min(os.cpu_count() or 1, 8)
"""Each worker has one thread and takes one request at a time, so a reply never depends on the load."""


@dataclass(frozen=True)
class LocalServer:
    """How to reach the running model."""

    url: str
    """It ends in /v1."""
    model: str
    tokenizer: Path
    """The folder of the tokenizer that decodes its `prompt_token_ids`."""


@contextmanager
def serve_local_model() -> Iterator[LocalServer]:
    """Serve the model during a `with` block. Raises ModelUnavailableError if it cannot be had."""
    folder = model_folder()
    with ThreadPoolExecutor(WORKERS) as workers, on_loopback(_chat_app(LocalModel(folder), workers)) as url:
        yield LocalServer(f"{url}/v1", MODEL, folder)


def on_loopback(app: web.Application) -> AbstractContextManager[str]:
    """Serve a web application on a free loopback port during a `with` block, which is given its URL."""

    @asynccontextmanager
    async def serve() -> AsyncIterator[str]:
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=1)
        try:
            await runner.setup()
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            yield f"http://127.0.0.1:{runner.addresses[0][1]}"
        finally:
            await runner.cleanup()

    return in_background(serve())


class ChatRequest(BaseModel):
    """The keys of a chat completion request that the model honours. Any other is ignored."""

    messages: list[dict[str, Any]] = Field(min_length=1)
    tools: list[dict[str, Any]] | None = None
    max_tokens: int = Field(128, ge=1, validation_alias=AliasChoices("max_completion_tokens", "max_tokens"))
    temperature: float = Field(0, ge=0, le=2)
    stream: bool = False


class LocalModel:
    """Generates chat completions on the CPU."""

    def __init__(self, folder: Path) -> None:
        from ctranslate2 import Generator

        self._tokenizer = ChatTokenizer(folder)
        self._generator = Generator(
            str(folder), compute_type="float32", inter_threads=WORKERS, intra_threads=1
        )

    def prompt_ids(self, request: ChatRequest) -> list[int]:
        """Render and tokenize the request. Raises ValueError if the model cannot take it whole."""
        try:
            prompt = self._tokenizer.render(as_chat(request.model_dump()))
        except (KeyError, TypeError):
            prompt = None
        if prompt is None:
            raise ValueError("The local model takes only text messages and function calls.")
        ids = self._tokenizer.encode(prompt)
        if len(ids) + request.max_tokens > CONTEXT_TOKENS:
            raise ValueError(
                f"{len(ids)} prompt tokens and {request.max_tokens} for the reply are past the model's "
                f"context of {CONTEXT_TOKENS}."
            )
        return ids

    def complete(self, request: ChatRequest, prompt: list[int]) -> dict[str, Any]:
        """Generate a reply to the prompt's tokens, and return it as a chat completion."""
        [result] = self._generator.generate_batch(
            [self._tokenizer.spell(prompt)],
            max_length=request.max_tokens,
            include_prompt_in_result=False,
            end_token=END_OF_TURN,
            sampling_topk=0 if request.temperature else 1,
            sampling_temperature=request.temperature or 1,
        )
        reply = result.sequences_ids[0]
        choice = {
            "index": 0,
            "message": {"role": "assistant", "content": self._tokenizer.decode(reply)},
            "finish_reason": "stop" if len(reply) < request.max_tokens else "length",
        }
        return {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "object": "chat.completion",
            "created": int(time.time()),
            "model": MODEL,
            "choices": [choice],
            "usage": {
                "prompt_tokens": len(prompt),
                "completion_tokens": len(reply),
                "total_tokens": len(prompt) + len(reply),
            },
            "prompt_token_ids": prompt,
        }


def _chat_app(model: LocalModel, workers: Executor) -> web.Application:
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
