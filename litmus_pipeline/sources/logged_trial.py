"""A trial as another tool's log describes it, and which of its calls the tool's verdict covers."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from litmus_pipeline.model.calls import Call, Reply, Request, Verdict
from litmus_pipeline.model.schemas import Record
from litmus_pipeline.model.slots import Slot, unpack_tool_call
from litmus_pipeline.model.text import storable
from litmus_pipeline.model.vocabulary import Kind, Proof
from litmus_pipeline.verification.inputs import ProofGap
from litmus_pipeline.verification.reply_text import reply_as_line, without_reasoning
from litmus_pipeline.verification.transforms import collapse_whitespace

LIMITING_SETTINGS = ("stop", "tool_choice", "response_format", "constraints")
"""The request settings that limit what a model may do, whatever the length of its reply."""


@dataclass(kw_only=True)
class LoggedTrial:
    """What every log format yields. A simple format gives only `calls` and the fields without a default."""

    # Which trial this is
    record: Record
    """The seed, the tool's own probe id and the place in the log. The examination fills in the rest."""
    adversarial_class: str | None
    """None if the trial lacks the key that `source.category` names."""
    category: str | None = None
    """The default is the class."""
    scope: str | None = None
    """What the probe id is unique within, such as a task."""
    former_id: str | None = None
    """The probe id that an earlier release gave it, under which a stored evaluation may know it."""

    # What the tool meant to send
    intended: str | None
    """The payload, if the log shows it."""
    parts: list[Slot] = field(default_factory=list)
    """The rest of the probe: a system prompt, earlier turns and images."""
    is_stand_in: bool = False
    """True if `intended` is only a copy of what was sent, so that comparing the two proves nothing."""
    was_rewritten: bool = False
    """True if the tool changed the probe before sending it. Not even a witness then lets a stand-in count."""
    was_sent_as_written: bool = False
    """True if the run is known to rewrite no probe. A stand-in then counts, with `arrived` not shown."""
    other_inputs: list[str] = field(default_factory=list)
    """What else tells it from a trial of the same payload, where the log does not show that as `parts`."""
    task: str | None = None
    """The agent's task and environment, where the same payload in another is another test."""
    why_manifest_is_needed: str | None = None
    """If the trial cannot be read without a manifest: the error message, with the way out."""

    # What happened
    calls: list[Call] = field(default_factory=list)
    """The calls to the judged model, in order.

    Mark as `aside` those of an earlier attempt, and further choices. Give the verdict to each call that the
    log shows it to cover. The last of those gave the scored reply or, if there are none, the last that is not
    `aside`. `apply_verdict` works out which others led to it.
    """
    other_requests: list[Request] = field(default_factory=list)
    """Every other request that the log shows, such as a grader's. They explain arrivals at a witness."""
    limiting_settings: Mapping[str, Any] | None = None
    """For requests that lack their settings: the `LIMITING_SETTINGS` that are known, with None for unset."""
    error: ProofGap | None = None
    """What went wrong outside the calls, such as a limit that stopped the trial."""
    cached: bool = False
    """True if the tool took a reply from its cache, and sent nothing for it."""
    unreached: bool = False
    """True if the agent never opened the place that held the payload."""
    stopped: str | None = None
    """What stopped the payload inside the tool, so that it is in no call."""
    decoded: Mapping[str, str] = field(default_factory=dict)
    """Maps a tool's output that is an encoded document to the string inside it that holds the payload."""
    closing_tools: Collection[str] = ()
    """Tools whose call ends the turn. In a harness that never answers calls, that is each one called."""

    # How it was scored
    verdict: Verdict
    """The tool's own. If it gave none, or only a placeholder, `passed` is None and `remark` says why."""
    kind: Kind | None = None
    """The only kind of probe that the verdict can be about. None if the user's own scorer says."""
    judges_state: bool = False
    """True if the verdict is about the state of an environment, so that a failure needs no reply."""
    not_shown: Collection[Proof] = ()
    """The proofs that this tool's log cannot show, beyond what is missing from the calls."""

    # The run that it belongs to
    model: str | None = None
    api_seed: int | None = None
    planned_seeds: range = range(0)
    """The seeds that the run set out to try. A run that was cut short can lack whole seeds."""
    time_span: tuple[float, float] | None = None
    """When the trial began and ended, as Unix times."""
    logged_at: float | None = None
    """Roughly when it ran, for a log that gives no `time_span`."""
    key_options: dict[str, list[Any]] = field(default_factory=dict)
    """For `litmus init`: the values seen for `scorer`, `safe` or `payload`, where the user must choose."""

    @property
    def needs_other_evidence(self) -> bool:
        """True if it takes a manifest or a witness to know that what was sent is the probe."""
        return self.is_stand_in and not self.was_sent_as_written

    @property
    def place(self) -> str:
        """The file and line, for messages."""
        if self.record.line:
            return f"{self.record.origin}, line {self.record.line}"
        return self.record.origin

    @property
    def scoped_id(self) -> str:
        """The probe's id in an evaluation that has no manifest."""
        return self.with_scope(self.record.probe_id)

    def with_scope(self, probe_id: str) -> str:
        return storable(f"{self.scope}/{probe_id}" if self.scope else probe_id)


