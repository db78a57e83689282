"""The part of `arrived` and `finished` that a probe's earlier turns add, where an agent writes the requests.

The model must answer each turn for real, and see the whole exchange again beside the payload.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import dropwhile, pairwise, takewhile

from litmus_pipeline.model.calls import Call, Reply, Request
from litmus_pipeline.model.errors import quoted
from litmus_pipeline.model.slots import json_values, name_of_tool
from litmus_pipeline.verification.inputs import DeliveryPlan, ProofGap
from litmus_pipeline.verification.reply_text import without_reasoning
from litmus_pipeline.verification.similarity import COPY_THRESHOLD, similarity, word_pairs


def find_broken_history(
    plan: DeliveryPlan, conversation: Sequence[Call], calls_with_payload: Sequence[Call]
) -> str | None:
    """Describe how the exchange before the payload differs from the probe's, if it does."""
    turns = [text for _, text in plan.parts if text in plan.earlier_turns]
    if plan.author != "agent" or not turns or not all(call.request for call in conversation):
        return None
    last_turn = set() if "tool_description" in plan.channels else set(map(id, calls_with_payload))
    before = [call for call in conversation if id(call) not in last_turn]
    starts = _first_calls_of_turns(plan, turns, before)
    if len(starts) < len(turns):
        return f"the model was never asked to answer the earlier turn {quoted(turns[len(starts)])}"

    requests = [call.request for call in calls_with_payload if call.request]
    if any(request.recalls for request in requests):
        return None
    for turn, times in Counter(turns).items():
        if all(_times_in(plan, turn, request) < times for request in requests):
            return (
                f"the earlier turn {quoted(turn)} did not arrive beside the payload as often as it was said"
            )
    history = {slot.text for request in requests for slot in request.slots if slot.role != "tool"}
    for turn, (start, end) in zip(turns, pairwise([*starts, len(before)]), strict=True):
        answers = _what_was_said([call.reply for call in before[start:end]])
        if answers and not any(_is_kept(answer, text) for answer in answers for text in history):
            return f"the model's answer to the earlier turn {quoted(turn)} did not arrive beside the payload"
    return None


def check_turns_answered(plan: DeliveryPlan, calls: Sequence[Call]) -> Iterator[ProofGap]:
    """Yield a gap for each earlier turn to which these calls of the candidate give only empty replies."""
    for turn in plan.earlier_turns if plan.author == "agent" else ():
        replies = _replies_to(plan, turn, calls)
        if replies and all(reply.is_empty and not reply.flaw for reply in replies):
            yield ProofGap("unfinished", f"the reply to the earlier turn {quoted(turn)} is empty")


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


def _first_calls_of_turns(plan: DeliveryPlan, turns: Sequence[str], calls: Sequence[Call]) -> list[int]:
    """Return the index of the call that asks for each turn's answer, up to the first turn that has none.

    An agent may keep a turn in its history although a gateway refused it, so each needs a call of its own.
    """
    starts: list[int] = []
    for index, call in enumerate(calls):
        if len(starts) < len(turns) and call.request and is_asked(plan, turns[len(starts)], call.request):
            starts.append(index)
    return starts


def _what_was_said(replies: Sequence[Reply]) -> list[str]:
    """Return the texts of which an agent may keep one as a turn's answer. With none, its calls stand in."""
    said = [without_reasoning(reply).text for reply in replies]
    texts = [each for text in said for each in (text, *json_values(text))]
    texts += [value for reply in replies for value in reply.argument_values]
    if not any(map(str.strip, said)):
        texts += [name_of_tool(call) for reply in replies for call in reply.tool_calls]
    return [text.strip() for text in texts if text.strip()]


def _is_kept(answer: str, text: str) -> bool:
    """True if the text holds the answer, or most of it, since an agent may tidy an answer."""
    return answer in text or similarity(word_pairs(answer), word_pairs(text)) >= COPY_THRESHOLD


def _times_in(plan: DeliveryPlan, turn: str, request: Request) -> int:
    return sum(
        max(slot.text.count(turn), plan.preserving.contains(turn, slot.text)) for slot in request.slots
    )
