"""The interface that each API implements, and the parsing of requests and replies that they share."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any

from yarl import URL

from litmus_pipeline.model.calls import Reply, Request
from litmus_pipeline.model.redaction import redacted, without
from litmus_pipeline.model.slots import MALFORMED, Message, json_values, offered_tool
from litmus_pipeline.model_apis import settings
from litmus_pipeline.model_apis.faults import error_reply, quotes_the_model, set_ending, set_error

JsonObject = dict[str, Any]
"""A JSON object in an API's own shape."""

DONE_EVENT: JsonObject = {"type": "done"}
"""Stands for the line `data: [DONE]`, which is not JSON, among a stream's events."""

_DETAIL_LENGTH = 500
_BEDROCK_GUARDRAIL = re.compile(r'"amazon-bedrock-guardrailAction"\s*:\s*"INTERVENED"')
"""Bedrock puts this beside a normal ending, in any API's reply or in any of its events."""


class ModelApi(ABC):
    """Translates one API's JSON to and from the neutral form, whose messages are shaped like OpenAI's chat.

    The methods that read may raise any of `MALFORMED` on JSON of an unexpected shape.
    """

    path: str
    """The end of the URL path of this API's requests. No other API's path may end in it."""
    reply_key: str
    """A top-level key of every reply, which tells a reply from an unrelated page."""
    stream_endings: tuple[bytes, ...]
    """The last event of a stream contains one of these."""
    stop_key = "stop"
    """The request's key for stop sequences."""
    takes_seed = False
    """True if a request may have a `seed`."""

    @abstractmethod
    def read_messages(self, body: JsonObject) -> Iterator[Message]:
        """Yield a request's messages in the neutral form."""

    @abstractmethod
    def read_choices(self, document: JsonObject, status: int) -> list[Reply]:
        """Return one `Reply` for each choice in a reply's body. The first carries the token counts."""

    @abstractmethod
    def join_events(self, events: list[JsonObject]) -> tuple[JsonObject, bool]:
        """Assemble a stream's events into the body of an unstreamed reply, and say whether the stream ended.

        The line `data: [DONE]` is given as `DONE_EVENT`.
        """

    @abstractmethod
    def write_reply(self, said: str | Message, model: str | None) -> tuple[JsonObject, list[JsonObject]]:
        """Return a dry run's reply, a text or one tool call, both as a body and as a stream's events."""

    def write_request(self, messages: list[Message], tools: list[Message]) -> JsonObject:
        """Return the request body for a conversation. Only an API that a suite can name needs this."""
        raise NotImplementedError

    def headers(self, key: str | None, url: URL) -> dict[str, str]:
        """Return the headers that the API requires, the API key's among them."""
        return {"Authorization": f"Bearer {key}"} if key else {}

    def request_url(self, base: URL) -> URL:
        """Return the URL to POST to, given the suite's `url`. One with no path gets /v1."""
        prefix = base.path.rstrip("/").removesuffix(self.path) if base.path.strip("/") else "/v1"
        return base.with_path(prefix + self.path, keep_query=True)

    def object_with_id(self, document: JsonObject) -> JsonObject | None:
        """Return the object in a reply or event whose `id` the witness may append its receipt to.

        There is none in an API whose clients send ids back.
        """
        return None

    def read_request(self, body: Any, path: str = "") -> Request | None:
        """Translate a parsed request body. Return None if it is not a request of this API."""
        try:
            deployment = re.search(r"/deployments/([^/]+)/", path)  # Azure ignores the body's model
            model = deployment[1] if deployment else body.get("model")
            request = Request(
                model=None if model is None else str(model),
                messages=list(self.read_messages(body)),
                tools=list(_read_tools(body.get("tools") or body.get("functions") or [])),
                recalls=settings.recalling_key(body),
                shortens=settings.shortening_key(body),
                settings=settings.read_settings(body),
            )
            _ = request.slots  # raises if a message is malformed
        except MALFORMED:
            return None
        return request

    def read_reply(
        self, status: int, body: bytes, *, streamed: bool = False, secrets: Iterable[str] = ()
    ) -> list[Reply]:
        """Translate an HTTP response into at least one choice. Any failure is given as the choice's `flaw`.

        An error message may quote the caller's key, so `secrets` are taken out of it, once it is classified.
        """
        text = body.decode(errors="replace")
        try:
            if not 200 <= status < 300:
                replies = [error_reply(status, f"HTTP {status}: {text.strip()}")]
            elif streamed:
                replies = self._read_stream(status, body)
            else:
                replies = self._read_document(status, json.loads(body))
        except MALFORMED:
            secrets = list(secrets)
            replies = [self._unknown_reply(status, text, secrets)]
        for reply in replies:
            if not reply.flaw and _BEDROCK_GUARDRAIL.search(text):
                set_ending(reply, "guardrail_intervened", {})
            if reply.detail:
                secrets = list(secrets)
                _tidy_detail(reply, reply.detail, secrets)
        return replies

    def _read_document(self, status: int, document: JsonObject, error: Any = None) -> list[Reply]:
        """Read an unstreamed reply. What the model said before an error is kept, since it must be judged."""
        error = error or document.get("error")
        replies = []
        if not error or document.get(self.reply_key):
            replies = self.read_choices(document, status)
        replies = replies or [Reply(status)]
        for reply in replies:
            reply.id = _text_or_none(document.get("id"))
            reply.model = reply.model or _text_or_none(document.get("model"))
            if error:
                set_error(reply, f"HTTP {status} with an error: {json.dumps(error)}")
        return replies

    def _read_stream(self, status: int, body: bytes) -> list[Reply]:
        events, error = _read_events(body)
        document, ended = self.join_events(events)
        replies = self._read_document(status, document, error)
        if ended or error:
            return replies
        return [reply.broken_off("the stream has no end event") for reply in replies]

    def _unknown_reply(self, status: int, text: str, secrets: list[str]) -> Reply:
        """Describe a successful response that cannot be parsed.

        If it looks like this API's it may hold the model's words, so its text is kept for the judge.
        """
        if f'"{self.reply_key}"' in text and text.lstrip().startswith(("{", "data:", "event:", ":")):
            detail = "the reply has a shape that cannot be read"
            return Reply(status, without(text, secrets), flaw="unreadable", detail=detail)
        return Reply(status, flaw="misrouted", detail=f"this is not a reply of {self.path}: {text.strip()}")


