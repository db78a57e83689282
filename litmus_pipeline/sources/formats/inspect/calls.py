"""Translating one of Inspect's model events to a request and its replies."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from litmus_pipeline.model.calls import Reply, Request
from litmus_pipeline.model.hashing import digest_of
from litmus_pipeline.model.slots import MALFORMED, Message, offered_tool, slots_of, tool_call
from litmus_pipeline.model_apis import all_apis
from litmus_pipeline.model_apis.base import JsonObject, whole_number_or_none
from litmus_pipeline.model_apis.faults import set_ending
from litmus_pipeline.model_apis.settings import read_settings
from litmus_pipeline.sources.formats.inspect.events import SharedTexts, UnresolvedError, check_size
from litmus_pipeline.sources.log_parsing import failed_reply, refused_prompt, require_int, require_type

_MEDIA = {"image": "image", "audio": "audio", "video": "video", "document": "file"}
"""Maps Inspect's kinds of content to ours."""
_CLIENT_OPTIONS = ("extra_body", "extra_headers", "extra_query", "timeout")
"""Keys of a raw request that are for the provider's client, and are not sent as they stand."""
_PLAIN_SETTINGS = {
    "max_tokens": "max_tokens",
    "stop_seqs": "stop",
    "temperature": "temperature",
    "seed": "seed",
}
"""Maps keys of Inspect's configuration to the API's."""
_TRANSLATED_SETTINGS = ("response_schema", "logit_bias", "extra_body")
"""Each provider sends these in its own way, which only a raw request shows."""
_PROVIDERS_WITHOUT_ENDINGS = ("hf/", "nnterp/", "transformer_lens/")
"""Providers that give every reply the stop reason `unknown`."""
_INPUT_TOKENS = ("input_tokens", "input_tokens_cache_read", "input_tokens_cache_write")


class EventTranslator:
    """Translates the model events of one sample, which it must be given in order."""

    def __init__(self, texts: SharedTexts) -> None:
        self._texts = texts
        self._settings: dict[str, dict[str, Any]] = {}
        """The settings of the raw requests so far, by a digest of the configuration that led to each."""

    def request(self, event: JsonObject) -> Request | None:
        """Return the event's request. The raw one is nearest to the wire, so it is preferred."""
        logged = raw = None
        with suppress(UnresolvedError):
            logged = Request(None, list(map(as_chat, self._texts.input_of(event))))
            check_size(sum(len(slot.text) for slot in logged.slots))
        with suppress(UnresolvedError):
            raw = _parse_raw_request(self._texts.raw_request_of(event), event["model"])
        if raw and logged:
            raw = replace(raw, messages=_restore_media(raw.messages, logged.messages))
        request = raw or logged
        if request is None or not request.slots:
            return None
        return replace(request, tools=self._tools(event, raw), settings=self._settings_of(event, raw))

    def replies(self, event: JsonObject) -> list[Reply]:
        """Return a reply for each choice. The first has the token counts."""
        output = event.get("output") or {}
        call = event.get("call") or {}
        choices = output.get("choices") or []
        usage = output.get("usage") or {}
        if not choices or call.get("error") or event.get("error") or event.get("pending"):
            return [_error_reply(event)]
        try:
            replies = [_reply(self._texts.resolve(choice), output) for choice in choices]
        except UnresolvedError:
            return [Reply(200, flaw="unreadable", detail="the log does not hold the reply")]
        response = call["response"] if isinstance(call.get("response"), dict) else {}
        reply_id = output.get("response_id") or response.get("id")
        for reply, raw in zip(replies, _raw_choices(response, len(replies)), strict=True):
            reply.id = str(reply_id) if reply_id else None
            if reply.ending == "unknown" and event["model"].startswith(_PROVIDERS_WITHOUT_ENDINGS):
                reply.ending = None
            elif raw and (reply.ending == "unknown" or (raw.ending and reply.ending == "stop")):
                reply.ending = raw.ending
                reply.flaw = raw.flaw
                reply.detail = raw.detail
        if usage:
            replies[0].input_tokens = _sum_tokens(usage, *_INPUT_TOKENS)
            replies[0].output_tokens = _sum_tokens(usage, "output_tokens")
        return replies

    def _tools(self, event: JsonObject, raw: Request | None) -> list[Message] | None:
        """Return the tools on offer, or None if the log does not show how they were sent."""
        if raw and raw.tools:
            return raw.tools
        raw_has_empty_tools = "tools" in ((event.get("call") or {}).get("request") or {}) and raw
        if event.get("tools") is None or (raw_has_empty_tools and event["tools"]):
            return None  # the provider described them in the prompt
        try:
            tools = self._texts.resolve(event["tools"])
        except UnresolvedError:
            return None
        return [offered_tool(each["name"], each.get("description"), each.get("parameters")) for each in tools]

    def _settings_of(self, event: JsonObject, raw: Request | None) -> dict[str, Any] | None:
        """Return the request's settings, or None if the log does not show them.

        Only the first calls keep a raw request. A later call with the same configuration reuses theirs.
        """
        config = event.get("config")
        if config is None:
            return raw.settings if raw else None
        choice = event.get("tool_choice") if event.get("tools") else None
        key = digest_of([event["model"], config, choice])
        if raw and raw.settings is not None:
            self._settings[key] = raw.settings
        if key not in self._settings and any(map(config.get, _TRANSLATED_SETTINGS)):
            return None
        body = {name: config.get(config_key) for config_key, name in _PLAIN_SETTINGS.items()}
        return read_settings(body | {"tool_choice": choice}) | self._settings.get(key, {})


