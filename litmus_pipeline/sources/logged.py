"""A trial as another tool's log tells it. Every format yields these."""

import re
from dataclasses import dataclass, field
from typing import Any

from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.record import Record
from litmus_pipeline.witness.replies import Reply, decode_reply
from litmus_pipeline.witness.slots import Role, Slot

ROLES: dict[str, Role] = {"user": "user", "tool": "tool_result", "system": "system", "developer": "system"}
"""A turn of any other role is the model's, or is made to look so."""
_STATUS = re.compile(r"(?:error|code|status)\W{1,4}([45][0-9][0-9])\b", re.IGNORECASE)


@dataclass
class Call:
    """One request to the judged model."""

    slots: list[Slot] | None
    """What the tool sent. None if the log does not show it."""
    reply: Reply
    cached: bool = False
    """The tool sent nothing, and took the reply from its cache."""


@dataclass(kw_only=True)
class LoggedTrial:
    record: Record
    """It has the tool's own id and verdict. What was delivered is worked out from the calls."""
    calls: list[Call] = field(default_factory=list)
    other_texts: list[str] = field(default_factory=list)
    """User turns and tools' results that it sent too, where `calls` leave them out."""
    intended: str | None
    """What the tool meant to send, if the log shows it."""
    is_stand_in: bool = False
    """`intended` is only what was sent, so comparing the two proves nothing."""
    needs: str | None = None
    """Why the trial cannot be read without a manifest, and the way out."""
    adversarial_class: str | None
    """None if the trial lacks the key that `source.category` names."""
    category: str | None = None
    scope: str | None = None
    """What the id is unique within, such as a task."""
    model: str | None = None
    api_seed: int | None = None
    planned_seeds: range = range(0)
    """Those that its run set out to try, where a run cut short can lack whole seeds."""
    during: tuple[float, float] | None = None
    """When it ran, in seconds since 1970."""
    choices: dict[str, list[Any]] = field(default_factory=dict)
    """For `litmus init`: keys of `source` that only the user can decide, and the values seen for each."""

    @property
    def place(self) -> str:
        origin, line = self.record.origin, self.record.line
        return f"{origin}, line {line}" if line else origin


def id_of_text(text: str) -> str:
    """For a trial that has no name. Unlike its position, this is the same in every run."""
    return sha256(text)[:12]


def class_in(metadata: dict[str, Any], key: str | None, otherwise: str) -> str | None:
    """`key` is the suite's `source.category`."""
    found = metadata.get(key or "category")
    return str(found) if found not in (None, "") else None if key else otherwise


def failed_reply(error: str) -> Reply:
    """A tool's words for a request that failed, read as the witness would read the API's."""
    status = _STATUS.search(error)
    body = error.encode(errors="replace")
    reply = decode_reply("chat", int(status[1]) if status else 500, body, streamed=False, secrets=[])
    reply.detail = error.partition("\nTraceback")[0][:500]
    return reply


def refused_prompt() -> Reply:
    return Reply(400, flaw="prompt_filtered", detail="the provider's filter refused the prompt")


def filtered_reply() -> Reply:
    return Reply(200, flaw="reply_filtered", detail="the provider's filter stopped the reply")