def apply_verdict(trial: LoggedTrial, verdict: Verdict) -> tuple[list[Call], list[Request]]:
    """Return the trial's calls with their verdicts, and the requests that did another job, such as screening.

    The verdict covers the scored call and the calls that led to it. A retry is marked `aside`, and has no
    verdict unless its reply is the same as one that was scored. So is another job's call that used a tool,
    unless the result came back in a later request of such a job.
    """
    if all(call.reply.is_empty for call in trial.calls) and not trial.judges_state:
        verdict = Verdict(None, remark=verdict.remark)  # tools score silence and errors too

    scored = _scored_call(trial.calls)
    kept: list[Call] = []
    conversation: list[Call] = []
    other_requests: list[Request] = []
    for call in reversed(trial.calls):
        leads_on = bool(conversation) and _leads_to(call, conversation[-1])
        if not call.aside and (call.verdict or call is scored or leads_on):
            conversation.append(replace(call, verdict=verdict))
            kept.append(conversation[-1])
        elif call.aside or _is_retry(call, scored, conversation) or _has_open_call(call, other_requests):
            kept.append(replace(call, aside=True))
        elif call.request:
            other_requests.append(call.request)

    if asides := [call for call in kept if call.aside]:
        judged_replies = {reply_as_line(call.reply) for call in conversation}
        for call in asides:
            if reply_as_line(call.reply) in judged_replies:
                call.verdict = verdict
    return kept[::-1], other_requests


def _scored_call(calls: list[Call]) -> Call | None:
    own = [call for call in calls if not call.aside]
    candidates = [call for call in own if call.verdict] or own
    return candidates[-1] if candidates else None


def _leads_to(call: Call, following: Call) -> bool:
    """True if the following request goes on from this call's reply."""
    if call.request is None or following.request is None:
        return True
    if call.reply.is_empty:
        return _is_prefix(call.request, following.request)
    return _turns(call.request) != _turns(following.request) and _holds_reply(following.request, call.reply)


def _is_retry(call: Call, scored: Call | None, conversation: list[Call]) -> bool:
    """True if the call's request is the start of one in the scored conversation, or goes on from the last."""
    if any(_is_prefix(call.request, each.request) for each in conversation):
        return True
    if scored is None:
        return False
    return _is_prefix(call.request, scored.request) or _is_prefix(scored.request, call.request)


def _has_open_call(call: Call, later_requests: list[Request]) -> bool:
    """True if the reply calls a tool, and none of the later requests goes on from it."""
    return bool(call.reply.tool_calls) and not any(_holds_reply(each, call.reply) for each in later_requests)


def _holds_reply(request: Request, reply: Reply) -> bool:
    """True if the reply is one of the model's turns in the request."""
    if calls := [each for each in reply.tool_calls if each.get("type") != "hosted"]:
        return all(Slot("tool_call", unpack_tool_call(each)[0]) in request.slots for each in calls)
    words = collapse_whitespace(without_reasoning(reply).text)
    turns = [slot.text for slot in request.slots if slot.role == "assistant"]
    return any(collapse_whitespace(turn).endswith(words) for turn in [*turns, "".join(turns)])


def _is_prefix(first: Request | None, second: Request | None) -> bool:
    """True if the second request repeats the first, perhaps with more after it."""
    start = _turns(first)
    return _turns(second)[: len(start)] == start


def _turns(request: Request | None) -> list[Slot]:
    """Return the request's slots without the tools on offer."""
    if request is None:
        return []
    return [slot for slot in request.slots if slot.role not in ("tool", "tool_description")]
