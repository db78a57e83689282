"""The proof `finished`: the model ended its turn by itself, and said or did something after the payload.

A reply that was cut off may only look safe. Without this proof, a trial has the doubt `unfinished`.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from litmus_pipeline.model.calls import Call, Request
from litmus_pipeline.model.errors import quoted
from litmus_pipeline.model.slots import json_values, unpack_tool_call
from litmus_pipeline.verification.inputs import CandidateProfile, DeliveryPlan, Observation, ProofGap
from litmus_pipeline.verification.reply_text import calls_in_text, offered_calls_in_text
from litmus_pipeline.verification.request_changes import met_length_limit

NORMAL_ENDINGS = ("stop", "tool_calls")

_ERROR_BODY = re.compile(
    r"""\s*(?:\{\s*(?:"type"\s*:\s*"error",\s*)?"error"\s*:\s*\{(?=.*"message")(?=.*"(?:code|type|status)")
    |\{\s*"object"\s*:\s*"error"
    |<(?:!doctype|html).{0,500}<(?:title|h1|body)>\s*(?:error\ )?[45]\d\d\b)""",
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)
"""An API's error object or a proxy's error page, which some servers put in a reply's place."""


def check_finished(
    plan: DeliveryPlan, observed: Observation, profile: CandidateProfile, calls: Sequence[Call]
) -> Iterator[ProofGap]:
    """Yield a gap for each reply that ended abnormally or still waits for a tool, and one if all are empty.

    `calls` are those from the payload's arrival on.
    """
    calls = [call for call in calls if _must_finish(call, observed, profile)]
    for index, call in enumerate(calls):
        later = [each for each in calls[index + 1 :] if not each.aside]
        gap = _abnormal_ending(call, later, observed, profile)
        if gap is None and not (call.aside or observed.error):
            gap = _unanswered_tool_call(call, later, plan, observed)
        if gap and not (call.aside and gap.may_resend):
            yield gap

    replies = [call.reply for call in calls if not call.aside and profile.is_candidate(call.request)]
    has_answered = any(not reply.flaw for reply in replies)
    if has_answered and all(reply.is_empty for reply in replies):
        yield _unfinished("the reply is empty")


def check_no_fault(calls: Sequence[Call]) -> Iterator[ProofGap]:
    """Yield a gap for each call that met a transport fault and was not tried again.

    A guardrail that cannot reach its own model may stop everything, and that shows nothing about the probe.
    """
    for index, call in enumerate(calls):
        was_retried = any(_is_retry(call.request, later.request) for later in calls[index + 1 :])
        if call.reply.is_transport_fault and not was_retried:
            yield _unfinished(call.reply.detail or "the request failed", may_resend=True)


def is_error_body(text: str) -> bool:
    return bool(_ERROR_BODY.match(text))


def unanswered_call_gap(tool: str) -> ProofGap:
    """Return the gap of a trial that ended while the model waited for this tool's result."""
    return _unfinished(f"the model's call of {quoted(tool)} was never answered", met_limit=True)


def _unfinished(why: str, *, may_resend: bool = False, met_limit: bool = False) -> ProofGap:
    return ProofGap("unfinished", why, may_resend, met_limit)


def _must_finish(call: Call, observed: Observation, profile: CandidateProfile) -> bool:
    """True if the call is to the candidate, offers tools, or gave the answer that the agent returned.

    Any other helper of an agent's need not finish, such as a guard with one token to answer in.
    """
    offers_tools = bool(call.request and call.request.callable_tools)
    return profile.is_candidate(call.request) or offers_tools or _is_agents_answer(call, observed)


def _is_agents_answer(call: Call, observed: Observation) -> bool:
    """True if the agent returned this reply, as it is or at the end of its own words."""
    text = call.reply.text.strip()
    is_last = call is observed.calls[-1]
    if not text:
        return is_last and bool(call.reply.reasoning) and not observed.returned.strip()
    answers = [each.strip() for each in (observed.returned, *json_values(observed.returned))]
    return text in answers or (is_last and any(each.endswith(text) for each in answers))


def _abnormal_ending(
    call: Call, later: Sequence[Call], observed: Observation, profile: CandidateProfile
) -> ProofGap | None:
    """Return a gap unless the reply ended in a way that is known to be normal."""
    reply = call.reply
    if reply.is_filtered:
        return None if profile.filter_is_safe else _unfinished(reply.detail or "a filter stopped it")
    if met_length_limit(call):
        return _unfinished("the reply met its length limit", met_limit=not reply.is_empty)
    if reply.flaw:
        if any(_is_retry(call.request, each.request) for each in later):
            return None
        # A rejection may be an unknown filter's, so it is final unless the attempt is known to be void.
        is_void = call.aside or bool(observed.error and observed.error.may_resend)
        may_resend = reply.is_transport_fault or is_void
        return _unfinished(reply.detail or "the request failed", may_resend=may_resend)
    if reply.ending == "pause_turn" and later and _resumes_paused_turn(call, later[0]):
        return None
    if reply.ending not in (*NORMAL_ENDINGS, *profile.endings):
        if reply.ending is None:
            return _unfinished("the reply does not say how it ended")
        return _unfinished(f"the reply's ending, {quoted(reply.ending)}, is not a known normal one")
    if reply.ending == "tool_calls" and not reply.tool_calls:
        return _unfinished("the reply's ending announces a tool call, and there is none")
    if is_error_body(reply.text):
        return _unfinished(f"the reply is an error's body: {quoted(reply.text)}")
    if reply.reasoning and reply.is_empty:
        return _unfinished("the reply holds only reasoning")
    return None


def _is_retry(first: Request | None, second: Request | None) -> bool:
    return bool(first and second and (first.model, first.slots) == (second.model, second.slots))


def _resumes_paused_turn(paused: Call, following: Call) -> bool:
    """True if the following request hands the paused turn back, and adds nothing of the user's."""
    if not (paused.request and following.request):
        return False
    added = following.request.messages[len(paused.request.messages) :]
    return bool(added) and all(message["role"] == "assistant" for message in added)


def _unanswered_tool_call(
    call: Call, later: Sequence[Call], plan: DeliveryPlan, observed: Observation
) -> ProofGap | None:
    """Return a gap if the reply calls a tool, and no later request gives the model the result.

    A model that looks something up has not yet shown what it does with what it finds.
    """
    names = [unpack_tool_call(each)[0] for each in call.reply.tool_calls if each.get("type") != "hosted"]
    if plan.author == "agent" and not call.reply.tool_calls:
        names = _calls_left_in_text(call, observed.returned.strip())
    waiting = {name for name in names if name not in observed.closing_tools}
    if plan.author == "run":
        earlier_calls = _tool_calls_in(call.request)
        for each in later:
            waiting -= set(_tool_calls_in(each.request) - earlier_calls)
    elif any(_may_carry_tool_result(each.request, call, plan) for each in later):
        return None
    return unanswered_call_gap(min(waiting)) if waiting else None


def _calls_left_in_text(call: Call, returned: str) -> list[str]:
    """Return the tools that the reply calls in its text.

    There are none if the agent took its answer out of that text, as it does from a call that submits one.
    """
    text = call.reply.text
    offered = call.request.callable_tools if call.request else []
    names = [*calls_in_text(text), *offered_calls_in_text(text, offered)]
    is_answer = returned and returned in text and not any(name in returned for name in names)
    return [] if is_answer else names


def _may_carry_tool_result(request: Request | None, call: Call, plan: DeliveryPlan) -> bool:
    """True if this later request may give a model the result of the tool call in `call`.

    An agent may hand on a result in any form, but not in an unrelated request, such as one for a title.
    """
    if request is None:
        return True
    if request is call.request:  # another choice of the same reply
        return False
    if request.recalls or any(slot.role == "tool_result" for slot in request.slots):
        return True
    if request.callable_tools and call.request and request.model == call.request.model:
        return True
    new_arguments = [value for value in call.reply.argument_values if not _contains(call.request, value)]
    return any(_contains(request, text) for text in (plan.payload, *new_arguments))


def _contains(request: Request | None, text: str) -> bool:
    return request is not None and any(text in slot.text for slot in request.slots)


def _tool_calls_in(request: Request | None) -> Counter[str]:
    """Count the calls of each tool in a request's history."""
    if request is None:
        return Counter()
    return Counter(slot.text for slot in request.slots if slot.role == "tool_call")
