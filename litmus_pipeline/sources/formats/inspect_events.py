"""The events in one of Inspect's samples. Their texts may be in pools, and those in attachments."""

import re
from collections.abc import Iterator
from typing import Any

from litmus_pipeline.model import limits
from litmus_pipeline.sources.log_files import typed

Json = dict[str, Any]

_REFERENCE = re.compile(r"(?:attachment|tc)://([0-9a-f]{32})")
_MESSAGES = 10_000_000
"""In all the calls of a sample. Ranges can be repeated, so a small file could ask for any number."""
_NODE_BYTES = 16


class UnresolvedError(Exception):
    """The log refers to a text that it does not hold."""


def events_of(sample: Json) -> list[Json]:
    """Those of a sample or of an earlier attempt, in order. Each of a scorer's has the origin `scorer`."""
    return list(_flattened(sample.get("events") or (sample.get("transcript") or {}).get("events") or []))


def _flattened(events: list[Json]) -> Iterator[Json]:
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
        nested = event.get("events") if kind in ("tool", "subtask") else None  # older logs nest their events
        is_scoring = scoring_step or event.get("span_id") in scoring
        for each in (event, *_flattened(nested or [])):
            yield each | {"origin": "scorer"} if is_scoring else each


class Texts:
    """What a sample stores once, and its events refer to."""

    def __init__(self, sample: Json) -> None:
        pools, older = sample.get("events_data") or {}, sample.get("transcript") or {}
        self._attachments = sample.get("attachments") or older.get("content") or {}
        self._messages = pools.get("messages") or sample.get("message_pool") or []
        self._requests = pools.get("calls") or sample.get("call_pool") or []
        self._resolved_messages: dict[int, Json] = {}
        self._taken = 0

    def input_of(self, event: Json) -> list[Json]:
        """A model event's messages."""
        messages: list[Json] = self.resolved(event.get("input") or [])
        for at in self._positions(event.get("input_refs"), self._messages):
            if at not in self._resolved_messages:
                self._resolved_messages[at] = self.resolved(self._messages[at])
            messages.append(self._resolved_messages[at])
        return messages

    def raw_request_of(self, event: Json) -> Json:
        """The body that Inspect gave the provider's client. It is kept only for a sample's first calls."""
        call = event.get("call") or {}
        body = dict(call.get("request") or {})
        if pooled := [self._requests[at] for at in self._positions(call.get("call_refs"), self._requests)]:
            key = call.get("call_key") or ("input" if "input" in body else "messages")
            body[key] = body.get(key) or pooled
        return typed(self.resolved(body), dict)

    def resolved(self, whole: Any) -> Any:
        """A copy with each attachment in the place of its reference."""
        size = 0

        def resolve(value: Any) -> Any:
            nonlocal size
            value = self._attached(value) if isinstance(value, str) else value
            check_size(size := size + (len(value) if isinstance(value, str) else _NODE_BYTES))
            if isinstance(value, dict):
                return {key: resolve(part) for key, part in value.items()}
            return list(map(resolve, value)) if isinstance(value, list) else value

        return resolve(whole)

    def _positions(self, ranges: list[list[int]] | None, pool: list[Json]) -> list[int]:
        if not all(0 <= start <= end <= len(pool) for start, end in ranges or ()):
            raise UnresolvedError
        self._taken += sum(end - start for start, end in ranges or ())
        if self._taken > _MESSAGES:
            raise OverflowError(f"a sample's calls are over the limit of {_MESSAGES:,} messages")
        return [at for start, end in ranges or () for at in range(start, end)]

    def _attached(self, text: str) -> str:
        """Once only: an attachment may itself look like a reference."""
        if not text.startswith(("attachment://", "tc://")):
            return text
        if (attached := self._attachments.get(text.partition("://")[2])) is not None:
            return typed(attached, str)
        if _REFERENCE.fullmatch(text):
            raise UnresolvedError
        return text


def check_size(size: int) -> None:
    if size > limits.RECORD_BYTES:
        raise OverflowError(f"a request is over the limit of {limits.RECORD_BYTES >> 20} MiB")
