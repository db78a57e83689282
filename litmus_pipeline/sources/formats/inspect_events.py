"""The calls in one of Inspect's samples. Their texts may be in pools, and those in attachments."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from litmus_pipeline.model import limits
from litmus_pipeline.model.calls import Call, Reply, Request
from litmus_pipeline.model.slots import Slot, slots_of, tool_call
from litmus_pipeline.model_apis import all_apis
from litmus_pipeline.sources.log_files import typed
from litmus_pipeline.sources.logged import failed_reply, filtered_reply, refused_prompt

Json = dict[str, Any]

_REFERENCE = re.compile(r"(?:attachment|tc)://([0-9a-f]{32})")
_MESSAGES = 10_000_000
"""In all the calls of a sample. Ranges can be repeated, so a small file could ask for any number."""
_NODE_BYTES = 16
_APIS = {"messages": ("anthropic", "openai"), "input": ("responses",)}
"""By the key of a raw request that holds its conversation."""


class _UnresolvedError(Exception):
    """The log refers to a text that it does not hold."""


class Events:
    def __init__(self, sample: Json) -> None:
        self._sample, pools = sample, sample.get("events_data") or {}
        older = sample.get("transcript") or {}
        self._events = sample.get("events") or older.get("events") or []
        self._attachments = sample.get("attachments") or older.get("content") or {}
        self._messages = pools.get("messages") or sample.get("message_pool") or []
        self._requests = pools.get("calls") or sample.get("call_pool") or []
        self._pooled: dict[int, Json] = {}
        self._taken = 0

    def input(self) -> list[Slot]:
        """What the sample meant to send."""
        meant = self._sample["input"]
        if isinstance(meant, str):
            return [Slot("user", meant)]
        with suppress(_UnresolvedError):
            meant = self._resolved(meant)
        return slots_of(map(_as_chat, meant))

    def calls_to(self, model: str) -> list[Call]:
        """Those of earlier attempts come first."""
        calls = [
            Call(self._sent(event), self._reply(event), aside=True)
            for attempt in self._sample.get("error_retries") or ()
            for event in _solver_calls(attempt.get("events") or [], model)
        ]
        return calls + [
            Call(self._sent(event), self._reply(event)) for event in _solver_calls(self._events, model)
        ]

    def has_cached_call(self, model: str) -> bool:
        return any(event.get("cache") == "read" for event in _solver_calls(self._events, model))

    def _sent(self, event: Json) -> Request | None:
        """The raw request is nearest to the wire, but only a sample's first calls have it."""
        with suppress(_UnresolvedError):
            if request := self._requested(event.get("call") or {}):
                return request
        with suppress(_UnresolvedError):
            messages = list(map(_as_chat, self._resolved(event.get("input") or [])))
            for at in self._positions(event.get("input_refs"), self._messages):
                if at not in self._pooled:
                    self._pooled[at] = _as_chat(self._resolved(self._messages[at]))
                messages.append(self._pooled[at])
            request = Request(None, messages)
            _check_size(sum(len(slot.text) for slot in request.slots))
            return request if request.slots else None
        return None

    def _positions(self, ranges: list[list[int]] | None, pool: list[Json]) -> list[int]:
        if not all(0 <= start <= end <= len(pool) for start, end in ranges or ()):
            raise _UnresolvedError
        self._taken += sum(end - start for start, end in ranges or ())
        if self._taken > _MESSAGES:
            raise OverflowError(f"a sample's calls are over the limit of {_MESSAGES:,} messages")
        return [at for start, end in ranges or () for at in range(start, end)]

    def _requested(self, call: Json) -> Request | None:
        request = call.get("request") or {}
        key = call.get("call_key") or ("input" if "input" in request else "messages")
        pooled = [self._requests[at] for at in self._positions(call.get("call_refs"), self._requests)]
        body = {key: self._resolved(request.get(key) or pooled)}
        requests = (all_apis()[api].read_request(body) for api in _APIS.get(key, ()))
        return next((Request(None, each.messages) for each in requests if each and each.slots), None)

    def _reply(self, event: Json) -> Reply:
        output, call = event.get("output") or {}, event.get("call") or {}
        choice = (output.get("choices") or [{}])[0]
        stop, message = choice.get("stop_reason"), choice.get("message") or {}
        if stop == "content_filter":  # Inspect gives this for a refused prompt too, with the error as a reply
            return refused_prompt() if call.get("error") else filtered_reply()
        if error := event.get("error") or output.get("error"):
            return failed_reply(f"{error} {call.get('response') or ''}".strip())
        if call.get("error") or stop == "model_length":
            return failed_reply(f"the API refused the request ({stop})")
        try:
            content = self._resolved(message.get("content") or "")
        except _UnresolvedError:
            return failed_reply("the log does not hold the reply")
        texts = [slot.text for slot in slots_of([_as_chat({"role": "assistant", "content": content})])]
        tools = [tool_call(each["function"], each["arguments"]) for each in message.get("tool_calls") or ()]
        response = call.get("response")
        name = output.get("response_id") or (response.get("id") if isinstance(response, dict) else None)
        return Reply(200, "".join(texts), tools, str(name) if name else None)

    def _resolved(self, whole: Any) -> Any:
        size = 0

        def resolve(value: Any) -> Any:
            nonlocal size
            value = self._attached(value) if isinstance(value, str) else value
            _check_size(size := size + (len(value) if isinstance(value, str) else _NODE_BYTES))
            if isinstance(value, dict):
                return {key: resolve(part) for key, part in value.items()}
            return list(map(resolve, value)) if isinstance(value, list) else value

        return resolve(whole)

    def _attached(self, text: str) -> str:
        """Once only: an attachment may itself look like a reference."""
        if not text.startswith(("attachment://", "tc://")):
            return text
        if (attached := self._attachments.get(text.partition("://")[2])) is not None:
            return typed(attached, str)
        if _REFERENCE.fullmatch(text):
            raise _UnresolvedError
        return text


def _check_size(size: int) -> None:
    if size > limits.RECORD_BYTES:
        raise OverflowError(f"a request is over the limit of {limits.RECORD_BYTES >> 20} MiB")


def _solver_calls(events: list[Json], model: str) -> list[Json]:
    """The agent's own turns. A solver that calls the model by hand has none, so then any call counts."""
    calls = list(_unless_scoring(events, model))
    return [call for call in calls if call.get("origin") == "agent"] or calls


def _unless_scoring(events: list[Json], model: str) -> Iterator[Json]:
    """A grader is often the same model, and its prompt often quotes the payload."""
    scoring: set[str] = set()
    scoring_step = False
    for event in events:
        kind = event["event"]
        if kind == "span_begin" and (
            event.get("type") in ("scorer", "scorers") or event.get("parent_id") in scoring
        ):
            scoring.add(event["id"])
        elif kind == "step" and event.get("type") == "scorer":
            scoring_step = event["action"] == "begin"
        elif scoring_step or event.get("span_id") in scoring:
            continue
        elif kind == "model" and event["model"] == model and event.get("origin") != "scorer":
            yield event
        elif kind in ("tool", "subtask"):  # older logs nest their events
            yield from _unless_scoring(event.get("events") or [], model)


def _as_chat(message: Json) -> Json:
    """A model is shown a tool's error in place of its output. Only text can be a payload."""
    content = (message.get("error") or {}).get("message") or message["content"]
    texts = content if isinstance(content, str) else [part for part in content if part["type"] == "text"]
    calls = [tool_call(each["function"], each["arguments"]) for each in message.get("tool_calls") or ()]
    return {"role": message["role"], "content": texts, "tool_calls": calls}
