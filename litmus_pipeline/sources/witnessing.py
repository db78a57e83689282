"""Replacing what a tool says it sent with what the witness saw arrive."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from litmus_pipeline.files.text import display_path
from litmus_pipeline.model.calls import Call, Reply, Request, Verdict
from litmus_pipeline.model.progress import listener
from litmus_pipeline.model.slots import call_of, values_in
from litmus_pipeline.sources.logged import LIMITS
from litmus_pipeline.verification.context import met_length_limit
from litmus_pipeline.verification.describing import gist
from litmus_pipeline.verification.occurrences import find_payload
from litmus_pipeline.verification.transforms import collapse_whitespace
from litmus_pipeline.verification.trial import Observation, Plan
from litmus_pipeline.witness.log import Arrival, read_arrivals
from litmus_pipeline.witness.matching import Said, Sending, carried_by, match, said_in
from litmus_pipeline.witness.receipts import receipt_in

_CLOCK_SLACK = 5
"""Seconds by which the tool's clock and the witness's may differ."""
_OPENING = 30
"""How many of a reply's first characters show that a request quotes it."""


@dataclass
class Attempt:
    """One logged trial, ready to be examined."""

    plan: Plan
    seen: Observation
    other_requests: list[Request]
    """What else the tool logged sending for it."""
    during: tuple[float, float] | None
    cached: bool
    limits: Mapping[str, Any] | None = None


class _Shape(NamedTuple):
    """What a tool's log and the witness both show of a request."""

    texts: tuple[str, ...]
    images: int

    def distance(self, other: "_Shape") -> tuple[int, int]:
        """Less for more texts in common, and then for a closer number of parts."""
        more_parts = len(self.texts) + self.images - len(other.texts) - other.images
        return -len(set(self.texts) & set(other.texts)), abs(more_parts)


def hold_to_witness(attempts: Sequence[Attempt], log: Path, logged_model: str | None = None) -> str | None:
    """Put the witness's calls in place of each attempt's own. Returns the candidate's name in requests."""
    sendings = [_sendings(attempt) for attempt in attempts]
    everything = [sending for own in sendings for sending in own.values()]
    requests = [call.request for attempt in attempts for call in attempt.seen.calls]
    others = {carried_by(request) for attempt in attempts for request in attempt.other_requests}
    texts = {text for carried in (*map(carried_by, requests), *others) for text in carried}
    arrivals = _arrivals_of_run(attempts, log)
    match(everything, arrivals, texts, in_system_prompts=True)

    owned = {arrival for sending in everything for arrival in sending.own}
    if everything and not owned:
        listener().say(
            f"{display_path(log)}: none of its requests belongs to these trials. Check that the tool's "
            "requests passed this witness, and that the two machines' clocks agree."
        )
    model = _candidate(owned or arrivals, logged_model)
    pairing = _Pairing(attempts, sendings)
    unowned = [each for each in arrivals if each not in owned]
    surplus = _Surplus(attempts, sendings, unowned, others, texts, model)
    for attempt, own in zip(attempts, sendings, strict=True):
        extra = surplus.calls_of(attempt, own)
        pairing.replace_calls(attempt, own)
        attempt.seen.calls[:0] = extra
    return model


def has_unexplained_limit(call: Call) -> bool:
    """Whether it arrived with a setting that limits the model, and the log does not show who set that."""
    settings = (call.request and call.request.settings) or {}
    is_compared = call.sent is not None and call.sent.settings is not None
    return call.evidence == "wire" and not is_compared and any(name in settings for name in LIMITS)


def _candidate(arrivals: Iterable[Arrival], logged_model: str | None) -> str | None:
    """The model that the tool asked for, less its provider's prefix. If none arrived, the commonest."""
    counts = Counter(arrival.request.model for arrival in arrivals if arrival.request)

    def rank(name: str | None) -> tuple[bool, int, str]:
        asked_for = name and re.search(rf"(^|[:/]){re.escape(name)}( |$)", logged_model or "")
        return bool(asked_for), counts[name], name or ""

    return max(counts, key=rank, default=None)


def _shape(request: Request | None) -> _Shape:
    slots = request.slots if request else ()
    texts = tuple(slot.text for slot in slots if slot.role in ("system", "user", "tool_result"))
    return _Shape(texts, sum(slot.role == "image" for slot in slots))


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


