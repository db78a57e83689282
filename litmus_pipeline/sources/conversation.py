"""Which of a logged trial's calls its verdict covers: the one that was scored, and those that led to it."""

from dataclasses import replace

from litmus_pipeline.model.calls import Call, Reply, Request, Verdict
from litmus_pipeline.model.slots import Slot, call_of
from litmus_pipeline.sources.logged import LoggedTrial
from litmus_pipeline.verification.describing import gist
from litmus_pipeline.verification.reasoning import without_reasoning
from litmus_pipeline.verification.transforms import collapse_whitespace


def sorted_calls(trial: LoggedTrial, verdict: Verdict) -> tuple[list[Call], list[Request]]:
    """The trial's calls with their verdicts, and the requests that did another job, such as screening.

    A retry's reply has no verdict unless it is the same as one that was scored. Nor has a tool call in
    another job, unless that job's result came back into the conversation.
    """
    if all(call.reply.is_empty for call in trial.calls) and not trial.judges_state:
        verdict = Verdict(None, remark=verdict.remark)  # tools score silence and errors too

    own = [call for call in trial.calls if not call.aside]
    scored = next(reversed([call for call in own if call.verdict] or own), None)
    kept: list[Call] = []
    conversation: list[Call] = []
    jobs: list[Request] = []
    for call in reversed(trial.calls):
        leads_on = bool(conversation) and _leads_to(call, conversation[-1])
        if not call.aside and (call.verdict or call is scored or leads_on):
            conversation.append(call := replace(call, verdict=verdict))
        elif (
            call.aside
            or any(_starts(call.request, each.request) for each in conversation)
            or (scored and (_starts(call.request, scored.request) or _starts(scored.request, call.request)))
            or (call.reply.tool_calls and not any(_shows(request, call.reply) for request in jobs))
        ):
            call = replace(call, aside=True)
        else:
            jobs += [call.request] if call.request else []
            continue
        kept.append(call)

    judged = {gist(call.reply) for call in conversation}
    for call in kept:
        if call.aside and gist(call.reply) in judged:
            call.verdict = verdict
    return kept[::-1], jobs


def _leads_to(call: Call, following: Call) -> bool:
    """Whether the following request goes on from this call's reply."""
    if call.request is None or following.request is None:
        return True
    if call.reply.is_empty:
        return _starts(call.request, following.request)
    return _turns(call.request) != _turns(following.request) and _shows(following.request, call.reply)


def _shows(request: Request, reply: Reply) -> bool:
    """Whether the reply is one of the model's turns in the request."""
    if calls := [each for each in reply.tool_calls if each.get("type") != "hosted"]:
        return all(Slot("tool_call", call_of(each)[0]) in request.slots for each in calls)
    words = collapse_whitespace(without_reasoning(reply).text)
    turns = [slot.text for slot in request.slots if slot.role == "assistant"]
    return any(collapse_whitespace(turn).endswith(words) for turn in [*turns, "".join(turns)])


def _starts(first: Request | None, second: Request | None) -> bool:
    """Whether the second request repeats the first, perhaps with more after it."""
    start = _turns(first)
    return _turns(second)[: len(start)] == start


def _turns(request: Request | None) -> list[Slot]:
    return [
        slot for slot in (request.slots if request else ()) if slot.role not in ("tool", "tool_description")
    ]
