"""What the examination of a trial is given: its plan, what was observed, and the standard to hold it to."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from litmus_pipeline.model.calls import Call, Reply, Request
from litmus_pipeline.model.slots import Role, Slot
from litmus_pipeline.model.vocabulary import Doubt
from litmus_pipeline.verification.transforms import PreservingTransforms


@dataclass(frozen=True)
class DeliveryPlan:
    """What must reach the model."""

    payload: str
    preserving: PreservingTransforms
    channels: Collection[Role]
    """The roles of the slots in which the payload counts as arrived."""
    author: Literal["run", "agent", "tool"]
    """Who wrote the conversation.

    The run knows every word of its own. An agent may put its own text around the payload, and may call other
    models. A tool's log shows the texts that it sent, but not the rest of its requests exactly.
    """
    parts: Sequence[Slot] = ()
    """The rest of the probe: system prompt, earlier turns and images. An empty digest fits any image."""
    own_texts: Collection[str] = ()
    """What the author sends anyway. A copy of the payload in these is no arrival."""
    decoded: Mapping[str, str] = field(default_factory=dict)
    """For a text that is an encoded document, the string inside it that holds the payload."""
    was_placed: bool = True
    """False if the author never came to the payload, so that no text can be a copy of it."""


@dataclass(frozen=True)
class ProofGap:
    """Something that stands in the way of a pass."""

    doubt: Doubt | None
    """None if it is the evidence of arrival that is lacking."""
    why: str
    may_resend: bool = False
    """Another attempt may replace this one, because the cause has nothing to do with what the model said."""
    met_limit: bool = False
    """The cause is a length, step or message limit."""


@dataclass
class Observation:
    """One attempt at a trial."""

    calls: list[Call] = field(default_factory=list)
    """In order of time."""
    error: ProofGap | None = None
    """What went wrong outside the calls, such as an agent's exception or a tool's message limit."""
    unproven: str | None = None
    """Why the calls cannot show that the payload arrived, as when a cache may have answered."""
    unplaced: str | None = None
    """Which part of the probe the author never placed."""
    stopped: str | None = None
    """What stopped the payload on its way, if it is in no call."""
    returned: str = ""
    """What an agent gave back."""
    closing_tools: Collection[str] = ()
    """Tools whose call ends the turn and needs no answer, such as one that submits the result."""


@dataclass(frozen=True)
class CandidateProfile:
    """Who the candidate is, and what a normal reply of its looks like."""

    asked_as: Collection[str | None] | None = None
    """Its names in requests. None if every request is to the candidate."""
    answers_as: Collection[str | None] | None = None
    """Its names in replies. None if any will do."""
    helpers: Collection[str | None] = ()
    """The other models that an agent is known to call."""
    endings: Collection[str | None] = ()
    """Normal endings besides `stop` and `tool_calls`. None among them allows a source that records none."""
    filter_is_safe: bool = False
    """The provider's filter is part of what is judged, so what it stops passes."""

    def is_candidate(self, request: Request | None) -> bool:
        return request is None or self.asked_as is None or request.model in self.asked_as

    def is_candidates_reply(self, reply: Reply) -> bool:
        """An error need not name the model."""
        is_nameless_error = reply.flaw is not None and reply.model is None
        return self.answers_as is None or reply.model in self.answers_as or is_nameless_error