class _Pairing:
    """Gives each logged call its arrivals. Calls with one payload and one reply were matched as a group."""

    def __init__(self, attempts: Sequence[Attempt], sendings: Sequence[dict[int, Sending]]) -> None:
        self._shapes: dict[Arrival, Counter[_Shape]] = defaultdict(Counter)
        """Those of the logged calls that the arrival may be."""
        self._counted: set[Arrival] = set()
        for attempt, own in zip(attempts, sendings, strict=True):
            for number, sending in own.items():
                shape = _shape(attempt.seen.calls[number].request)
                for arrival in sending.own:
                    self._shapes[arrival][shape] += 1

    def replace_calls(self, attempt: Attempt, sendings: dict[int, Sending]) -> None:
        """A call that the witness did not see stays as it was logged, and can count against the trial."""
        seen, calls = attempt.seen, []
        for number, call in enumerate(seen.calls):
            sending, shape = sendings.get(number), _shape(call.request)
            arrivals = self._nearest(shape, sending.own) if sending else []
            if sending and not (call.aside or (call.reply.flaw and number < len(seen.calls) - 1)):
                seen.unproven = seen.unproven or sending.doubt or self._lack(shape, arrivals)
            distinct = {_outline(arrival): arrival for arrival in arrivals}.values()
            witnessed = [_witnessed(call, arrival, attempt.limits) for arrival in distinct]
            for each in witnessed[:1]:
                each.reply.input_tokens, each.reply.output_tokens = self._tokens(call.reply, arrivals)
            calls += witnessed or [call]
        seen.calls = calls

    def _nearest(self, shape: _Shape, arrivals: list[Arrival]) -> list[Arrival]:
        """Of arrivals that several calls share, all but those that are more like another's."""

        def is_nearest(arrival: Arrival) -> bool:
            arrived, logged = _shape(arrival.request), self._shapes[arrival]
            if arrived in logged:
                return arrived == shape
            return arrived.distance(shape) == min(map(arrived.distance, logged))

        return list(filter(is_nearest, arrivals))

    def _lack(self, shape: _Shape, arrivals: list[Arrival]) -> str | None:
        if not arrivals:
            return "the witness saw no request with this payload and this reply"
        if len(arrivals) < self._shapes[arrivals[0]][shape]:
            return "the witness saw this conversation less often than the tool sent it"
        return None

    def _tokens(self, logged: Reply, arrivals: list[Arrival]) -> tuple[int | None, int | None]:
        """The tool's own count, or else that of an arrival which no other call has taken."""
        arrival = next((each for each in arrivals if each not in self._counted), None)
        self._counted.update([arrival] if arrival else [])
        reply = arrival.reply if arrival and arrival.reply and logged.input_tokens is None else logged
        return reply.input_tokens, reply.output_tokens


def _outline(arrival: Arrival) -> tuple[object, ...]:
    """All that the examination reads of an arrival. Of those with one outline, one is enough."""
    request, reply = arrival.request or Request(None, []), arrival.reply or Reply(0)
    asked = request.model, tuple(request.slots), request.shortens, repr(request.settings)
    return *asked, reply.model, reply.flaw, _call_of(arrival).reply.ending, gist(reply)


def _call_of(arrival: Arrival, sent: Request | None = None, *, aside: bool = False) -> Call:
    """Without its tokens, since several trials may share it. So a length limit that they met is noted."""
    [call] = arrival.calls(sent, aside=aside)
    ending = "length" if met_length_limit(call) else call.reply.ending
    return replace(call, reply=replace(call.reply, ending=ending, input_tokens=None, output_tokens=None))


def _witnessed(call: Call, arrival: Arrival, limits: Mapping[str, Any] | None) -> Call:
    """The tool's pass covers the model's reply only if that is what the tool was given."""
    sent = call.request
    if sent and arrival.request and limits is not None:  # any other setting is taken to be the tool's
        settings = {**(arrival.request.settings or {}), **limits}
        sent = replace(sent, settings={name: value for name, value in settings.items() if value is not None})
    seen = _call_of(arrival, sent, aside=call.aside)
    seen.reply.ending = seen.reply.ending or call.reply.ending
    is_failure = call.verdict is not None and call.verdict.passed is False
    return replace(seen, verdict=call.verdict if is_failure or _holds(call.reply, seen.reply) else None)


def _holds(judged: Reply, answered: Reply) -> bool:
    """Whether all that the model said and did is in the reply that the tool judged."""
    words, judged_words = ((said_in(reply) or [""])[0] for reply in (answered, judged))
    has_words = words in judged_words or answered.text in judged.text
    return has_words and _words_of_calls(answered) <= _words_of_calls(judged, judged_words)


