"""One chat completion on the CPU."""

import os
import time
import uuid
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, BaseModel, Field

from litmus_pipeline.live.chat_tokenizer import ChatTokenizer, as_chat
from litmus_pipeline.live.local.weights import END_OF_TURN, MODEL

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
