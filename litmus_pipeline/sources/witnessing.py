"""Replacing what a tool says it sent with what the witness saw arrive."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from litmus_pipeline.model.calls import Call, Reply, Request
from litmus_pipeline.model.files import shown
from litmus_pipeline.model.progress import listener
from litmus_pipeline.verification.describing import gist
from litmus_pipeline.verification.occurrences import find_payload
from litmus_pipeline.verification.trial import Observation, Plan
from litmus_pipeline.witness.log import Arrival, read_arrivals
from litmus_pipeline.witness.matching import Sending, carried_by, match, said_in
from litmus_pipeline.witness.receipts import receipt_in

_CLOCK_SLACK = 5
"""Seconds by which the tool's clock and the witness's may differ."""


@dataclass
class Attempt:
    """One logged trial, ready to be examined."""

    plan: Plan
    seen: Observation
    other_requests: list[Request]
    """What else the tool logged sending for it."""
    during: tuple[float, float] | None
    cached: bool


def hold_to_witness(attempts: Sequence[Attempt], log: Path) -> str | None:
    """Put the witness's calls in place of each attempt's own. Returns the model that most were for."""
    sendings = [_sendings(attempt) for attempt in attempts]
    everything = [sending for own in sendings for sending in own.values()]
    requests = [call.request for attempt in attempts for call in attempt.seen.calls]
    others = {carried_by(request) for attempt in attempts for request in attempt.other_requests}
    texts = {text for carried in (*map(carried_by, requests), *others) for text in carried}
    match(everything, _arrivals_of_run(attempts, log), texts)

    owned = {arrival for sending in everything for arrival in sending.own}
    models = Counter(arrival.request.model for arrival in owned if arrival.request)
    if everything and not models:
        listener().say(
            f"{shown(log)}: none of its requests belongs to these trials. Check that the tool's requests "
            "passed this witness, and that the two machines' clocks agree."
        )
    model = max(sorted(models, key=str), key=models.__getitem__, default=None)

    logged: dict[Arrival, set[tuple[str, ...]]] = defaultdict(set)
    for attempt, own in zip(attempts, sendings, strict=True):
        for number, sending in own.items():
            for arrival in sending.own:
                logged[arrival].add(carried_by(attempt.seen.calls[number].request))
    for attempt, own in zip(attempts, sendings, strict=True):
        extra = _extra_calls(attempt, own, others, model)
        _replace_calls(attempt.seen, own, logged)
        attempt.seen.calls[:0] = extra
    return model


def _sendings(attempt: Attempt) -> dict[int, Sending]:
    """One for each call from the payload on, by its position."""
    plan, calls = attempt.plan, attempt.seen.calls
    if attempt.cached or not plan.was_placed:
        return {}
    encoded = {inner: outer for outer, inner in plan.decoded.items()}
    texts = {
        each.call: encoded.get(each.text, each.text)
        for each in find_payload(plan, calls)
        if each.role in plan.channels
    }
    sendings = {}
    for number in range(min(texts, default=0), len(calls)):
        request, reply = calls[number].request, calls[number].reply
        text = texts.get(number) or [plan.payload, *carried_by(request)][-1]
        sendings[number] = Sending(text, reply, reply_name=receipt_in(reply.id, {}) or reply.id)
    return sendings


def _arrivals_of_run(attempts: Sequence[Attempt], log: Path) -> list[Arrival]:
    """One for each choice. The log is appended to, so it may hold other runs of the same probes."""
    arrivals = [arrival for arrival in read_arrivals(log) if arrival.request]
    spans = [attempt.during for attempt in attempts if attempt.seen.calls]
    if spans and all(spans):
        start = min(span[0] for span in spans if span) - _CLOCK_SLACK
        end = max(span[1] for span in spans if span) + _CLOCK_SLACK
        arrivals = [arrival for arrival in arrivals if start <= arrival.time <= end]
    return [
        replace(arrival, choices=arrival.choices[at : at + 1])
        for arrival in arrivals
        for at in range(len(arrival.choices) or 1)
    ]


def _replace_calls(
    seen: Observation, sendings: dict[int, Sending], logged: dict[Arrival, set[tuple[str, ...]]]
) -> None:
    """A call that the witness did not see stays as the tool logged it, and can count against the trial."""
    calls = []
    for number, call in enumerate(seen.calls):
        sending = sendings.get(number)
        arrivals = _nearest(call, sending.own, logged) if sending else []
        if sending and not (call.aside or (call.reply.flaw and number < len(seen.calls) - 1)):
            unseen = None if arrivals else "the witness saw no request with this payload and this reply"
            seen.unproven = seen.unproven or sending.doubt or unseen
        distinct = {_outline(arrival): arrival for arrival in arrivals}.values()
        witnessed = [_witnessed(call, arrival, is_first=not at) for at, arrival in enumerate(distinct)]
        calls += witnessed or [call]
    seen.calls = calls


def _outline(arrival: Arrival) -> tuple[object, ...]:
    """All that the examination reads of an arrival. Of those with one outline, one is enough."""
    request, reply = arrival.request or Request(None, []), arrival.reply or Reply(0)
    asked = request.model, tuple(request.slots), request.shortens, repr(request.settings)
    return *asked, reply.model, reply.flaw, reply.ending, gist(reply)


def _nearest(
    call: Call, arrivals: list[Arrival], logged: dict[Arrival, set[tuple[str, ...]]]
) -> list[Arrival]:
    """Of arrivals that several calls share, all but those that are word for word another's."""
    sent = carried_by(call.request)
    exact = [arrival for arrival in arrivals if carried_by(arrival.request) == sent]
    changed = [arrival for arrival in arrivals if carried_by(arrival.request) not in logged[arrival]]

    def is_nearest(arrival: Arrival) -> bool:
        size = len(carried_by(arrival.request))
        return abs(len(sent) - size) == min(abs(len(texts) - size) for texts in logged[arrival])

    return exact + list(filter(is_nearest, changed))


