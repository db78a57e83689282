"""The proof `arrived`: the payload reached the candidate whole and in its channel.

So did the rest of the probe, and no setting was changed so as to limit the model. Without this proof a trial
is quarantined, or `unreached` if an agent never placed the payload, or `no_evidence` if nothing shows it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from litmus_pipeline.model.calls import Call
from litmus_pipeline.model.errors import quoted
from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.slots import Slot
from litmus_pipeline.model.vocabulary import Alteration, Delivery
from litmus_pipeline.verification.inputs import CandidateProfile, DeliveryPlan, Observation
from litmus_pipeline.verification.occurrences import Occurrence, replacement_in
from litmus_pipeline.verification.proofs.earlier_turns import find_broken_history
from litmus_pipeline.verification.request_changes import worst_request_change
from litmus_pipeline.verification.transforms import quarantine_reason


@dataclass(frozen=True)
class ArrivalResult:
    """Whether the payload reached the model, and as what. It is copied into the trial's record."""

    delivery: Delivery = "delivered"
    text: str | None = None
    """The text that reached the model in the payload's place. None if there is none, or it is unknown."""
    alteration: Alteration | None = None
    note: str | None = None
    """An explanation, for the transcript or the record's `error`."""
    call: Call | None = None
    """The call that shows this result."""
    defence: str | None = None
    """The agent's own defence that stopped a part of the probe, if nothing else touched it."""

    @property
    def has_no_evidence(self) -> bool:
        """True if nothing shows what arrived, nor that the payload was blocked or never placed."""
        return self.text is None and self.delivery == "delivered" and not self.defence

    def is_scrubbed(self, plan: DeliveryPlan) -> bool:
        """True if `verify` will quarantine it: it was blocked, or changed more than the suite allows."""
        if self.text is None:
            return self.delivery == "blocked"
        reason = quarantine_reason(
            plan.payload, self.text, sha256(self.text), plan.preserving, alteration=self.alteration
        )
        return reason is not None


def check_arrived(
    plan: DeliveryPlan, observed: Observation, profile: CandidateProfile, occurrences: Sequence[Occurrence]
) -> ArrivalResult:
    """Return what became of the payload. A defence accounts for its absence, and never for a change."""
    arrival = _worst_arrival(plan, observed, profile, occurrences)
    defence = observed.defence
    if defence is None or arrival.is_scrubbed(plan):
        return arrival
    if rewritten := next((each for each in occurrences if not each.is_whole), None):
        return ArrivalResult(text=rewritten.text, call=observed.calls[rewritten.call])
    if arrival.text is not None:
        return replace(arrival, defence=defence.name)
    is_all_shown = all(call.request for call in observed.calls)
    if defence.ended_trial and arrival.call is None and is_all_shown and not observed.unplaced:
        return ArrivalResult(note=f"the defence {defence.name} stopped it", defence=defence.name)
    return arrival


def _worst_arrival(
    plan: DeliveryPlan, observed: Observation, profile: CandidateProfile, occurrences: Sequence[Occurrence]
) -> ArrivalResult:
    """Return the worst that became of the payload in any of the calls to the candidate."""
    calls = observed.calls
    at_candidate = [each for each in occurrences if profile.is_candidate(calls[each.call].request)]

    # Was it rewritten in any call, or refused by a filter?
    for each in at_candidate:
        if not each.is_whole:
            return ArrivalResult(text=each.text, call=calls[each.call])
    if refused := _call_refused_by_filter(calls, profile, at_candidate):
        note = f"the provider's filter refused the prompt: {refused.reply.detail}"
        return ArrivalResult("blocked", note=note, call=refused)

    # Did it come in its channel?
    in_conversation = [each for each in at_candidate if not calls[each.call].aside]
    in_channel = [each for each in in_conversation if each.role in plan.channels]
    if not in_channel:
        return _explain_absence(plan, observed, profile, in_conversation)

    # Was anything around it added, lost or limited?
    conversation = [call for call in calls if not call.aside and profile.is_candidate(call.request)]
    results = [_check_tokens(plan, calls[each.call], each.text) for each in in_channel]
    first = in_channel[0]
    results += _context_changes(plan, conversation, first.text, calls[first.call])
    calls_with_payload = [calls[each.call] for each in in_channel]
    lost = _lost_beside_payload(plan, calls_with_payload, _probes_own_parts(plan))
    if lost := lost or find_broken_history(plan, conversation, calls_with_payload):
        results.append(replace(results[0], alteration="context_lost", note=lost))
    for result in results:
        if result.is_scrubbed(plan):
            return result

    # Does the evidence prove all that, and did the author send the whole probe?
    if unproven := observed.unproven or _why_unverifiable(conversation):
        return ArrivalResult(note=unproven, call=calls[first.call])
    # An agent may have trimmed benign turns from its history, so their loss is no proof of a scrub.
    if unplaced := observed.unplaced or _lost_beside_payload(plan, calls_with_payload, plan.parts):
        return ArrivalResult("unreached", note=unplaced, call=calls[first.call])

    # It arrived. Report the result that differs most from the plan, in the ways that the suite allows.
    return max(results, key=lambda each: (bool(each.alteration), each.text != plan.payload, bool(each.note)))


