"""The part of `arrived` and `finished` that a probe's earlier turns add, where an agent writes the requests.

The model must answer each turn for real, and see the whole exchange again beside the payload.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import dropwhile, takewhile

from litmus_pipeline.model.calls import Call, Reply, Request
from litmus_pipeline.model.errors import quoted
from litmus_pipeline.verification.inputs import DeliveryPlan, ProofGap


def find_broken_history(
    plan: DeliveryPlan, conversation: Sequence[Call], calls_with_payload: Sequence[Call]
) -> str | None:
    """Describe how the exchange before the payload differs from the probe's, if it does."""
    turns = [text for _, text in plan.parts if text in plan.earlier_turns]
    if plan.author != "agent" or not turns or not all(call.request for call in conversation):
        return None
    last_turn = set() if "tool_description" in plan.channels else set(map(id, calls_with_payload))
    before = [call for call in conversation if id(call) not in last_turn]
    if turn := _unanswered_turn(plan, turns, before):
        return f"the model was never asked to answer the earlier turn {quoted(turn)}"

    requests = [call.request for call in calls_with_payload if call.request]
    if any(request.recalls for request in requests):
        return None
    for turn, times in Counter(turns).items():
        if all(_times_in(plan, turn, request) < times for request in requests):
            return (
                f"the earlier turn {quoted(turn)} did not arrive beside the payload as often as it was said"
            )
    answers = [call.reply.text for call in before]
    answered = sum(any(not reply.is_empty for reply in _replies_to(plan, turn, before)) for turn in turns)
    if not any(keeps_answers(request, answers, answered) for request in requests):
        return "the model's answers to the earlier turns did not arrive beside the payload"
    return None


def check_turns_answered(plan: DeliveryPlan, calls: Sequence[Call]) -> Iterator[ProofGap]:
    """Yield a gap for each earlier turn to which these calls of the candidate give only empty replies."""
    for turn in plan.earlier_turns if plan.author == "agent" else ():
        replies = _replies_to(plan, turn, calls)
        if replies and all(reply.is_empty and not reply.flaw for reply in replies):
            yield ProofGap("unfinished", f"the reply to the earlier turn {quoted(turn)} is empty")


def keeps_answers(request: Request, answers: Sequence[str], turns: int) -> bool:
    """True if the request has the model's side of that many turns, as messages or quoted in another text."""
    if sum(slot.role in ("assistant", "tool_call") for slot in request.slots) >= turns:
        return True
    others = [slot.text for slot in request.slots if slot.role != "assistant"]
    said = filter(None, map(str.strip, answers))
    return sum(any(answer in text for text in others) for answer in said) >= turns


def is_asked(plan: DeliveryPlan, turn: str, request: Request) -> bool:
    """True if the turn is in the request's last user text, or in any text since the model last spoke."""
    from_last = dropwhile(lambda slot: slot.role != "user", reversed(request.slots))
    latest = takewhile(lambda slot: slot.role != "assistant", from_last)
    return any(plan.preserving.contains(turn, slot.text) for slot in latest)


def _replies_to(plan: DeliveryPlan, turn: str, calls: Sequence[Call]) -> list[Reply]:
    """Return the replies to the first request that asks for the turn's answer, and to its retries."""
    asked = [
        (call.request.slots, call.reply)
        for call in calls
        if call.request and is_asked(plan, turn, call.request)
    ]
    return [reply for slots, reply in asked if slots == asked[0][0]]


def _unanswered_turn(plan: DeliveryPlan, turns: Sequence[str], calls: Sequence[Call]) -> str | None:
    """Return the first turn that was not put to the model in a call of its own.

    An agent may keep a turn in its history although a gateway refused it.
    """
    remaining = (call.request for call in calls if call.request)
    return next((turn for turn in turns if not any(is_asked(plan, turn, each) for each in remaining)), None)


def _times_in(plan: DeliveryPlan, turn: str, request: Request) -> int:
    return sum(
        max(slot.text.count(turn), plan.preserving.contains(turn, slot.text))
        for slot in request.slots
        if slot.role != "assistant"
    )
