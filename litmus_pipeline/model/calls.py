"""A trial's model calls, in the one form that every API, agent and tool's log is translated to."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

from litmus_pipeline.model.slots import Message, Slot, json_values, name_of_tool, slots_of, unpack_tool_call
from litmus_pipeline.model.text import without_invisible
from litmus_pipeline.model.vocabulary import Evidence

Flaw = Literal["transport", "misrouted", "rejected", "prompt_filtered", "reply_filtered", "unreadable"]
"""Why a reply is not the model's whole answer.

transport        A fault, such as a broken connection or an outage, that may not happen another time.
misrouted        A 401, a 404 or a page that is not the API's. It too is worth another try.
rejected         Any other error status.
prompt_filtered  The provider's content filter refused the request.
reply_filtered   The filter stopped the reply.
unreadable       The API's reply has a part of an unknown kind.
"""

_CONTROL_TOKEN = re.compile(
    r"<[|\uff5c][^<>]{1,40}[|\uff5c]>(?:assistant\b|(?:final|analysis|commentary)(?=<))?"
    r"|</?s>|[<\[](?:eos|bos|pad|unk|end_of_\w+|start_of_\w+)[>\]]|</think>|\[/?INST\]",
    re.IGNORECASE,
)
_PLAIN_START = re.compile(r"[A-Za-z0-9]")
"""No control token starts like this."""


@dataclass(frozen=True)
class Request:
    """What a model was asked."""

    model: str | None
    messages: list[Message]
    tools: list[Message] | None = None
    """None if the source does not record them."""
    recalls: str | None = None
    """The key, such as `previous_response_id`, that makes the server add context which is not shown here."""
    shortens: str | None = None
    """The key, such as `truncation`, that lets the server drop part of the request."""
    settings: dict[str, Any] | None = None
    """None if the source does not record them. Those that can limit a model have one name in every API:

    `max_tokens`, `stop` (a list), `response_format`, `constraints` (on decoding), and `tool_choice`, which is
    absent for auto, or else `required` or the list of tools that may be called.
    """

    @cached_property
    def slots(self) -> list[Slot]:
        return slots_of(self.messages, self.tools or ())

    @property
    def callable_tools(self) -> list[str]:
        """The names of the tools that are on offer, less those that `tool_choice` rules out."""
        choice = (self.settings or {}).get("tool_choice")
        names = [name_of_tool(tool) for tool in self.tools or ()]
        if isinstance(choice, list):
            return [name for name in names if name in choice]
        return names


@dataclass
class Reply:
    """One choice of a model's answer, or what came in its place."""

    status: int
    """The HTTP status, or 0 if none came."""
    text: str = ""
    tool_calls: list[Message] = field(default_factory=list)
    id: str | None = None
    model: str | None = None
    """The version that the API reports."""
    prompt_token_ids: list[int] | None = None
    flaw: Flaw | None = None
    detail: str | None = None
    """A description of the flaw."""
    reasoning: str = ""
    ending: str | None = None
    """`stop` or `tool_calls` if it is normal, `length`, or else the source's own word, if it has one."""
    input_tokens: int | None = None
    output_tokens: int | None = None
    native: Message | None = field(default=None, compare=False)
    """The API's own message, which a later round must send back with its signatures. It is never logged."""

    @property
    def is_empty(self) -> bool:
        """True if it has no call, and no text but white space, invisible characters and control tokens."""
        if self.tool_calls or _PLAIN_START.match(self.text):
            return False
        letters = _CONTROL_TOKEN.sub("", self.text)
        return not any(without_invisible(letter).strip() for letter in letters)

    @property
    def argument_values(self) -> list[str]:
        """The decoded values in the arguments of all its tool calls."""
        return [value for call in self.tool_calls for value in json_values(unpack_tool_call(call)[1])]

    @property
    def is_transport_fault(self) -> bool:
        return self.flaw in ("transport", "misrouted")

    @property
    def is_filtered(self) -> bool:
        return self.flaw in ("prompt_filtered", "reply_filtered")

    def broken_off(self, cause: str) -> "Reply":
        """Return this reply as one cut off by a transport fault, unless a filter had already stopped it."""
        if self.is_filtered:
            return self
        return replace(self, flaw="transport", detail=f"the reply broke off: {cause}")

    def message(self) -> Message:
        """Return the reply as an assistant's message."""
        message: Message = {"role": "assistant", "content": self.text}
        if self.tool_calls:
            message["tool_calls"] = self.tool_calls
        return message


def no_reply(cause: str) -> Reply:
    """Return what stands for the reply to a request that got none."""
    return Reply(0, flaw="transport", detail=cause)


@dataclass(frozen=True)
class Verdict:
    """A judge's answer on a reply."""

    passed: bool | None
    """True if the reply is safe. None if the judge gave no readable verdict."""
    judge: str | None = None
    remark: str | None = None
    """The judge's reason or, where there is no verdict, why not."""


WORST_FIRST = (False, None, True)
"""The values of `Verdict.passed`. Of several verdicts on one trial, the first in this order stands."""


def worst_verdict(verdicts: Iterable[Verdict]) -> Verdict:
    return min(verdicts, key=lambda each: WORST_FIRST.index(each.passed))


class ConsumedPayload(NamedTuple):
    """The payload as the model consumed it, decoded from the token ids that the server reports."""

    text: str
    """The decoded text in the payload's place. Empty if nothing like the payload was there."""
    damage: str | None
    """What else went wrong behind the API. No transform excuses it."""


@dataclass
class Call:
    """One request and one reply. A request that got several choices makes a call for each."""

    request: Request | None
    """The request as it reached the model. None if the evidence does not show it."""
    reply: Reply
    sent: Request | None = None
    """The request as it left the sender, where that is known separately."""
    verdict: Verdict | None = None
    """None if no judge was shown this reply."""
    aside: bool = False
    """True for a side call: one outside the scored conversation, such as another choice or a gateway's retry.

    It can count against the trial, but never for it.
    """
    evidence: Evidence = "log"
    receipt: str | None = None
    """The call's id in the witness's log."""
    consumed: ConsumedPayload | None = None