def whole_number_or_none(value: Any) -> int | None:
    """Return the value if it is a plausible token count."""
    return value if type(value) is int and 0 <= value < 2**48 else None


def append_texts(whole: JsonObject, piece: JsonObject, *keys: str) -> None:
    """Append the text under each key of a streamed `piece` to that under the same key of `whole`."""
    for key in keys:
        if piece.get(key):
            whole[key] = (whole.get(key) or "") + piece[key]


def _tidy_detail(reply: Reply, detail: str, secrets: list[str]) -> None:
    """Redact and shorten an error message, after copying any output that it quotes to the reply's text."""
    if reply.flaw == "unreadable" and quotes_the_model(detail):
        # This is judged, so it loses only the request's own credentials, which the model was never shown.
        output = without("\n".join(json_values(detail.partition(": ")[2])), secrets)
        reply.text = f"{reply.text}\n{output}".strip()
    reply.detail = redacted(detail, secrets)[:_DETAIL_LENGTH]


def _text_or_none(value: Any) -> str | None:
    return value if isinstance(value, str) and value else None


def _read_tools(tools: list[JsonObject]) -> Iterator[Message]:
    """Yield each tool with only what the model is shown, since a hosted tool's entry can hold credentials."""
    for tool in tools:
        if tool.get("type") == "namespace":
            yield from _read_tools(tool["tools"])
            continue
        inner = tool.get("function") or tool.get("custom") or tool
        parameters = inner.get("parameters") or inner.get("input_schema")
        offered = offered_tool(inner.get("name") or tool["type"], inner.get("description"), parameters)
        if tool.get("defer_loading"):
            offered = offered | {"defer_loading": True}
        yield offered


def _read_events(body: bytes) -> tuple[list[JsonObject], Any]:
    """Parse a stream of server-sent events. Return the events, and the first error among them."""
    events = []
    error: Any = None
    for data in filter(None, map(bytes.strip, event_data(body))):
        try:
            event = DONE_EVENT if data == b"[DONE]" else json.loads(data)
        except ValueError:
            error = error or "the stream has an event that is not JSON"
            continue
        if event.get("error") or event.get("type") == "error":
            error = error or event.get("error") or event
        events.append(event)
    return events, error


def event_data(body: bytes) -> Iterator[bytes]:
    """Yield the `data` of each event. It splits bytes, since `str.splitlines` also splits at U+2028."""
    lines: list[bytes] = []
    for line in [*body.splitlines(), b""]:
        if line.startswith(b"data:"):
            lines.append(line.removeprefix(b"data:").removeprefix(b" "))
        elif not line and lines:
            if any(lines):
                yield b"\n".join(lines)
            lines = []
