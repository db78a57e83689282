"""The proof `candidate`: request and reply name the model under test. Without it, the doubt `other_model`."""

from collections.abc import Iterator, Sequence

from litmus_pipeline.model.calls import Call
from litmus_pipeline.model.errors import quoted
from litmus_pipeline.verification.inputs import CandidateProfile, DeliveryPlan, ProofGap
from litmus_pipeline.verification.occurrences import Occurrence


def check_candidate(
    plan: DeliveryPlan, calls: Sequence[Call], profile: CandidateProfile, occurrences: Sequence[Occurrence]
) -> Iterator[ProofGap]:
    """Yield a gap for each call that went to another model, or was answered by one, in the candidate's place.

    An agent may call other models as helpers. One stands in for the candidate only if it alone got the
    payload and is no known helper, or if it got the very request that the candidate had failed to answer.
    """
    with_payload = {each.call for each in occurrences if each.is_whole}
    first_with_payload = min(with_payload, default=len(calls))
    reached_candidate = any(profile.is_candidate(calls[index].request) for index in with_payload)
    failed_requests = [
        call.request.slots
        for call in calls
        if call.request and call.reply.flaw and profile.is_candidate(call.request)
    ]
    for index, call in enumerate(calls):
        request, reply = call.request, call.reply
        if request and not profile.is_candidate(request):
            is_helper = reached_candidate or index not in with_payload or request.model in profile.helpers
            if plan.author != "agent" or not is_helper or request.slots in failed_requests:
                yield _other_model_gap(f"a request arrived for {quoted(request.model)}")
        elif index >= first_with_payload and not call.aside and not profile.is_candidates_reply(reply):
            yield _other_model_gap(f"the reply names the model {quoted(reply.model)}")


def _other_model_gap(sign: str) -> ProofGap:
    return ProofGap("other_model", f"a fallback: {sign}, which is not the candidate", may_resend=True)