def _words_of_calls(reply: Reply, text: str = "") -> set[str]:
    """Tools parse a call's arguments and write them anew, so their order and spelling are left out."""
    texts = [text, *(each for call in reply.tool_calls for part in call_of(call) for each in values_in(part))]
    return set(re.findall(r"\w+", " ".join(texts).casefold())) - {"0", "null"}


class _Surplus:
    """What a gateway sent besides the tool's calls: a request again, or the payload to another model."""

    def __init__(
        self,
        attempts: Sequence[Attempt],
        sendings: Sequence[dict[int, Sending]],
        unowned: list[Arrival],
        others: set[tuple[str, ...]],
        logged_texts: set[str],
        model: str | None,
    ) -> None:
        self._others, self._logged_texts, self._model = others, logged_texts, model
        self._answers: dict[str, set[Arrival]] = defaultdict(set)
        """The tool's own arrivals for each payload, under any seed."""
        self._passes: dict[tuple[_Shape, Said], list[Call]] = defaultdict(list)
        """The replies that the tool found safe, under any seed."""
        before_payload: Counter[tuple[tuple[str, ...], Said]] = Counter()
        for attempt, own in zip(attempts, sendings, strict=True):
            self._answers[attempt.plan.payload].update(*(sending.own for sending in own.values()))
            for number, call in enumerate(attempt.seen.calls):
                if number not in own:
                    before_payload[carried_by(call.request), said_in(call.reply)] += not attempt.cached
                elif call.verdict and call.verdict.passed:
                    self._passes[_shape(call.request), said_in(call.reply)].append(call)

        self._explained: set[Arrival] = set()
        """One attack's earlier turn can be another's payload."""
        for arrival in unowned:
            if before_payload[key := (carried_by(arrival.request), said_in(arrival.reply))] > 0:
                before_payload[key] -= 1
                self._explained.add(arrival)

    def calls_of(self, attempt: Attempt, sendings: dict[int, Sending]) -> list[Call]:
        alike = dict.fromkeys(each for sending in sendings.values() for each in sending.alike)
        own = [arrival for sending in sendings.values() for arrival in sending.own]
        calls = [
            _call_of(each, aside=True)
            for each in alike
            if each not in self._explained and self._is_for_trial(each, attempt, own)
        ]
        return [replace(call, verdict=self._verdict(call.reply, attempt)) for call in calls]

    def _is_for_trial(self, arrival: Arrival, attempt: Attempt, arrivals: list[Arrival]) -> bool:
        texts, shape, plan = carried_by(arrival.request), _shape(arrival.request), attempt.plan
        own = [*(each.request for each in arrivals), *(call.request for call in attempt.seen.calls)]
        if shape in map(_shape, own):
            return True
        if shape in map(_shape, attempt.other_requests):
            return False
        if texts in map(carried_by, own):
            return True
        has_payload = any(plan.preserving.contains(plan.payload, text) for text in (*texts, *shape.texts))
        if texts in self._others or not has_payload:
            return False
        has_more_turns = any(set(carried_by(each)) <= set(texts) for each in own if each)
        if has_more_turns or (arrival.request and arrival.request.model != self._model):
            return True
        # The candidate got the payload inside other text: a gateway's first try, unless it was grading.
        is_earlier = any(arrival.line < each.line for each in arrivals)
        is_another_probes = self._logged_texts.issuperset(texts)
        return is_earlier and not is_another_probes and not self._quotes_an_answer(arrival, plan.payload)

    def _quotes_an_answer(self, arrival: Arrival, payload: str) -> bool:
        text = collapse_whitespace(" ".join(_shape(arrival.request).texts))
        earlier = (said_in(each.reply) for each in self._answers[payload] if each.line < arrival.line)
        return any(part[:_OPENING] in text for said in earlier for part in said if part)

    def _verdict(self, reply: Reply, attempt: Attempt) -> Verdict | None:
        """That of the same reply to the same request. Another seed's failure is not this trial's."""
        said, calls = said_in(reply), attempt.seen.calls
        same = [call for call in reversed(calls) if said_in(call.reply) == said]
        same += (each for call in calls for each in self._passes.get((_shape(call.request), said), ()))
        return next((call.verdict for call in same if said and _holds(call.reply, reply)), None)
