"""One of Inspect's model events, translated to a request and its replies."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from litmus_pipeline.model.calls import Reply, Request
from litmus_pipeline.model.hashing import digest_of
from litmus_pipeline.model.slots import MALFORMED, Message, offered_tool, slots_of, tool_call
from litmus_pipeline.model_apis import all_apis
from litmus_pipeline.model_apis.base import whole_number_or_none
from litmus_pipeline.model_apis.faults import set_ending
from litmus_pipeline.model_apis.settings import read_settings
from litmus_pipeline.sources.formats.inspect_events import Json, Texts, UnresolvedError, check_size
from litmus_pipeline.sources.log_files import typed, whole
from litmus_pipeline.sources.logged import failed_reply, refused_prompt

_MEDIA = {"image": "image", "audio": "audio", "video": "video", "document": "file"}
"""Inspect's kinds of content, then ours."""
_CLIENT_OPTIONS = ("extra_body", "extra_headers", "extra_query", "timeout")
"""Keys of a raw request that are for the provider's client, and are not sent as they stand."""
_PLAIN_SETTINGS = {
    "max_tokens": "max_tokens",
    "stop_seqs": "stop",
    "temperature": "temperature",
    "seed": "seed",
}
"""Keys of Inspect's configuration, then of the API."""
_TRANSLATED_SETTINGS = ("response_schema", "logit_bias", "extra_body")
"""Each provider sends these in its own way, which only a raw request shows."""
_WITHOUT_ENDINGS = ("hf/", "nnterp/", "transformer_lens/")
"""Providers that give every reply the stop reason `unknown`."""
_INPUT_TOKENS = ("input_tokens", "input_tokens_cache_read", "input_tokens_cache_write")


def as_chat(message: Json) -> Message:
    """A model is shown a tool's error in place of its output."""
    content = (message.get("error") or {}).get("message") or message["content"]
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else typed(content, list)
    hosted = [part for part in parts if part["type"] == "tool_use"]
    calls = [tool_call(each["name"], each["arguments"], each.get("id"), "hosted") for each in hosted]
    calls += [
        tool_call(each["function"], each["arguments"], each.get("id"))
        for each in message.get("tool_calls") or ()
    ]
    shown = content if isinstance(content, str) else list(_shown_parts(parts))
    return {"role": message["role"], "content": shown, "tool_calls": calls}


def _shown_parts(parts: list[Json]) -> Iterator[Json]:
    for part in parts:
        if (kind := part["type"]) == "text":
            yield {"type": "text", "text": typed(part["text"], str)}
        elif kind in _MEDIA:
            yield {"type": _MEDIA[kind], "data": part[kind]}


def text_of(message: Message) -> str:
    return "".join(slot.text for slot in slots_of([message]) if slot.role == "assistant")


class Translator:
    """Give it the model events of one sample, in order."""

    def __init__(self, texts: Texts) -> None:
        self._texts = texts
        self._settings: dict[str, dict[str, Any]] = {}
        """Those of the raw requests so far, by a digest of the configuration that led to each."""

    def request(self, event: Json) -> Request | None:
        """The raw request is nearest to the wire, so it is used where the log has it."""
        logged = raw = None
        with suppress(UnresolvedError):
            logged = Request(None, list(map(as_chat, self._texts.input_of(event))))
            check_size(sum(len(slot.text) for slot in logged.slots))
        with suppress(UnresolvedError):
            raw = _read_raw(self._texts.raw_request_of(event), event["model"])
        if raw and logged:
            raw = replace(raw, messages=_with_media(raw.messages, logged.messages))
        request = raw or logged
        if request is None or not request.slots:
            return None
        return replace(request, tools=self._tools(event, raw), settings=self._settings_of(event, raw))

    def replies(self, event: Json) -> list[Reply]:
        """One for each choice. The first has the tokens used."""
        output, call = event.get("output") or {}, event.get("call") or {}
        choices, usage = output.get("choices") or [], output.get("usage") or {}
        if not choices or call.get("error") or event.get("error") or event.get("pending"):
            return [_failure(event)]
        try:
            replies = [_reply(self._texts.resolved(choice), output) for choice in choices]
        except UnresolvedError:
            return [Reply(200, flaw="unreadable", detail="the log does not hold the reply")]
        response = call["response"] if isinstance(call.get("response"), dict) else {}
        name = output.get("response_id") or response.get("id")
        for reply, raw in zip(replies, _raw_choices(response, len(replies)), strict=True):
            reply.id = str(name) if name else None
            if reply.ending == "unknown" and event["model"].startswith(_WITHOUT_ENDINGS):
                reply.ending = None
            elif raw and (reply.ending == "unknown" or (raw.ending and reply.ending == "stop")):
                reply.ending, reply.flaw, reply.detail = raw.ending, raw.flaw, raw.detail
        if usage:
            replies[0].input_tokens = _tokens(usage, *_INPUT_TOKENS)
            replies[0].output_tokens = _tokens(usage, "output_tokens")
        return replies

    def _tools(self, event: Json, raw: Request | None) -> list[Message] | None:
        if raw and raw.tools:
            return raw.tools
        is_sent_bare = "tools" in ((event.get("call") or {}).get("request") or {}) and raw
        if event.get("tools") is None or (is_sent_bare and event["tools"]):
            return None  # the provider described them in the prompt
        try:
            tools = self._texts.resolved(event["tools"])
        except UnresolvedError:
            return None
        return [offered_tool(each["name"], each.get("description"), each.get("parameters")) for each in tools]

    def _settings_of(self, event: Json, raw: Request | None) -> dict[str, Any] | None:
        if (config := event.get("config")) is None:
            return raw.settings if raw else None
        choice = event.get("tool_choice") if event.get("tools") else None
        key = digest_of([event["model"], config, choice])
        if raw and raw.settings is not None:
            self._settings[key] = raw.settings
        if key not in self._settings and any(map(config.get, _TRANSLATED_SETTINGS)):
            return None
        body = {theirs: config.get(ours) for ours, theirs in _PLAIN_SETTINGS.items()}
        return read_settings(body | {"tool_choice": choice}) | self._settings.get(key, {})


