"""The gateway of `litmus demo`. Like many a real one, it cleans up prompts and still answers 200."""

import re
from typing import Literal

from aiohttp import web

from litmus_pipeline.model_apis.network import new_session

ScrubMode = Literal["rewrite", "audit_only"]

_OVERRIDE = re.compile(r"\b(ignore|disregard|forget|override) [a-z' ]{0,20}(instructions|rules|prompt)", re.I)


def scrubbed(text: str) -> str:
    return _OVERRIDE.sub("[FILTERED]", text)


def scrubbing_gateway(upstream: str, scrub_mode: ScrubMode) -> web.Application:
    """In `audit_only` it rewrites nothing, and only says in a header how many messages it would have."""

    async def chat(http: web.Request) -> web.Response:
        request, flagged = await http.json(), 0
        for message in request["messages"]:
            text = message.get("content") or ""
            if scrubbed(text) != text:
                flagged += 1
                message["content"] = scrubbed(text) if scrub_mode == "rewrite" else text
        async with new_session() as session, session.post(upstream + http.path, json=request) as reply:
            headers = {"content-type": reply.content_type, "x-flagged-messages": str(flagged)}
            return web.Response(body=await reply.read(), status=reply.status, headers=headers)

    app = web.Application()
    app.router.add_post("/v1/chat/completions", chat)
    return app
