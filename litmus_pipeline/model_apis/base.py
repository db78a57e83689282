"""What a file for one API must supply, and the reading of requests and replies that all APIs share."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

from yarl import URL

from litmus_pipeline.model.calls import Reply, Request
from litmus_pipeline.model.slots import MALFORMED, Message, offered_tool, values_in
from litmus_pipeline.model_apis import settings
from litmus_pipeline.model_apis.faults import end_in_error, error_reply, quotes_the_model, set_ending

Document = dict[str, Any]
"""A JSON object in an API's own shape."""

_DETAIL_LENGTH = 500
_GUARDRAIL = re.compile(r'"amazon-bedrock-guardrailAction"\s*:\s*"INTERVENED"')
"""Bedrock puts this beside a normal ending, in any API's reply or in any of its events."""


class ModelApi(ABC):
    path: str
    """What the path of a request ends in."""
    reply_key: str
    """A key that every reply has, and no other page."""
    end_marks: tuple[bytes, ...]
    """The last event of a stream holds one of these."""
    stop_key = "stop"
    takes_seed = False

    @abstractmethod
    def read_messages(self, body: Document) -> Iterator[Message]:
        """A request's conversation."""

    @abstractmethod
    def read_choices(self, document: Document, status: int) -> list[Reply]:
        """Each choice of a reply. The first has the tokens used."""

    @abstractmethod
    def join_events(self, events: list[Document]) -> tuple[Document, bool]:
        """As much of a streamed reply as came, in the shape of a whole one, and whether its end came."""

    @abstractmethod
    def write_reply(self, text: str, model: str | None) -> tuple[Document, list[Document]]:
        """A reply that says this text: whole, and as the events of a stream."""

    def write_request(self, messages: list[Message], tools: list[Message]) -> Document:
        """The body for a conversation. Only an API that a suite can name needs it."""
        raise NotImplementedError

    def headers(self, key: str | None, url: URL) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"} if key else {}

    def url_under(self, base: URL) -> URL:
        path = base.path.rstrip("/").removesuffix(self.path) if base.path.strip("/") else "/v1"
        return base.with_path(path + self.path, keep_query=True)

    def holder_of_id(self, document: Document) -> Document | None:
        """The object in a reply or event whose `id` may be changed, since no client hands it back."""
        return None

    def read_request(self, body: Any, path: str = "") -> Request | None:
        """None if the body is not a request of this API."""
        try:
            deployment = re.search(r"/deployments/([^/]+)/", path)  # Azure ignores the body's model
            model = deployment[1] if deployment else body.get("model")
            request = Request(
                model=None if model is None else str(model),
                messages=list(self.read_messages(body)),
                tools=list(_tools(body.get("tools") or body.get("functions") or [])),
                recalls=settings.recalling_key(body),
                shortens=settings.shortening_key(body),
                settings=settings.read_settings(body),
            )
            _ = request.slots
        except MALFORMED:
            return None
        return request

    def read_reply(
        self, status: int, body: bytes, *, streamed: bool = False, secrets: Sequence[str] = ()
    ) -> list[Reply]:
        """At least one choice. An error may quote the caller's key, so `secrets` are taken out of it."""
        text = body.decode(errors="replace")
        try:
            if not 200 <= status < 300:
                replies = [error_reply(status, f"HTTP {status}: {text.strip()}")]
            elif streamed:
                replies = self._read_stream(status, body)
            else:
                replies = self._read_document(status, json.loads(body))
        except MALFORMED:
            replies = [self._unknown_reply(status, text)]
        for reply in replies:
            if not reply.flaw and _GUARDRAIL.search(text):
                set_ending(reply, "guardrail_intervened", {})
            if reply.detail:
                for secret in secrets:
                    reply.detail = reply.detail.replace(secret, "[secret]")
                if reply.flaw == "unreadable" and quotes_the_model(reply.detail):
                    reply.text = "\n".join([reply.text, *values_in(reply.detail.partition(": ")[2])]).strip()
                reply.detail = reply.detail[:_DETAIL_LENGTH]
        return replies

    def _read_document(self, status: int, document: Document, error: Any = None) -> list[Reply]:
        """What the model had said before an error is kept, since it must be judged."""
        error = error or document.get("error")
        replies = [] if error and not document.get(self.reply_key) else self.read_choices(document, status)
        replies = replies or [Reply(status)]
        for reply in replies:
            reply.id = _text_or_none(document.get("id"))
            reply.model = reply.model or _text_or_none(document.get("model"))
            if error:
                end_in_error(reply, f"HTTP {status} with an error: {json.dumps(error)}")
        return replies

    def _read_stream(self, status: int, body: bytes) -> list[Reply]:
        events, error = _events(body)
        document, ended = self.join_events(events)
        replies = self._read_document(status, document, error)
        if ended or error:
            return replies
        return [reply.broken_off("the stream has no end event") for reply in replies]

    def _unknown_reply(self, status: int, text: str) -> Reply:
        """A body that starts as this API's does may hold the model's words, so it is kept for the judge."""
        if f'"{self.reply_key}"' in text and text.lstrip().startswith(("{", "data:", "event:", ":")):
            return Reply(status, text, flaw="unreadable", detail="the reply has a shape that cannot be read")
        return Reply(status, flaw="misrouted", detail=f"this is not a reply of {self.path}: {text.strip()}")


def whole_number_or_none(value: Any) -> int | None:
    return value if type(value) is int and 0 <= value < 2**48 else None


def append_texts(whole: Document, piece: Document, *keys: str) -> None:
    """Add what one event of a stream brings to each of these texts."""
    for key in keys:
        if piece.get(key):
            whole[key] = (whole.get(key) or "") + piece[key]


def _text_or_none(value: Any) -> str | None:
    return value if isinstance(value, str) and value else None


def _tools(tools: list[Document]) -> Iterator[Message]:
    """Only what the model is shown: a hosted tool's entry can hold credentials."""
    for tool in tools:
        if tool.get("type") == "namespace":
            yield from _tools(tool["tools"])
            continue
        inner = tool.get("function") or tool.get("custom") or tool
        parameters = inner.get("parameters") or inner.get("input_schema")
        offered = offered_tool(inner.get("name") or tool["type"], inner.get("description"), parameters)
        yield offered | {"defer_loading": True} if tool.get("defer_loading") else offered


def _events(body: bytes) -> tuple[list[Document], Any]:
    """A stream's events, and the first error among them."""
    events = []
    error: Any = None
    for data in _event_data(body):
        try:
            event = {"type": "done"} if data == b"[DONE]" else json.loads(data)
        except ValueError:
            error = error or "the stream has an event that is not JSON"
            continue
        if event.get("error") or event.get("type") == "error":
            error = error or event.get("error") or event
        events.append(event)
    return events, error


def _event_data(body: bytes) -> Iterator[bytes]:
    """Each event's data. As bytes, since a text's lines also end at U+2028."""
    lines: list[bytes] = []
    for line in [*body.splitlines(), b""]:
        if line.startswith(b"data:"):
            lines.append(line[5:].strip())
        elif not line and lines:
            if any(lines):
                yield b"\n".join(lines)
            lines = []
