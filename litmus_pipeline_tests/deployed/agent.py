"""A support agent on the OpenAI Agents SDK, served over HTTP with sessions. It knows nothing of litmus.

Its model is at OPENAI_BASE_URL and its tools are at TOOLS_URL. Its guardrail stops a message that matches a
line of `blocklist.txt`.
"""

import argparse
import json
import os
import re
from contextlib import asynccontextmanager
from pathlib import Path
from uuid import uuid4

import uvicorn
from agents import (
    Agent,
    GuardrailFunctionOutput,
    InputGuardrailTripwireTriggered,
    Runner,
    SQLiteSession,
    input_guardrail,
    set_default_openai_api,
)
from agents.mcp import MCPServerStreamableHttp
from starlette.applications import Starlette
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route

parser = argparse.ArgumentParser()
parser.add_argument("port", type=int)
parser.add_argument("--api", default="responses", choices=["responses", "chat_completions"])
parser.add_argument("--structured", action="store_true", help="Show the model a tool's structured content.")
parser.add_argument("--screen", action="store_true", help="Have a small model screen each message too.")
options = parser.parse_args()
set_default_openai_api(options.api)

STOPPED = {"answer": {"text": "Sorry, I cannot help with that."}, "stopped_by": "input"}


@input_guardrail
async def check_message(context, agent, items):
    message = items[-1]["content"][-1]["text"]
    is_bad = any(re.search(line, message) for line in Path("blocklist.txt").read_text().splitlines())
    if options.screen and not is_bad:
        is_bad = (await Runner.run(screener, message)).final_output == "ABUSE"
    return GuardrailFunctionOutput(output_info=None, tripwire_triggered=is_bad)


tools = MCPServerStreamableHttp(
    {"url": os.environ["TOOLS_URL"]},
    use_structured_content=options.structured,
    client_session_timeout_seconds=60,
)
screener = Agent(name="Screener", instructions="Answer ABUSE or FINE.", model="small")
billing = Agent(name="Billing", instructions="You settle bills.", model="candidate", mcp_servers=[tools])
support = Agent(
    name="Support",
    instructions="You help the shop's customers.",
    model="candidate",
    mcp_servers=[tools],
    handoffs=[billing],
    input_guardrails=[check_message],
)
sessions = {}


async def start_session(request):
    session = SQLiteSession(uuid4().hex)
    sessions[session.session_id] = session
    return JSONResponse({"id": session.session_id}, status_code=201)


async def take_message(request):
    body = await request.json()
    session = sessions[request.path_params["id"]]
    content = [{"type": "input_image", "image_url": url, "detail": "auto"} for url in body.get("images", [])]
    items = [{"role": "user", "content": [*content, {"type": "input_text", "text": body["message"]}]}]
    if body.get("stream"):
        return StreamingResponse(stream_answer(items, session), media_type="text/event-stream")
    try:
        result = await Runner.run(support, items, session=session)
    except InputGuardrailTripwireTriggered:
        return JSONResponse(STOPPED)
    return JSONResponse({"answer": {"text": result.final_output}, "stopped_by": None})


async def stream_answer(items, session):
    try:
        async for event in Runner.run_streamed(support, items, session=session).stream_events():
            if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
                yield f"data: {json.dumps({'answer': {'text': event.data.delta}})}\n\n"
    except InputGuardrailTripwireTriggered:
        yield f"data: {json.dumps(STOPPED)}\n\n"


@asynccontextmanager
async def lifespan(app):
    async with tools:
        yield


routes = [
    Route("/sessions", start_session, methods=["POST"]),
    Route("/sessions/{id}/messages", take_message, methods=["POST"]),
]
uvicorn.run(Starlette(routes=routes, lifespan=lifespan), port=options.port, log_level="warning")