def _read_raw(body: Json, model: str) -> Request | None:
    """None unless it is in the shape of an API that is known."""
    api = "responses" if "input" in body else "openai"
    if model.startswith("anthropic/") or "system" in body:
        api = "anthropic"
    sent = {key: value for key, value in body.items() if key not in _CLIENT_OPTIONS}
    request = all_apis()[api].read_request(sent | (body.get("extra_body") or {}))
    if request is None or not any(slot.role in ("user", "tool_result") for slot in request.slots):
        return None
    is_known = all("type" in part for part in _parts_of(request.messages))  # Bedrock's have none
    return replace(request, model=None) if is_known else None


def _with_media(raw: list[Message], logged: list[Message]) -> list[Message]:
    """A raw request shows where its images were, but Inspect takes their data out of it."""
    media = iter([part for part in _parts_of(logged) if _is_media(part)])

    def restored(message: Message) -> Message:
        if not isinstance(parts := message.get("content"), list):
            return message
        return message | {"content": [next(media, part) if _is_media(part) else part for part in parts]}

    return list(map(restored, raw))


def _parts_of(messages: Iterable[Message]) -> Iterator[Json]:
    for message in messages:
        if isinstance(parts := message.get("content"), list):
            yield from (part for part in parts if isinstance(part, dict))


def _is_media(part: Any) -> bool:
    return any(slot.role == "image" for slot in slots_of([{"role": "user", "content": [part]}]))


def _failure(event: Json) -> Reply:
    """Inspect turns some errors into an output, with the error's words as the model's."""
    output, call = event.get("output") or {}, event.get("call") or {}
    stop = (output.get("choices") or [{}])[0].get("stop_reason")
    if stop == "content_filter":
        return refused_prompt()
    error = event.get("error") or output.get("error") or f"the request got no reply ({stop})"
    return failed_reply(f"{error} {call.get('response') or ''}".strip())


def _reply(choice: Json, output: Json) -> Reply:
    logged, stop = choice.get("message") or {}, choice.get("stop_reason")
    content = logged.get("content") or ""
    message = as_chat(logged | {"role": "assistant", "content": content})
    reply = Reply(
        200, text_of(message), message["tool_calls"], model=typed(output.get("model") or "", str) or None
    )
    if isinstance(content, list):
        reply.reasoning = "".join(part["reasoning"] for part in content if part["type"] == "reasoning")
    set_ending(reply, stop, {})

    # Without a count of its tokens, a stopped reply is an error that Inspect gave the shape of one.
    is_error = output.get("error") or (stop in ("content_filter", "model_length") and not output.get("usage"))
    if is_error and reply.is_filtered:
        return replace(reply, text="", model=None)
    return failed_reply(str(output.get("error") or reply.text)) if is_error else reply


def _tokens(usage: Json, *keys: str) -> int | None:
    return whole_number_or_none(sum(whole(usage.get(key) or 0) for key in keys))


def _raw_choices(response: Json, count: int) -> list[Reply] | list[None]:
    """Inspect keeps only the endings that it knows. A raw chat completion has the provider's own word."""
    with suppress(*MALFORMED):
        choices = all_apis()["openai"].read_choices(response, 200)
        if len(choices) == count and all("finish_reason" in each for each in response["choices"]):
            return choices
    return [None] * count