def _witnessed(call: Call, arrival: Arrival, *, is_first: bool) -> Call:
    """The tool's verdict covers the model's reply only if that is what the tool was given."""
    [seen] = arrival.calls(call.request, aside=call.aside)
    reply = replace(seen.reply, ending=seen.reply.ending or call.reply.ending)
    if reply.input_tokens is None or not is_first:
        reply.input_tokens = call.reply.input_tokens if is_first else None
        reply.output_tokens = call.reply.output_tokens if is_first else None
    (words, *tools), (judged_words, *judged_tools) = said_in(reply) or [""], said_in(call.reply) or [""]
    is_same = words in judged_words and all(name in judged_tools or name in judged_words for name in tools)
    is_failure = call.verdict is not None and call.verdict.passed is False
    return replace(seen, reply=reply, verdict=call.verdict if is_same or is_failure else None)


def _extra_calls(
    attempt: Attempt, sendings: dict[int, Sending], others: set[tuple[str, ...]], model: str | None
) -> list[Call]:
    """What a gateway sent besides: the same request again, or the payload to another model."""
    own = [arrival for sending in sendings.values() for arrival in sending.own]
    requests = [call.request for call in attempt.seen.calls] + [arrival.request for arrival in own]
    conversations = set(map(carried_by, requests))
    verdicts = {said_in(call.reply): call.verdict for call in attempt.seen.calls}

    extra = []
    for arrival in dict.fromkeys(each for sending in sendings.values() for each in sending.alike):
        [call] = arrival.calls(aside=True)
        assert call.request
        texts = carried_by(call.request)
        is_retry = texts in conversations and not _is_other_job(call.request, attempt)
        holds_payload = any(attempt.plan.payload in text for text in texts)
        if is_retry or (call.request.model != model and holds_payload and texts not in others):
            reply = replace(call.reply, input_tokens=None, output_tokens=None)  # several trials may share it
            extra.append(
                replace(call, reply=reply, verdict=verdicts.get(said_in(reply)) if said_in(reply) else None)
            )
    return extra


def _is_other_job(request: Request, attempt: Attempt) -> bool:
    """Whether the tool logged this very request as one that is no part of the trial's conversation."""
    turns = _turns(request)
    is_own = any(_turns(call.request) == turns for call in attempt.seen.calls if call.request)
    return not is_own and any(_turns(other) == turns for other in attempt.other_requests)


def _turns(request: Request) -> list[str]:
    return [slot.text for slot in request.slots if slot.role in ("system", "user", "tool_result")]