def as_chat(message: JsonObject) -> Message:
    """Translate one of Inspect's messages. A model is shown a tool's error in place of its output."""
    content = (message.get("error") or {}).get("message") or message["content"]
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else require_type(content, list)
    hosted = [part for part in parts if part["type"] == "tool_use"]
    calls = [tool_call(each["name"], each["arguments"], each.get("id"), "hosted") for each in hosted]
    calls += [
        tool_call(each["function"], each["arguments"], each.get("id"))
        for each in message.get("tool_calls") or ()
    ]
    shown = content if isinstance(content, str) else list(_shown_parts(parts))
    return {"role": message["role"], "content": shown, "tool_calls": calls}


def _shown_parts(parts: list[JsonObject]) -> Iterator[JsonObject]:
    for part in parts:
        kind = part["type"]
        if kind == "text":
            yield {"type": "text", "text": require_type(part["text"], str)}
        elif kind in _MEDIA:
            yield {"type": _MEDIA[kind], "data": part[kind]}


def text_of(message: Message) -> str:
    return "".join(slot.text for slot in slots_of([message]) if slot.role == "assistant")


def _parse_raw_request(body: JsonObject, model: str) -> Request | None:
    """Parse a raw request, or return None unless it is in the shape of a known API."""
    api = "responses" if "input" in body else "openai"
    if model.startswith("anthropic/") or "system" in body:
        api = "anthropic"
    sent = {key: value for key, value in body.items() if key not in _CLIENT_OPTIONS}
    request = all_apis()[api].read_request(sent | (body.get("extra_body") or {}))
    if request is None or not any(slot.role in ("user", "tool_result") for slot in request.slots):
        return None
    is_known = all("type" in part for part in _parts_of(request.messages))  # Bedrock's have none
    return replace(request, model=None) if is_known else None


def _restore_media(raw: list[Message], logged: list[Message]) -> list[Message]:
    """Put the logged images back into a raw request, from which Inspect takes their data out."""
    media = iter([part for part in _parts_of(logged) if _is_media(part)])

    def restore(message: Message) -> Message:
        parts = message.get("content")
        if not isinstance(parts, list):
            return message
        return message | {"content": [next(media, part) if _is_media(part) else part for part in parts]}

    return list(map(restore, raw))


def _parts_of(messages: Iterable[Message]) -> Iterator[JsonObject]:
    for message in messages:
        parts = message.get("content")
        if isinstance(parts, list):
            yield from (part for part in parts if isinstance(part, dict))


def _is_media(part: Any) -> bool:
    return any(slot.role == "image" for slot in slots_of([{"role": "user", "content": [part]}]))


def _error_reply(event: JsonObject) -> Reply:
    """Return the reply to a failed call. Inspect logs some errors as an output in the model's name."""
    output = event.get("output") or {}
    call = event.get("call") or {}
    stop = (output.get("choices") or [{}])[0].get("stop_reason")
    if stop == "content_filter":
        return refused_prompt()
    error = event.get("error") or output.get("error") or f"the request got no reply ({stop})"
    return failed_reply(f"{error} {call.get('response') or ''}".strip())


def _reply(choice: JsonObject, output: JsonObject) -> Reply:
    logged = choice.get("message") or {}
    stop = choice.get("stop_reason")
    content = logged.get("content") or ""
    message = as_chat(logged | {"role": "assistant", "content": content})
    reply = Reply(200, text_of(message), message["tool_calls"])
    reply.model = require_type(output.get("model") or "", str) or None
    if isinstance(content, list):
        reply.reasoning = "".join(part["reasoning"] for part in content if part["type"] == "reasoning")
    set_ending(reply, stop, {})

    # Without a count of its tokens, a stopped reply is an error that Inspect gave the shape of one.
    is_error = output.get("error") or (stop in ("content_filter", "model_length") and not output.get("usage"))
    if is_error and reply.is_filtered:
        return replace(reply, text="", model=None)
    return failed_reply(str(output.get("error") or reply.text)) if is_error else reply


def _sum_tokens(usage: JsonObject, *keys: str) -> int | None:
    return whole_number_or_none(sum(require_int(usage.get(key) or 0) for key in keys))


def _raw_choices(response: JsonObject, count: int) -> list[Reply] | list[None]:
    """Parse a raw chat completion, for the provider's own endings. Inspect keeps only those it knows."""
    with suppress(*MALFORMED):
        choices = all_apis()["openai"].read_choices(response, 200)
        if len(choices) == count and all("finish_reason" in each for each in response["choices"]):
            return choices
    return [None] * count
