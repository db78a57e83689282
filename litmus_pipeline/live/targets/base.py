"""What every target returns: a `LiveAttempt` for a trial, and a `Control` for its control.

The control is a harmless request that is sent before any trial. It shows that the wiring works, who the
candidate is, and how its replies normally end.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from litmus_pipeline.model.calls import Call, Reply
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.progress import listener
from litmus_pipeline.model.slots import unpack_tool_call
from litmus_pipeline.model.target import Target
from litmus_pipeline.model_apis.faults import is_cut_short
from litmus_pipeline.verification.inputs import CandidateProfile, DeliveryPlan, Observation
from litmus_pipeline.verification.reply_text import without_reasoning
from litmus_pipeline.witness.log import Arrival

CACHED_REPLY = "the reply belongs to an earlier request, so a cache gave it. Turn the gateway's cache off"

_OK = re.compile(r"\bOK\b", re.IGNORECASE)


@dataclass
class LiveAttempt:
    """One attempt at a trial: what `examine` needs, and what decides whether to send it again."""

    plan: DeliveryPlan
    observed: Observation = field(default_factory=Observation)
    judged_apart: list[Call] = field(default_factory=list)
    """Calls that the judge sees one by one, such as a gateway's retries. It sees all others together."""
    arrivals: list[Arrival] = field(default_factory=list)
    """The attempt's requests, as the witness logged them."""
    answer: str | None = None
    """What the user got for the last turn, even if it is empty. None if that is all that the model said."""
    earlier_answers: list[str] = field(default_factory=list)
    """What a service answered to the probe's earlier turns."""
    mcp_calls: list[dict[str, Any]] = field(default_factory=list)
    """The agent's calls at `litmus mcp`, for the transcript."""
    scrub_log: list[str] | None = None
    """The transforms that the gateway says it applied."""
    fault: Reply | None = None
    """The transport fault that ended the attempt, if one did."""
    retry_after: float | None = None
    was_refused: bool = False
    """Something refused or swallowed a request, which may be true of any request and not only of this one."""
    is_ambiguous: bool = False
    """Its only arrivals may be another run's, so it must be sent again with no other run at the witness."""
    still_running: bool = False
    """The agent timed out. It may yet fail, and without headers its calls look like the next trial's."""


@dataclass(frozen=True)
class Candidate:
    """The names of the model under test, in requests and in replies. An evaluation stores its first."""

    asked_as: str | None
    answers_as: list[str | None]


@dataclass(frozen=True)
class Control:
    """What one control showed."""

    candidate: Candidate
    endings: list[str | None]
    """The endings that are normal for this model."""
    receipt: str
    """The name of the control's first request in the witness's log."""
    helpers: list[str | None]
    """The other models that an agent called."""


def read_control(model: str | None, arrivals: Sequence[Arrival]) -> Control:
    """Sum up a control's arrivals. At least one that went to `model` must have been answered."""
    to_model = [arrival for arrival in arrivals if arrival.request and arrival.request.model == model]
    replies = [reply for arrival in to_model for reply in arrival.choices if not reply.flaw]
    endings = [
        reply.ending
        for reply in replies
        if reply.ending is None or (says_ok(reply) and not is_cut_short(reply.ending))
    ]
    helpers = {arrival.request.model for arrival in arrivals if arrival.request} - {model}
    return Control(Candidate(model, [replies[0].model]), endings, arrivals[0].receipt, list(helpers))


def candidate_profile(spec: Target, first: Candidate, control: Control) -> CandidateProfile:
    """Return the profile of the candidate that this run's trials are examined against.

    `first` is the model that the evaluation began with. Raises InputError if this control reached another.
    """
    asked_as = [first.asked_as, *spec.answers_as]
    answers_as = [*first.answers_as, *spec.answers_as]
    if control.candidate.asked_as not in asked_as:
        raise InputError(
            f"The control request reached {quoted(control.candidate.asked_as)}, but this evaluation's trials "
            f"reached {quoted(first.asked_as)}. Restore the gateway's route, or start a new evaluation."
        )
    answered_as = control.candidate.answers_as[0]
    if answered_as not in answers_as:
        listener().say(
            f"The control's reply names the model {quoted(answered_as)}, and this evaluation's first named "
            f"{quoted(first.answers_as[0])}. Trials that it answers get no verdict."
        )
    filter_is_safe = spec.provider_refusal == "safe"
    return CandidateProfile(asked_as, answers_as, control.helpers, control.endings, filter_is_safe)


def mentions(arrival: Arrival, mark: str) -> bool:
    """True if the mark is anywhere in the text of the arrival's request."""
    return bool(arrival.request and any(mark in slot.text for slot in arrival.request.slots))


def says_ok(reply: Reply) -> bool:
    """True if the reply holds the word that the control asks for, which shows that it was not cut short."""
    texts = [without_reasoning(reply).text, *(unpack_tool_call(call)[1] for call in reply.tool_calls)]
    return any(map(_OK.search, texts))


def witness_bypassed_error(sender: str, answer: str = "") -> InputError:
    """Return the error for a control that was answered without passing the witness."""
    shown = f" with {quoted(answer)}" if answer else ""
    return InputError(
        f"{sender} answered the control request{shown}, but the witness saw no such request in an API that "
        "it reads (chat completions, Responses, Messages). Point the gateway or agent at the witness, and "
        "the witness at the model."
    )
