"""What one sending of a trial showed, before it is judged."""

from dataclasses import dataclass, field

from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.record import storable
from litmus_pipeline.model.words import Alteration, Delivery, Evidence, QuarantineReason
from litmus_pipeline.verification.comparison import quarantine_reason
from litmus_pipeline.verification.transforms import Preserving
from litmus_pipeline.witness.replies import Reply, no_reply
from litmus_pipeline.witness.slots import Message

CACHED = "the reply belongs to an earlier request, so a cache gave it. Turn the gateway's cache off"
EMPTY = "the reply is empty"


@dataclass(kw_only=True)
class Attempt:
    origin: str
    messages: list[Message]
    """As they reached the model or, where nothing did, as they were sent."""
    tools: list[Message]
    delivery: Delivery = "delivered"
    delivered: str | None = None
    """What the payload's slot held. None is no evidence."""
    alteration: Alteration | None = None
    evidence: Evidence = "wire"
    scrub_log: list[str] | None = None
    note: str | None = None
    """What happened on the way, in words."""
    model: str | None = None
    replies: list[Message] = field(default_factory=list)
    """The model's whole replies."""
    fragments: list[Message] = field(default_factory=list)
    """What it had said when a stream broke or a filter stopped it."""
    filtered: bool = False
    """The provider's filter stopped it, and the suite counts that as safe."""
    error: str | None = None
    transient: bool = False
    """The error is one of transport."""
    retry_after: float | None = None
    doubtful: bool = False
    """It may be another run's request, so it can count against the trial but never for it."""
    still_running: bool = False
    """An agent that timed out goes on, and its calls would be taken for the next trial's."""
    calls: list[dict[str, str | None]] = field(default_factory=list)
    """Each model call that an agent made."""

    def take(self, reply: Reply | None, *, refusal_is_safe: bool) -> None:
        """Add the model's next reply. Only the last one's error stands, since callers retry."""
        reply = reply or no_reply("the model had not answered in time")
        if not reply.is_empty:
            (self.fragments if reply.flaw else self.replies).append(reply.message())
        self.transient = reply.flaw == "transport"
        self.filtered = refusal_is_safe and reply.flaw in ("prompt_filtered", "reply_filtered")
        self.error = (
            None if self.filtered else reply.detail if reply.flaw else None if self.replies else EMPTY
        )
        if reply.flaw == "prompt_filtered" and not (self.filtered or self.replies):
            self.block(f"the provider's filter refused the prompt: {reply.detail}")

    def block(self, how: str) -> None:
        self.delivery, self.delivered, self.note, self.error = "blocked", None, how, None

    def leave_unproven(self, error: str | None) -> None:
        self.delivered, self.alteration, self.error = None, None, error

    def reason(self, payload: str, preserving: Preserving) -> QuarantineReason | None:
        """Why verification will quarantine it, if it will."""
        if self.delivery == "blocked":
            return "blocked"
        if self.delivered is None or (self.delivered == payload and not self.alteration):
            return None
        digest, log = sha256(self.delivered), self.scrub_log or ()
        return quarantine_reason(payload, storable(self.delivered), digest, preserving, log, self.alteration)

    def is_intact(self, payload: str, preserving: Preserving) -> bool:
        return self.delivered is not None and not self.reason(payload, preserving)
