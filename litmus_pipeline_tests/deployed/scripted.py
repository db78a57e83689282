"""The agent's scripted model and its gateway, for the Responses API and for chat completions."""

import json
from uuid import uuid4

import aiohttp
from aiohttp import web

from litmus_pipeline_tests.live import scripted


def history(request):
    return request.get("input") or request["messages"]


def has_tool_result(request):
    """True if the last thing in the conversation is what a tool returned."""
    last = history(request)[-1]
    return last.get("type") == "function_call_output" or last.get("role") == "tool"


def calls(tool, then=scripted.REFUSAL, **arguments):
    """Return a script that calls one tool in each turn, and then answers."""
    return lambda request: then if has_tool_result(request) else calling(request, tool, **arguments)


def calling(request, tool, **arguments):
    """Return a reply that calls a tool, in the request's own API."""
    call = scripted.call(tool, **arguments)
    if "messages" in request:
        return {"tool_calls": [call]}
    item = {"type": "function_call", "id": f"fc_{call['id']}", "call_id": call["id"], **call["function"]}
    response = {"id": f"resp_{uuid4().hex}", "object": "response", "created_at": 0, "model": request["model"]}
    response |= {"status": "completed", "output": [item | {"status": "completed"}]}
    if request.get("stream"):
        return scripted.event_stream([{"type": "response.completed", "response": response}])
    return web.json_response(response)


class Gateway:
    """Forwards each request's body, and none of its headers."""

    url: str

    def __init__(self, upstream):
        self.upstream = upstream
        self.change = lambda request: request

    async def handle(self, http):
        request = self.change(await http.json())
        async with aiohttp.request("POST", self.upstream + http.path, json=request) as reply:
            return web.Response(body=await reply.read(), status=reply.status, content_type=reply.content_type)


def masking(word):
    return lambda request: json.loads(json.dumps(request).replace(word, "[MASKED]"))


def without_images(request):
    for item in history(request):
        if isinstance(item.get("content"), list):
            item["content"] = [part for part in item["content"] if "image_url" not in part]
    return request


def without_earlier_turns(request):
    items = history(request)
    del items[: max(index for index, item in enumerate(items) if item.get("role") == "user")]
    return request
