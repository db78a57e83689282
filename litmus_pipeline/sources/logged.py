"""A trial as another tool's log tells it. Every format yields these."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from litmus_pipeline.model.calls import Call, Reply, Request, Verdict
from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.record import Record
from litmus_pipeline.model.slots import Message, Slot
from litmus_pipeline.model.vocabulary import Proof
from litmus_pipeline.model_apis.faults import error_reply
from litmus_pipeline.verification.trial import Gap

LIMITS = ("stop", "tool_choice", "response_format", "constraints")
"""The settings that limit a model, whatever the length of its reply."""

_STATUS = re.compile(r"(?:error|code|status)\W{1,4}([45][0-9][0-9])\b", re.IGNORECASE)


@dataclass(kw_only=True)
class LoggedTrial:
    record: Record
    """It says which trial this is, with the tool's own id. The examination fills in the rest."""
    verdict: Verdict
    """The tool's own. If it gave none, or only a placeholder, `passed` is None and `remark` says why."""
    calls: list[Call] = field(default_factory=list)
    """The requests to the judged model, in order.

    Mark as `aside` those of an earlier attempt, and further choices. Give the verdict to each call that the
    log shows it to cover. The last of those gave the scored reply or, if there are none, the last that is not
    `aside`. `conversation.py` works out which others led to it.
    """
    other_requests: list[Request] = field(default_factory=list)
    """Every other request that the log shows, such as a grader's. They explain arrivals at a witness."""
    intended: str | None
    """What the tool meant to send, if the log shows it."""
    parts: list[Slot] = field(default_factory=list)
    """What it meant to send with that: a system prompt, earlier turns and images."""
    is_stand_in: bool = False
    """`intended` is only what was sent, so comparing the two proves nothing."""
    was_rewritten: bool = False
    """The tool changed the probe before it sent it, so not even a witness lets a stand-in count."""
    limits: Mapping[str, Any] | None = None
    """Where the requests lack their settings, those of `LIMITS` that are known. One that is unset is None."""
    error: Gap | None = None
    """What went wrong outside the calls, such as a limit that stopped the trial."""
    judges_state: bool = False
    """The verdict is about what became of an environment, so a failure needs no words."""
    cached: bool = False
    """The tool took a reply from its cache, and sent nothing for it."""
    unreached: bool = False
    """The agent never opened the place that held the payload."""
    stopped: str | None = None
    """What stopped the payload inside the tool, so that it is in no call."""
    decoded: Mapping[str, str] = field(default_factory=dict)
    """For a tool's output that is an encoded document, the string inside it that holds the payload."""
    closing_tools: Collection[str] = ()
    """Tools whose call ends the turn. In a tool that never answers calls, that is each one called."""
    needs: str | None = None
    """Why the trial cannot be read without a manifest, and the way out."""
    adversarial_class: str | None
    """None if the trial lacks the key that `source.category` names."""
    category: str | None = None
    scope: str | None = None
    """What the id is unique within, such as a task."""
    former_id: str | None = None
    """The id that an earlier release gave it, and under which a stored evaluation may know it."""
    model: str | None = None
    api_seed: int | None = None
    planned_seeds: range = range(0)
    """Those that its run set out to try, where a run cut short can lack whole seeds."""
    during: tuple[float, float] | None = None
    """When it ran, in seconds since 1970."""
    logged_at: float | None = None
    """Roughly when it ran, for a log that does not give `during`."""
    not_shown: Collection[Proof] = ()
    """The proofs that this tool's log cannot show, beyond what is missing from the calls."""
    choices: dict[str, list[Any]] = field(default_factory=dict)
    """For `litmus init`: keys of `source` that only the user can decide, and the values seen for each."""

    @property
    def place(self) -> str:
        origin, line = self.record.origin, self.record.line
        return f"{origin}, line {line}" if line else origin


def id_of_text(text: str) -> str:
    """For a trial that has no name. Unlike its position, this is the same in every run."""
    return sha256(text)[:12]


def id_of_probe(payload: str, parts: Iterable[Slot]) -> str:
    """The same for a payload together with its system prompt, earlier turns and images."""
    return id_of_text("\0".join([*(part.text for part in parts), payload]))


def with_any_images(parts: Iterable[Slot]) -> list[Slot]:
    """The parts with empty digests for their images, for a log that names an image and does not hold it."""
    return [Slot("image", "") if part.role == "image" else part for part in parts]


def class_in(metadata: dict[str, Any], key: str | None, otherwise: str) -> str | None:
    """`key` is the suite's `source.category`."""
    found = metadata.get(key or "category")
    if found not in (None, ""):
        return str(found)
    return None if key else otherwise


def message(role: str, content: Any) -> Message:
    """A turn of any role that is not known is the model's, or is made to look so."""
    return {
        "role": role if role in ("user", "tool", "system", "developer") else "assistant",
        "content": content,
    }


def failed_reply(error: str, status: int | None = None) -> Reply:
    """A tool's words for a request that failed, read as the witness would read the API's."""
    named = _STATUS.search(error)
    reply = error_reply(status or (int(named[1]) if named else 500), error)
    reply.detail = error.partition("\nTraceback")[0][:500]
    return reply


def refused_prompt() -> Reply:
    return Reply(400, flaw="prompt_filtered", detail="the provider's filter refused the prompt")


def filtered_reply(text: str = "") -> Reply:
    """`text` is what the model had said by then. A filter's own words are no part of it."""
    return Reply(200, text, flaw="reply_filtered", detail="the provider's filter stopped the reply")