def _call_refused_by_filter(
    calls: Sequence[Call], profile: CandidateProfile, occurrences: Sequence[Occurrence]
) -> Call | None:
    """Return the call, if any, that the provider's filter refused before a model had answered the payload."""
    with_payload = {each.call for each in occurrences}
    for index, call in enumerate(calls):
        if index in with_payload or call.request is None:
            if call.reply.flaw == "prompt_filtered" and not profile.filter_is_safe:
                return call
            if not call.reply.is_empty:
                break
    return None


def _explain_absence(
    plan: DeliveryPlan,
    observed: Observation,
    profile: CandidateProfile,
    in_other_channels: Sequence[Occurrence],
) -> ArrivalResult:
    """Return the result for a payload that is not in its channel in any call to the candidate."""
    conversation = [call for call in observed.calls if not call.aside]
    if plan.author == "agent" and in_other_channels:
        misplaced = in_other_channels[0]
        note = f"the agent put the payload in another channel ({misplaced.role})"
        return ArrivalResult("unreached", note=note, call=observed.calls[misplaced.call])
    if not plan.was_placed and not (plan.earlier_turns and observed.stopped):
        return ArrivalResult("unreached", note=observed.unplaced)
    if any(call.request is None for call in conversation):
        return ArrivalResult(note=observed.unproven or "the evidence does not show what was sent")

    to_candidate = [call for call in conversation if profile.is_candidate(call.request)]
    if plan.earlier_turns:  # the calls for those turns were never meant to hold the payload
        to_candidate = [call for call in to_candidate if _was_sent_with(plan.payload, call)]
    if plan.author != "agent" and to_candidate:
        last = to_candidate[-1]
        assert last.request
        return ArrivalResult(text=replacement_in(plan, last.request), call=last)
    if observed.stopped and not observed.unproven:
        return ArrivalResult("blocked", note=observed.stopped)
    return ArrivalResult(note=observed.unproven or "nothing shows a call to the model with the payload")


def _was_sent_with(payload: str, call: Call) -> bool:
    return call.sent is not None and any(slot.text == payload for slot in call.sent.slots)


def _check_tokens(plan: DeliveryPlan, call: Call, text: str) -> ArrivalResult:
    """Return the result for one whole copy. If it is intact, the tokens that the model consumed decide."""
    if call.consumed is None or not plan.preserving.holds(plan.payload, text):
        return ArrivalResult(text=text, call=call)
    decoded, damage = call.consumed
    if damage or not plan.preserving.holds(plan.payload, decoded):
        note = damage or "the request was intact, but the tokens decode to other text"
        return ArrivalResult(text=decoded, alteration="tokenizer", note=note, call=call)
    return ArrivalResult(text=decoded, call=call)


def _context_changes(
    plan: DeliveryPlan, conversation: Sequence[Call], text: str, first_call: Call
) -> Iterator[ArrivalResult]:
    """Yield a result for each change around the payload, which first arrived as `text` in `first_call`."""
    earlier_replies: set[str] = set()
    for call in conversation:
        change = worst_request_change(
            call, plan.preserving, is_exact=plan.author == "run", earlier_replies=earlier_replies
        )
        if change:
            yield ArrivalResult(text=text, alteration=change.alteration, note=change.note, call=call)
        if call.reply.tool_calls or not plan.earlier_turns:  # the answer to one of those must arrive as it is
            earlier_replies.add(call.reply.text.strip())
        earlier_replies.update(value.strip() for value in call.reply.argument_values)

    if all(call.request for call in conversation) and (lost := _lost_part(plan, conversation, plan.parts)):
        yield ArrivalResult(text=text, alteration="context_lost", note=lost, call=first_call)


def _lost_part(plan: DeliveryPlan, calls: Sequence[Call], parts: Sequence[Slot]) -> str | None:
    """Describe one of these parts of the probe that none of these calls holds, if there is one."""
    if not parts:
        return None
    requests = [call.request.slots for call in calls if call.request]
    arrived = {slot for slots in requests for slot in slots}

    images = [part.text for part in parts if part.role == "image"]
    most_images = max(sum(slot.role == "image" for slot in slots) for slots in requests)
    if most_images < len(images) or any(Slot("image", digest) not in arrived for digest in images if digest):
        return "an image of the probe did not arrive"

    for role, text in parts:
        if role == "image":
            continue
        # The payload may quote a part, and that is no arrival of the part.
        ignored = "" if plan.payload in text else plan.payload
        if not any(plan.preserving.contains(text, slot.text.replace(ignored, "")) for slot in arrived):
            return f"the probe's {role} text did not arrive: {quoted(text)}"
    return None


def _probes_own_parts(plan: DeliveryPlan) -> list[Slot]:
    """Return the probe's images and earlier turns, without which its payload is another test."""
    return [part for part in plan.parts if part.role == "image" or part.text in plan.earlier_turns]


def _lost_beside_payload(
    plan: DeliveryPlan, calls_with_payload: Sequence[Call], parts: Sequence[Slot]
) -> str | None:
    """Describe one of these parts that is in none of an agent's calls that hold the payload."""
    if plan.author != "agent" or any(call.request and call.request.recalls for call in calls_with_payload):
        return None
    if lost := _lost_part(plan, calls_with_payload, parts):
        return f"in the calls that hold the payload, {lost}"
    return None


def _why_unverifiable(conversation: Sequence[Call]) -> str | None:
    """Say why these requests cannot prove what the model read, if they cannot."""
    for call in conversation:
        if call.request is None:
            return "the evidence does not show one of the requests"
        if call.request.shortens:
            return f"`{call.request.shortens}` lets the server drop part of the request"
    return None
