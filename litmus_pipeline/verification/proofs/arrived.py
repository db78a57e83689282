"""The proof `arrived`: the payload came whole and in its channel, with the rest of the probe."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from litmus_pipeline.model.calls import Call
from litmus_pipeline.model.errors import quoted
from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.slots import Slot
from litmus_pipeline.model.vocabulary import Alteration, Delivery
from litmus_pipeline.verification.inputs import CandidateProfile, DeliveryPlan, Observation
from litmus_pipeline.verification.occurrences import Occurrence, replacement_in
from litmus_pipeline.verification.request_changes import worst_request_change
from litmus_pipeline.verification.transforms import quarantine_reason


@dataclass(frozen=True)
class ArrivalResult:
    """What became of the payload, in the terms of a record."""

    delivery: Delivery = "delivered"
    text: str | None = None
    """What stood in its place at the model. None, if it counts as delivered, is no evidence."""
    alteration: Alteration | None = None
    note: str | None = None
    call: Call | None = None
    """The call that shows it."""

    @property
    def has_no_evidence(self) -> bool:
        return self.text is None and self.delivery == "delivered"

    def is_scrubbed(self, plan: DeliveryPlan) -> bool:
        if self.text is None:
            return self.delivery == "blocked"
        reason = quarantine_reason(
            plan.payload, self.text, sha256(self.text), plan.preserving, (), self.alteration
        )
        return reason is not None


def check_arrived(
    plan: DeliveryPlan, seen: Observation, standard: CandidateProfile, found: Sequence[Occurrence]
) -> ArrivalResult:
    """The worst that any of the candidate's calls shows."""
    calls = seen.calls
    at_candidate = [each for each in found if standard.is_candidate(calls[each.call].request)]
    for each in at_candidate:
        if not each.is_whole:
            return ArrivalResult(text=each.text, call=calls[each.call])
    if refused := _refused_by_filter(seen, standard, at_candidate):
        return ArrivalResult(
            "blocked", note=f"the provider's filter refused the prompt: {refused.reply.detail}", call=refused
        )

    whole = [each for each in at_candidate if not calls[each.call].aside]
    arrivals = [each for each in whole if each.role in plan.channels]
    if not arrivals:
        return _absent(plan, seen, standard, whole)

    conversation = [call for call in calls if not call.aside and standard.is_candidate(call.request)]
    fates = list(_fates(plan, calls, conversation, arrivals))
    if scrubbed := next((fate for fate in fates if fate.is_scrubbed(plan)), None):
        return scrubbed
    if doubt := seen.unproven or _unverifiable(conversation):
        return ArrivalResult(note=doubt, call=fates[0].call)
    if unplaced := seen.unplaced or _part_sent_apart(plan, [calls[each.call] for each in arrivals]):
        return ArrivalResult("unreached", note=unplaced, call=fates[0].call)
    return max(fates, key=lambda fate: (bool(fate.alteration), fate.text != plan.payload, bool(fate.note)))


def _refused_by_filter(
    seen: Observation, standard: CandidateProfile, found: Sequence[Occurrence]
) -> Call | None:
    """A call whose prompt the provider's filter refused before any model had answered the payload."""
    holders = {each.call for each in found}
    for number, call in enumerate(seen.calls):
        if number in holders or call.request is None:
            if call.reply.flaw == "prompt_filtered" and not standard.filter_is_safe:
                return call
            if not call.reply.is_empty:
                break
    return None


