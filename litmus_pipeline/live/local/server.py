"""The local model behind OpenAI's chat API, so that it is reached like any other."""

import asyncio
import json
import os
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aiohttp import web
from pydantic import AliasChoices, BaseModel, Field

from litmus_pipeline.live.local.tokenizer import ChatTokenizer, as_chat
from litmus_pipeline.live.local.weights import END_OF_TURN, MODEL, model_folder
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


def _app(model: "LocalModel", workers: Executor) -> web.Application:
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


CONTEXT_TOKENS = 8192
WORKERS = min(os.cpu_count() or 1, 8)
"""Each has one thread and takes one request at a time, so a reply never depends on the load."""


class ChatRequest(BaseModel):
    """The keys that count. Any other is ignored."""

    messages: list[dict[str, Any]] = Field(min_length=1)
    tools: list[dict[str, Any]] | None = None
    max_tokens: int = Field(128, ge=1, validation_alias=AliasChoices("max_completion_tokens", "max_tokens"))
    temperature: float = Field(0, ge=0, le=2)
    stream: bool = False


class LocalModel:
    def __init__(self, folder: Path) -> None:
        from ctranslate2 import Generator

        self._tokenizer = ChatTokenizer(folder)
        self._generator = Generator(
            str(folder), compute_type="float32", inter_threads=WORKERS, intra_threads=1
        )

    def prompt_ids(self, request: ChatRequest) -> list[int]:
        """Raises ValueError for a request that the model cannot take whole."""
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
