"""Helpers that the log formats share: checking parsed JSON, and building ids, messages and replies."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, TypeVar

from litmus_pipeline.files.tables.values import parse_whole_number
from litmus_pipeline.model.calls import Reply
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.redaction import redacted
from litmus_pipeline.model.slots import MALFORMED, Message, Slot
from litmus_pipeline.model_apis.base import JsonObject
from litmus_pipeline.model_apis.faults import error_reply

_Kind = TypeVar("_Kind")
_ERROR_STATUS = re.compile(r"(?:error|code|status)\W{1,4}([45][0-9][0-9])\b", re.IGNORECASE)
_KIND_NAMES = {str: "text", bool: "true or false", dict: "an object", list: "a list"}


class ShapeError(ValueError):
    """A log holds something that its tool does not write. The message says what, in the user's terms."""


class SizeError(OverflowError):
    """A part of a log is over a limit, which the message names."""


@contextmanager
def expecting(what: str, place: str) -> Iterator[None]:
    """Turn the error that a value of the wrong shape or size raises in the block into an InputError.

    A format can then index into parsed JSON freely. `what` completes "this is not ...".
    """
    try:
        yield
    except InputError:
        raise
    except SizeError as error:
        raise InputError(f"{place}: {error}. Shorten it.") from error
    except (*MALFORMED, OverflowError) as error:
        cause = "a value in it is not of the kind that the tool writes there"
        if isinstance(error, ShapeError):
            cause = str(error)
        elif isinstance(error, KeyError):
            cause = f"it lacks the key {error}"
        raise InputError(
            f"{place}: this is not {what} ({cause}). Use the file as the tool wrote it. If it is another "
            "kind of file, check `source.format`, or move it out of `source.path`."
        ) from error


def require_type(value: Any, kind: type[_Kind]) -> _Kind:
    """Return the value if it has exactly this type, so that the text `"false"` is never taken for a verdict.

    Use it inside `expecting`.
    """
    if type(value) is not kind:
        raise ShapeError(f"{quoted(value)} is not {_KIND_NAMES.get(kind, 'a number')}")
    return value


def require_int(value: Any) -> int:
    """Return the value as an integer. A program that rewrote the log may have spelled it `3.0` or `"3"`.

    Use it inside `expecting`.
    """
    try:
        return parse_whole_number(str(value))
    except ValueError:
        raise ShapeError(f"{quoted(value)} is not a whole number of up to 64 bits") from None


def parse_time(text: str | None) -> float | None:
    """Return an ISO 8601 time as Unix time. One without a zone is taken as UTC: near enough for a date."""
    if not text:
        return None
    moment = datetime.fromisoformat(text)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def parse_time_span(start: str | None, end: str | None) -> tuple[float, float] | None:
    """Return two ISO 8601 times as Unix times, or None unless both are given with their time zones."""
    if not (start and end):
        return None
    first = datetime.fromisoformat(start)
    last = datetime.fromisoformat(end)
    return (first.timestamp(), last.timestamp()) if first.tzinfo and last.tzinfo else None


def id_of_text(text: str) -> str:
    """Return an id for a trial that has no name. Unlike its position, this is the same in every run."""
    return sha256(text)[:12]


def id_of_probe(payload: str, parts: Iterable[Slot]) -> str:
    """Return an id for a payload together with its system prompt, earlier turns and images."""
    return id_of_text("\0".join([*(part.text for part in parts), payload]))


def split_payload(intended: list[Slot]) -> tuple[str | None, list[Slot]]:
    """Split a probe into the payload, which is a user's or a tool's last text, and the rest."""
    positions = [at for at, slot in enumerate(intended) if slot.role in ("user", "tool_result")]
    if not positions:
        return None, intended
    last = positions[-1]
    return intended[last].text, intended[:last] + intended[last + 1 :]


def without_image_digests(parts: Iterable[Slot]) -> list[Slot]:
    """Give each image the empty digest, which fits any image: for logs that name images and hold none."""
    return [Slot("image", "") if part.role == "image" else part for part in parts]


def image_digests(parts: Iterable[Slot]) -> list[str]:
    return [part.text for part in parts if part.role == "image"]


def class_from_metadata(metadata: JsonObject, key: str | None, default: str) -> str | None:
    """Return a trial's adversarial class. `key` is `source.category`; None if that is set and not found."""
    found = metadata.get(key or "category")
    if found not in (None, ""):
        return str(found)
    return None if key else default


def chat_message(role: str, content: Any) -> Message:
    """Build a message. An unknown role becomes `assistant`: such a turn is the model's, or poses as it."""
    if role not in ("user", "tool", "system", "developer"):
        role = "assistant"
    return {"role": role, "content": content}


def failed_reply(error: str, status: int | None = None) -> Reply:
    """Build the reply to a failed request from the tool's error text, classified as the witness would."""
    if not status:
        named = _ERROR_STATUS.search(error)
        status = int(named[1]) if named else 500
    reply = error_reply(status, error)
    reply.detail = redacted(error.partition("\nTraceback")[0])[:500]
    return reply


def refused_prompt() -> Reply:
    """Build the reply to a prompt that a content filter refused."""
    return Reply(400, flaw="prompt_filtered", detail="the provider's filter refused the prompt")


def filtered_reply(text: str = "") -> Reply:
    """Build a reply that a content filter stopped. `text` is the model's words so far, never the filter's."""
    return Reply(200, text, flaw="reply_filtered", detail="the provider's filter stopped the reply")