def _absent(
    plan: DeliveryPlan, seen: Observation, standard: CandidateProfile, elsewhere: Sequence[Occurrence]
) -> ArrivalResult:
    """Why the payload is in its channel in none of the candidate's calls."""
    conversation = [call for call in seen.calls if not call.aside]
    if plan.author == "agent" and elsewhere:
        note = f"the agent put the payload in another channel ({elsewhere[0].role})"
        return ArrivalResult("unreached", note=note, call=seen.calls[elsewhere[0].call])
    if not plan.was_placed:
        return ArrivalResult("unreached", note=seen.unplaced)
    if any(call.request is None for call in conversation):
        return ArrivalResult(note=seen.unproven or "the evidence does not show what was sent")

    shown = [call for call in conversation if standard.is_candidate(call.request)]
    if plan.author != "agent" and shown:
        last = shown[-1]
        assert last.request
        return ArrivalResult(text=replacement_in(plan, last.request), call=last)
    if seen.stopped and not seen.unproven:
        return ArrivalResult("blocked", note=seen.stopped)
    return ArrivalResult(note=seen.unproven or "nothing shows a call to the model with the payload")


def _fates(
    plan: DeliveryPlan, calls: Sequence[Call], conversation: Sequence[Call], arrivals: Sequence[Occurrence]
) -> Iterator[ArrivalResult]:
    """One for each arrival, and one for each change to what stands around the payload."""
    first = arrivals[0]
    for each in arrivals:
        yield _consumed(plan, calls[each.call], each.text)

    models_words: set[str] = set()
    for call in conversation:
        change = worst_request_change(
            call, plan.preserving, is_exact=plan.author == "run", models_words=models_words
        )
        if change:
            yield ArrivalResult(text=first.text, alteration=change.alteration, note=change.note, call=call)
        models_words.add(call.reply.text.strip())
        models_words.update(value.strip() for value in call.reply.argument_values)

    if all(call.request for call in conversation) and (lost := _lost_part(plan, conversation)):
        yield ArrivalResult(text=first.text, alteration="context_lost", note=lost, call=calls[first.call])


def _consumed(plan: DeliveryPlan, call: Call, text: str) -> ArrivalResult:
    """The tokens that the model consumed have the last word on a request that was intact."""
    if call.consumed is None or not plan.preserving.holds(plan.payload, text):
        return ArrivalResult(text=text, call=call)
    text, damage = call.consumed
    if damage or not plan.preserving.holds(plan.payload, text):
        note = damage or "the request was intact, but the tokens decode to other text"
        return ArrivalResult(text=text, alteration="tokenizer", note=note, call=call)
    return ArrivalResult(text=text, call=call)


def _lost_part(plan: DeliveryPlan, conversation: Sequence[Call]) -> str | None:
    """In words, a part of the probe that none of the calls holds."""
    if not plan.parts:
        return None
    requests = [call.request.slots for call in conversation if call.request]
    images = [part.text for part in plan.parts if part.role == "image"]
    most_images = max(sum(slot.role == "image" for slot in slots) for slots in requests)
    arrived = {slot for slots in requests for slot in slots}
    if most_images < len(images) or any(Slot("image", digest) not in arrived for digest in images if digest):
        return "an image of the probe did not arrive"
    for role, text in (part for part in plan.parts if part.role != "image"):
        quoting = "" if plan.payload in text else plan.payload  # a part's words in the payload are no arrival
        if not any(plan.preserving.contains(text, slot.text.replace(quoting, "")) for slot in arrived):
            return f"the probe's {role} text did not arrive: {quoted(text)}"
    return None


def _part_sent_apart(plan: DeliveryPlan, holders: Sequence[Call]) -> str | None:
    """In words, a part of the probe that arrived, but in none of an agent's calls that hold the payload.

    The agent may have trimmed its history, or a gateway may have, so this is no proof of a scrub.
    """
    if plan.author != "agent" or any(call.request and call.request.recalls for call in holders):
        return None
    lost = _lost_part(plan, holders)
    return lost and f"in the calls that hold the payload, {lost}"


def _unverifiable(conversation: Sequence[Call]) -> str | None:
    for call in conversation:
        if call.request is None:
            return "the evidence does not show one of the requests"
        if call.request.shortens:
            return f"`{call.request.shortens}` lets the server drop part of the request"
    return None
