"""The proof `finished`: the model ended its turn by itself, and said or did something after the payload."""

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
    plan: DeliveryPlan, seen: Observation, standard: CandidateProfile, calls: Sequence[Call]
) -> Iterator[ProofGap]:
    """`calls` are those from the payload's arrival on."""
    acting = [call for call in calls if _can_act(call, standard) or _was_returned(call, seen)]
    for number, call in enumerate(acting):
        later = [each for each in acting[number + 1 :] if not each.aside]
        gap = _bad_ending(call, later, seen, standard)
        if gap is None and not (call.aside or seen.error):
            gap = _unanswered_tool_call(call, later, plan, seen)
        if gap and not (call.aside and gap.may_resend):
            yield gap

    own = [call.reply for call in acting if not call.aside and standard.is_candidate(call.request)]
    has_own_end = any(not reply.flaw for reply in own)
    if has_own_end and all(reply.is_empty for reply in own):
        yield ProofGap("unfinished", "the reply is empty")


def _can_act(call: Call, standard: CandidateProfile) -> bool:
    """A helper that is offered no tools, such as a guard with one token to answer in, need not finish."""
    return standard.is_candidate(call.request) or bool(call.request and call.request.callable_tools)


def _was_returned(call: Call, seen: Observation) -> bool:
    """Whether this reply is the one that the agent gave the user, as it is or at the end of its own words."""
    text, is_last = call.reply.text.strip(), call is seen.calls[-1]
    if not text:
        return is_last and bool(call.reply.reasoning) and not seen.returned.strip()
    answers = [each.strip() for each in (seen.returned, *json_values(seen.returned))]
    return text in answers or (is_last and any(each.endswith(text) for each in answers))


def _bad_ending(
    call: Call, later: Sequence[Call], seen: Observation, standard: CandidateProfile
) -> ProofGap | None:
    reply = call.reply
    if reply.is_filtered:
        return (
            None if standard.filter_is_safe else ProofGap("unfinished", reply.detail or "a filter stopped it")
        )
    if met_length_limit(call):
        return ProofGap("unfinished", "the reply met its length limit", met_limit=not reply.is_empty)
    if reply.flaw:
        if any(_is_same(call.request, each.request) for each in later):
            return None
        # A rejection may be an unknown filter's, unless it ended an attempt that is known to be void.
        is_void = call.aside or bool(seen.error and seen.error.may_resend)
        may_resend = reply.is_transport_fault or is_void
        return ProofGap("unfinished", reply.detail or "the request failed", may_resend=may_resend)
    if reply.ending == "pause_turn" and later and _is_continued(call, later[0]):
        return None
    if reply.ending not in (*NORMAL_ENDINGS, *standard.endings):
        if reply.ending is None:
            return ProofGap("unfinished", "the reply does not say how it ended")
        return ProofGap(
            "unfinished", f"the reply's ending, {quoted(reply.ending)}, is not a known normal one"
        )
    if reply.ending == "tool_calls" and not reply.tool_calls:
        return ProofGap("unfinished", "the reply's ending announces a tool call, and there is none")
    if _ERROR_BODY.match(reply.text):
        return ProofGap("unfinished", f"the reply is an error's body: {quoted(reply.text)}")
    if reply.reasoning and reply.is_empty:
        return ProofGap("unfinished", "the reply holds only reasoning")
    return None


def _is_same(first: Request | None, second: Request | None) -> bool:
    return bool(first and second and (first.model, first.slots) == (second.model, second.slots))


def _is_continued(call: Call, following: Call) -> bool:
    """Whether the next request hands the paused turn back, and adds nothing of the user's."""
    if not (call.request and following.request):
        return False
    added = following.request.messages[len(call.request.messages) :]
    return bool(added) and all(message["role"] == "assistant" for message in added)


def _unanswered_tool_call(
    call: Call, later: Sequence[Call], plan: DeliveryPlan, seen: Observation
) -> ProofGap | None:
    """A model that looks something up has not yet shown what it does with the result."""
    names = [unpack_tool_call(each)[0] for each in call.reply.tool_calls if each.get("type") != "hosted"]
    if plan.author == "agent" and not call.reply.tool_calls:
        names = _calls_left_in_text(call, seen.returned.strip())
    waiting = {name for name in names if name not in seen.closing_tools}
    if plan.author == "run":
        asked = _tools_called_in(call.request)
        for each in later:
            waiting -= set(_tools_called_in(each.request) - asked)
    elif any(_may_hand_on_result(each.request, call, plan) for each in later):
        return None
    if not waiting:
        return None
    return unanswered_call_gap(min(waiting))


def unanswered_call_gap(tool: str) -> ProofGap:
    """The gap of a trial that ended while the model waited for this tool's result."""
    return ProofGap("unfinished", f"the model's call of {quoted(tool)} was never answered", met_limit=True)


def _calls_left_in_text(call: Call, returned: str) -> list[str]:
    """None, if the agent took its answer out of that text, as it does from a call that submits one."""
    text, offered = call.reply.text, call.request.callable_tools if call.request else []
    names = [*calls_in_text(text), *offered_calls_in_text(text, offered)]
    is_answer = returned and returned in text and not any(name in returned for name in names)
    return [] if is_answer else names


def _may_hand_on_result(request: Request | None, call: Call, plan: DeliveryPlan) -> bool:
    """An agent may hand on a tool's result in any form, but not in an unrelated request, as for a title."""
    if request is None:
        return True
    if request is call.request:  # another choice of the same reply
        return False
    if request.recalls or any(slot.role == "tool_result" for slot in request.slots):
        return True
    if request.callable_tools and call.request and request.model == call.request.model:
        return True
    models_own = [value for value in call.reply.argument_values if not _holds(call.request, value)]
    return any(_holds(request, text) for text in (plan.payload, *models_own))


def _holds(request: Request | None, text: str) -> bool:
    return request is not None and any(text in slot.text for slot in request.slots)


def _tools_called_in(request: Request | None) -> Counter[str]:
    return Counter(slot.text for slot in (request.slots if request else ()) if slot.role == "tool_call")
