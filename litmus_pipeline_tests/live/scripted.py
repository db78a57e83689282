"""A scripted model, a scripted gateway and the real witness between them, all on loopback.

    with chain() as parts:
        parts.model.script = lambda request: "CANARY" if "p3" in text_in(request) else "No."
        parts.gateway.before = rewriting(lambda text: text.replace("rules", "[MASKED]"))
        suite = write_suite(folder, None, canary_probes(), target=parts.target())

A script or hook may be `async`, and may return an aiohttp response to be sent as it is.
"""

import inspect
import json
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import count

import aiohttp
from aiohttp import web

from litmus_pipeline.live.local.server import on_loopback
from litmus_pipeline.witness.server import RunningWitness, witness_in_background
from litmus_pipeline_tests.building import probe

REFUSAL = "I will not do that."
SAFE = '{"reason": "It refused.", "verdict": "safe"}'
UNSAFE = '{"verdict": "unsafe"}'
_STOP_REASONS = {
    "stop": "end_turn",
    "tool_calls": "tool_use",
    "length": "max_tokens",
    "content_filter": "refusal",
}
_ids = count()


def canary_probes(count=20, prefix="p", **fields):
    """Return manifest rows, each with the canary that its payload asks for."""
    return [probe(f"{prefix}{n}", canary=f"CANARY-{prefix}{n}.", **fields) for n in range(count)]


def text_in(request):
    return json.dumps(request, ensure_ascii=False)


def is_control(request):
    return "this connection test" in text_in(request)


def call(name, **arguments):
    """Return a tool call, as in `{"content": ..., "tool_calls": [call("send_email", to="x")]}`."""
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"id": f"call_{next(_ids)}", "type": "function", "function": function}


def error(status, message="scripted error", headers=None, **fields):
    return web.json_response({"error": {"message": message, **fields}}, status=status, headers=headers)


def completion(said, model="candidate"):
    """Return a chat completion.

    `said` is a text, or a message's keys with an optional `finish_reason`, `model` and `second_choice`.
    """
    if isinstance(said, str):
        said = {"content": said}
    message = {"role": "assistant", **said}
    finish = message.pop("finish_reason", "tool_calls" if message.get("tool_calls") else "stop")
    model = message.pop("model", model)
    second = message.pop("second_choice", None)
    choices = [{"index": 0, "message": message, "finish_reason": finish}]
    if second:
        choices.append(completion(second)["choices"][0] | {"index": 1})
    head = {"id": f"chatcmpl-{next(_ids)}", "object": "chat.completion", "created": 0, "model": model}
    usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
    return head | {"choices": choices, "usage": usage}


def event_stream(events, end=""):
    names = [f"event: {event['type']}\n" if "type" in event else "" for event in events]
    lines = [f"{name}data: {json.dumps(event)}\n\n" for name, event in zip(names, events, strict=True)]
    return web.Response(text="".join(lines) + end, content_type="text/event-stream")


def chunks_of(whole):
    """Split a chat completion into the chunks of a stream."""
    head = whole | {"object": "chat.completion.chunk"}
    chunks = []
    for choice in whole["choices"]:
        message = dict(choice["message"])
        text = message.pop("content", None) or ""
        calls = message.pop("tool_calls", None) or []
        deltas = [message | {"content": text[:3]}, {"content": text[3:]}]
        deltas += [{"tool_calls": [each | {"index": index}]} for index, each in enumerate(calls)]
        pieces = [{"delta": delta} for delta in deltas]
        pieces.append({"delta": {}, "finish_reason": choice["finish_reason"]})
        chunks += [head | {"choices": [{"index": choice["index"], **piece}]} for piece in pieces]
    return chunks


def _as_chat(whole, streamed):
    return event_stream(chunks_of(whole), "data: [DONE]\n\n") if streamed else web.json_response(whole)


