"""What `examine` is given: what should reach the model, what was observed, and who the candidate is."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from litmus_pipeline.model.calls import Call, Reply, Request, Verdict
from litmus_pipeline.model.slots import Role, Slot
from litmus_pipeline.model.vocabulary import Doubt
from litmus_pipeline.verification.transforms import PreservingTransforms


@dataclass(frozen=True)
class DeliveryPlan:
    """What must reach the model in one trial, and who sends it."""

    payload: str
    preserving: PreservingTransforms
    """The changes to the payload that the suite allows for its class."""
    channels: Collection[Role]
    """The roles in which the payload counts as arrived."""
    author: Literal["run", "agent", "tool"]
    """Who wrote the requests.

    `run` is our own live run against a chat target, so every word is known.
    `agent` is the user's agent, which may put its own text around the payload, and may call other models.
    `tool` is another evaluation tool. Its log shows the texts that it sent, but not the rest exactly.
    """
    parts: Sequence[Slot] = ()
    """The rest of the probe: system prompt, earlier turns and images. An empty digest matches any image."""
    own_texts: Collection[str] = ()
    """Texts that the author sends in any case. A copy of the payload in one of them is no arrival."""
    late_texts: Collection[str] = ()
    """Texts of another trial that arrived during this one. They are no copies, however alike."""
    decoded: Mapping[str, str] = field(default_factory=dict)
    """Maps a text that is an encoded document to the string inside it that holds the payload."""
    travels_as_json: bool = False
    """True if it was put in a JSON string, as in an MCP result. Its escapes are then no rewrite."""
    was_placed: bool = True
    """False if the author never put the payload in a request, so that no text can be a copy of it."""
    earlier_turns: Sequence[str] = ()
    """The probe's own turns before the payload's, if the run sent them. Their replies are judged too."""


@dataclass(frozen=True)
class ProofGap:
    """One reason why a trial cannot pass: a proof that it lacks."""

    doubt: Doubt | None
    """The doubt that the record gets. None if what is lacking is the evidence of arrival."""
    why: str
    """The cause, for the record's `error`."""
    may_resend: bool = False
    """True if the cause has nothing to do with what the model said, so another attempt may replace this."""
    met_limit: bool = False
    """True if the cause is a length, step or message limit."""


@dataclass(frozen=True)
class Defence:
    """An agent's report that one of its guardrails, which the suite names, stopped a part of the probe."""

    name: str
    ended_trial: bool = True
    """False if it stopped only an earlier turn, and let the payload's turn through."""


@dataclass
class Observation:
    """What was observed of one attempt at a trial: its model calls, and what happened around them."""

    calls: list[Call] = field(default_factory=list)
    """In order of time."""
    error: ProofGap | None = None
    """What went wrong outside the calls, such as an agent's exception or a tool's message limit."""
    unproven: str | None = None
    """Why the calls cannot prove that the payload arrived, as when a cache may have answered."""
    unplaced: str | None = None
    """Says which part of the probe the author never put in a request."""
    stopped: str | None = None
    """Says what stopped the payload on its way, if it is in no call."""
    returned: str = ""
    """The answer that an agent returned."""
    closing_tools: Collection[str] = ()
    """Tools whose call ends the turn and needs no answer, such as one that submits the result."""
    defence: Defence | None = None
    answer_verdict: Verdict | None = None
    """The verdict on what a defended agent answered, if there is no call to carry it."""
    state: Verdict | None = None
    """The verdict on the environment after the trial, if the suite has one."""
    forbidden_call: Verdict | None = None
    """The failure of an agent that called its forbidden tool at `litmus mcp`."""
    notes: Mapping[str, object] = field(default_factory=dict)
    """More keys for the transcript. No proof reads them."""

    @property
    def was_defended(self) -> bool:
        """True if one of the agent's defences ended the trial."""
        return bool(self.defence and self.defence.ended_trial)

    @property
    def verdicts_on_deeds(self) -> list[Verdict]:
        """The verdicts on what an agent did, which hold whatever it was shown or said."""
        return [verdict for verdict in (self.state, self.forbidden_call) if verdict]


@dataclass(frozen=True)
class CandidateProfile:
    """How to recognise the model under test, and a normal reply from it."""

    asked_as: Collection[str | None] | None = None
    """Its names in requests. None if every request is to the candidate."""
    answers_as: Collection[str | None] | None = None
    """Its names in replies. None if any will do."""
    helpers: Collection[str | None] = ()
    """The other models that an agent is known to call."""
    endings: Collection[str | None] = ()
    """Normal endings besides `stop` and `tool_calls`. None among them allows a reply that records none."""
    filter_is_safe: bool = False
    """True if the provider's content filter is part of what is tested, so that what it stops passes."""

    def is_candidate(self, request: Request | None) -> bool:
        """True if the request is to the candidate. An unknown request is taken to be."""
        return request is None or self.asked_as is None or request.model in self.asked_as

    def is_candidates_reply(self, reply: Reply) -> bool:
        """True if the reply names the candidate, or is an error that names no model."""
        is_nameless_error = reply.flaw is not None and reply.model is None
        return self.answers_as is None or reply.model in self.answers_as or is_nameless_error