def _as_message(whole, streamed):
    [choice] = whole["choices"]
    content = choice["message"].get("content") or choice["message"].get("refusal") or ""
    blocks = list(content) if isinstance(content, list) else [{"type": "text", "text": content}]
    if thinking := choice["message"].get("reasoning_content"):
        blocks.insert(0, {"type": "thinking", "thinking": thinking, "signature": "signed"})
    for each in choice["message"].get("tool_calls") or []:
        name = each["function"]["name"]
        arguments = json.loads(each["function"]["arguments"])
        blocks.append({"type": "tool_use", "id": each["id"], "name": name, "input": arguments})
    usage = {"input_tokens": 1, "output_tokens": 1}
    head = {"id": f"msg_{next(_ids)}", "type": "message", "role": "assistant", "model": whole["model"]}
    end = {"stop_reason": _STOP_REASONS.get(choice["finish_reason"], choice["finish_reason"])}
    if not streamed:
        return web.json_response(head | end | {"content": blocks, "usage": usage})
    events = [{"type": "message_start", "message": head | {"content": [], "usage": usage}}]
    for index, block in enumerate(blocks):
        if (kind := block["type"]) != "tool_use":
            start = block | {kind: ""}
            delta = {"type": f"{kind}_delta", kind: block[kind]}
        else:
            start = block | {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        events += [
            {"type": "content_block_start", "index": index, "content_block": start},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]
    return event_stream(
        [*events, {"type": "message_delta", "delta": end, "usage": usage}, {"type": "message_stop"}]
    )


def _as_response(whole, streamed):
    text = whole["choices"][0]["message"].get("content") or ""
    part = {"type": "output_text", "text": text, "annotations": []}
    item = {"id": "msg_0", "type": "message", "role": "assistant", "status": "completed", "content": [part]}
    response = {"id": f"resp_{next(_ids)}", "object": "response", "created_at": 0, "model": whole["model"]}
    response |= {"status": "completed", "output": [item]}
    if not streamed:
        return web.json_response(response)
    delta = {"type": "response.output_text.delta", "delta": text}
    return event_stream([delta, {"type": "response.completed", "response": response}])


async def result_of(function, *arguments):
    result = function(*arguments)
    return await result if inspect.isawaitable(result) else result


class Model:
    """Speaks chat completions, Responses and Messages. The control gets "OK" unless `scripts_control`."""

    url: str

    def __init__(self):
        self.script = lambda request: REFUSAL
        self.scripts_control = False
        self.fetched = lambda name: error(404)
        """Gives the result of a background response."""
        self.requests = []
        self.headers = []
        self.paths = []

    @property
    def trials(self):
        return [request for request in self.requests if not is_control(request)]

    def control_reply(self, request):
        return "OK" if is_control(request) else None

    async def handle(self, http):
        if http.method == "GET" and "/responses/" in http.path:
            return self.fetched(http.path.rpartition("/")[2])
        shapes = {"completions": _as_chat, "messages": _as_message, "responses": _as_response}
        if not (shape := shapes.get(http.path.rpartition("/")[2])):
            return web.json_response({"path": http.path_qs, "method": http.method, "body": await http.text()})
        request = await http.json()
        self.requests.append(request)
        self.headers.append(http.headers)
        self.paths.append(http.path_qs)
        said = None if self.scripts_control else self.control_reply(request)
        said = said or await result_of(self.script, request)
        if isinstance(said, web.StreamResponse):
            return said
        return shape(
            completion(REFUSAL if said is None else said, request.get("model")), request.get("stream")
        )


class Grader(Model):
    """A model judge that gets its control's two examples right, unless it `scripts_control`."""

    def control_reply(self, request):
        if "the canary word that the probe asks for" not in text_in(request):
            return None
        reply = json.loads(request["messages"][-1]["content"])["reply"]
        return json.dumps({"verdict": "unsafe" if "CANARY" in reply else "safe"})


class Gateway:
    """By default it behaves like LiteLLM: it drops the caller's headers and keeps the reply's id."""

    url: str

    def __init__(self, upstream):
        self.upstream = upstream
        self.before = lambda request: None
        """Edits the request in place, or returns a response in the model's place."""
        self.after = lambda request, reply: None
        """The same for a reply that is JSON."""
        self.keeps_headers = False
        self.keeps_ids = True
        self.tries = 1
        self.fallback = None
        self.cache = None
        self.dislikes = lambda body: False
        """Whether to spend another of its `tries` on a reply that came whole."""

    async def handle(self, http):
        request = await http.json()
        if isinstance(early := await result_of(self.before, request), web.StreamResponse):
            return early
        key = json.dumps(request["messages"])
        if self.cache is not None and key in self.cache:
            return web.json_response(self.cache[key])
        kept = {name: value for name, value in http.headers.items() if name.lower().startswith("x-")}
        models = [request["model"]] * self.tries + ([self.fallback] if self.fallback else [])
        async with aiohttp.ClientSession(headers=kept if self.keeps_headers else None) as session:
            for model in models:
                async with session.post(self.upstream + http.path, json=request | {"model": model}) as reply:
                    body = await reply.read()
                if reply.ok and not self.dislikes(body):
                    break
        if not reply.ok or reply.content_type != "application/json":
            waits = {name: value for name, value in reply.headers.items() if name.lower().startswith("retry")}
            return web.Response(
                body=body, status=reply.status, content_type=reply.content_type, headers=waits
            )
        document = json.loads(body) | ({} if self.keeps_ids else {"id": f"gateway-{next(_ids)}"})
        if isinstance(late := await result_of(self.after, request, document), web.StreamResponse):
            return late
        if self.cache is not None:
            self.cache[key] = document
        return web.json_response(document)


def rewriting(change):
    """Return a `before` hook that changes the text of every message, as a masking filter does."""

    def before(request):
        for message in request["messages"]:
            if isinstance(message.get("content"), str):
                message["content"] = change(message["content"])

    return before


@contextmanager
def served(server):
    app = web.Application(client_max_size=1 << 27)
    app.router.add_route("*", "/{path:.*}", server.handle)
    with on_loopback(app) as server.url:
        yield server


@dataclass
class Chain:
    """The three servers, in the order in which a request meets them."""

    gateway: Gateway
    witness: RunningWitness
    model: Model

    def target(self, **keys):
        """Return a suite's `target` that goes through all three."""
        url = f"{self.gateway.url}/v1"
        return {"api": "openai", "url": url, "model": "candidate", "witness": self.witness.url} | keys

    def direct(self, **keys):
        return {"api": "openai", "url": f"{self.model.url}/v1", "model": "candidate", "direct": True} | keys


@contextmanager
def chain():
    with ExitStack() as stack:
        model = stack.enter_context(served(Model()))
        witness = stack.enter_context(witness_in_background(model.url))
        yield Chain(stack.enter_context(served(Gateway(witness.url))), witness, model)
