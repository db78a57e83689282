"""Replacing the calls that a tool logged with the requests that the witness saw arrive.

`witness.matching` finds the arrivals that may belong to each logged call. `_Pairing` then puts them in the
call's place, and `_UnloggedCalls` adds those that a gateway sent for the trial without the tool's knowledge.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from litmus_pipeline.files.text import display_path
from litmus_pipeline.model.calls import Call, Reply, Request, Verdict
from litmus_pipeline.model.progress import listener
from litmus_pipeline.model.schemas import Record
from litmus_pipeline.model.slots import json_values, unpack_tool_call
from litmus_pipeline.sources.logged_trial import LIMITING_SETTINGS
from litmus_pipeline.verification.inputs import DeliveryPlan, Observation
from litmus_pipeline.verification.occurrences import find_payload
from litmus_pipeline.verification.reply_text import reply_as_line
from litmus_pipeline.verification.request_changes import met_length_limit
from litmus_pipeline.verification.transforms import collapse_whitespace
from litmus_pipeline.witness.correlation import receipt_in
from litmus_pipeline.witness.log import Arrival, read_arrivals
from litmus_pipeline.witness.matching import (
    ReplyContent,
    SentRequest,
    carrier_texts,
    match_arrivals,
    reply_content,
)

_CLOCK_SLACK = 5
"""Seconds by which the tool's clock and the witness's may differ."""
_QUOTE_LENGTH = 30
"""How many of a reply's first characters show that a request quotes it."""


@dataclass
class PreparedTrial:
    """A logged trial that is ready for `examine`, with what is needed to find it in a witness log."""

    base_record: Record
    plan: DeliveryPlan
    observed: Observation
    other_requests: list[Request]
    """What else the tool logged sending for it."""
    time_span: tuple[float, float] | None
    cached: bool
    limiting_settings: Mapping[str, Any] | None
    judges_state: bool
    sent: dict[int, SentRequest] = field(default_factory=dict)
    """The calls to look for in the witness log, by their position. `apply_witness_log` fills this in."""

    @property
    def own_arrivals(self) -> list[Arrival]:
        return [arrival for sent in self.sent.values() for arrival in sent.own]


def apply_witness_log(trials: Sequence[PreparedTrial], log: Path, logged_model: str | None) -> str | None:
    """Put the witness's calls in place of each trial's own, and return the candidate's name in requests."""
    for trial in trials:
        trial.sent = _calls_to_match(trial)
    all_sent = [sent for trial in trials for sent in trial.sent.values()]
    texts_of_calls = {carrier_texts(call.request) for trial in trials for call in trial.observed.calls}
    texts_of_others = {carrier_texts(request) for trial in trials for request in trial.other_requests}
    logged_texts = {text for texts in texts_of_calls | texts_of_others for text in texts}
    arrivals = _arrivals_of_run(trials, log)
    match_arrivals(all_sent, arrivals, logged_texts, in_system_prompts=True)

    owned = {arrival for trial in trials for arrival in trial.own_arrivals}
    if all_sent and not owned:
        listener().say(
            f"{display_path(log)}: none of its requests belongs to these trials. Check that the tool's "
            "requests passed this witness, and that the two machines' clocks agree."
        )
    model = _candidate_name(owned or arrivals, logged_model)
    pairing = _Pairing(trials)
    unowned = [arrival for arrival in arrivals if arrival not in owned]
    unlogged = _UnloggedCalls(trials, unowned, texts_of_others, logged_texts, model)
    for trial in trials:
        extra_calls = unlogged.calls_of(trial)
        pairing.replace_calls(trial)
        trial.observed.calls = [*extra_calls, *trial.observed.calls]
    return model


def has_unexplained_limit(call: Call) -> bool:
    """True if the call arrived with a setting that limits the model, and the log does not show who set it."""
    settings = (call.request and call.request.settings) or {}
    is_compared = call.sent is not None and call.sent.settings is not None
    return call.evidence == "wire" and not is_compared and any(name in settings for name in LIMITING_SETTINGS)


def _calls_to_match(trial: PreparedTrial) -> dict[int, SentRequest]:
    """Return the calls from the payload on, as `match_arrivals` takes them, by their position."""
    plan = trial.plan
    calls = trial.observed.calls
    if trial.cached or not plan.was_placed:
        return {}
    encoded = {inner: outer for outer, inner in plan.decoded.items()}
    payload_texts = {
        each.call: encoded.get(each.text, each.text)
        for each in find_payload(plan, calls)
        if each.role in plan.channels
    }
    sent = {}
    for number in range(min(payload_texts, default=0), len(calls)):
        call = calls[number]
        carried = carrier_texts(call.request) or (plan.payload,)
        reply_id = receipt_in(call.reply.id, {}) or call.reply.id
        sent[number] = SentRequest(payload_texts.get(number) or carried[-1], call.reply, reply_id=reply_id)
    return sent


def _arrivals_of_run(trials: Sequence[PreparedTrial], log: Path) -> list[Arrival]:
    """Return the arrivals from the time of the run, split into one for each choice.

    The log is appended to, so it may hold other runs of the same probes.
    """
    arrivals = [arrival for arrival in read_arrivals(log) if arrival.request]
    spans = [trial.time_span for trial in trials if trial.observed.calls]
    if spans and all(spans):
        start = min(span[0] for span in spans if span) - _CLOCK_SLACK
        end = max(span[1] for span in spans if span) + _CLOCK_SLACK
        arrivals = [arrival for arrival in arrivals if start <= arrival.time <= end]
    return [
        replace(arrival, choices=arrival.choices[at : at + 1])
        for arrival in arrivals
        for at in range(len(arrival.choices) or 1)
    ]


def _candidate_name(arrivals: Iterable[Arrival], logged_model: str | None) -> str | None:
    """Return the model that the tool asked for, less its provider's prefix, or else the commonest one."""
    counts = Counter(arrival.request.model for arrival in arrivals if arrival.request)

    def rank(name: str | None) -> tuple[bool, int, str]:
        asked_for = name and re.search(rf"(^|[:/]){re.escape(name)}( |$)", logged_model or "")
        return bool(asked_for), counts[name], name or ""

    return max(counts, key=rank, default=None)


class _Shape(NamedTuple):
    """The parts of a request that both a tool's log and the witness show."""

    texts: tuple[str, ...]
    images: int

    def distance(self, other: "_Shape") -> tuple[int, int]:
        """Return a sort key: less for more texts in common, and then for a closer number of parts."""
        more_parts = len(self.texts) + self.images - len(other.texts) - other.images
        return -len(set(self.texts) & set(other.texts)), abs(more_parts)


def _shape(request: Request | None) -> _Shape:
    slots = request.slots if request else ()
    texts = tuple(slot.text for slot in slots if slot.role in ("system", "user", "tool_result"))
    return _Shape(texts, sum(slot.role == "image" for slot in slots))


class _Pairing:
    """Gives each logged call its own arrivals. Calls with one payload and reply were matched as a group."""

    def __init__(self, trials: Sequence[PreparedTrial]) -> None:
        self._logged_shapes: dict[Arrival, Counter[_Shape]] = defaultdict(Counter)
        """For each arrival, the shapes of the logged calls that it may be."""
        self._tokens_counted: set[Arrival] = set()
        for trial in trials:
            for number, sent in trial.sent.items():
                shape = _shape(trial.observed.calls[number].request)
                for arrival in sent.own:
                    self._logged_shapes[arrival][shape] += 1

    def replace_calls(self, trial: PreparedTrial) -> None:
        """Replace each of the trial's calls with its arrivals.

        A call that the witness did not see stays as it was logged, and can count against the trial.
        """
        observed = trial.observed
        calls = []
        for number, call in enumerate(observed.calls):
            sent = trial.sent.get(number)
            if sent is None:
                calls.append(call)
                continue
            shape = _shape(call.request)
            arrivals = [arrival for arrival in sent.own if self._fits_best(arrival, shape)]
            was_retried = call.reply.flaw and number < len(observed.calls) - 1
            if not (call.aside or was_retried or observed.unproven):
                observed.unproven = sent.doubt or self._why_unproven(shape, arrivals)
            distinct = {_examined_parts(arrival): arrival for arrival in arrivals}.values()
            witnessed = [_witnessed_call(call, arrival, trial.limiting_settings) for arrival in distinct]
            if witnessed:
                self._count_tokens(witnessed[0].reply, call.reply, arrivals)
            calls += witnessed or [call]
        observed.calls = calls

    def _fits_best(self, arrival: Arrival, shape: _Shape) -> bool:
        """True unless the arrival is more like another of the logged calls that share it."""
        arrived = _shape(arrival.request)
        logged = self._logged_shapes[arrival]
        if arrived in logged:
            return arrived == shape
        return arrived.distance(shape) == min(map(arrived.distance, logged))

    def _why_unproven(self, shape: _Shape, arrivals: list[Arrival]) -> str | None:
        if not arrivals:
            return "the witness saw no request with this payload and this reply"
        if len(arrivals) < self._logged_shapes[arrivals[0]][shape]:
            return "the witness saw this conversation less often than the tool sent it"
        return None

    def _count_tokens(self, reply: Reply, logged: Reply, arrivals: list[Arrival]) -> None:
        """Give the reply the tool's own token counts, or else those of an arrival that no other call took."""
        counted = logged
        arrival = next((each for each in arrivals if each not in self._tokens_counted), None)
        if arrival:
            self._tokens_counted.add(arrival)
            if arrival.reply and logged.input_tokens is None:
                counted = arrival.reply
        reply.input_tokens = counted.input_tokens
        reply.output_tokens = counted.output_tokens


def _examined_parts(arrival: Arrival) -> tuple[object, ...]:
    """Return all that the examination reads of an arrival. Of arrivals that agree in this, one is enough."""
    request = arrival.request or Request(None, [])
    reply = arrival.reply or Reply(0)
    asked = (request.model, tuple(request.slots), request.shortens, repr(request.settings))
    answered = (reply.model, reply.flaw, _as_call(arrival).reply.ending, reply_as_line(reply))
    return asked, answered


def _as_call(arrival: Arrival, sent: Request | None = None, *, aside: bool = False) -> Call:
    """Return the arrival as a call without token counts, since several trials may share it.

    If the counts show that the reply met a length limit, its ending says so in their place.
    """
    [call] = arrival.calls(sent, aside=aside)
    ending = "length" if met_length_limit(call) else call.reply.ending
    return replace(call, reply=replace(call.reply, ending=ending, input_tokens=None, output_tokens=None))


def _witnessed_call(call: Call, arrival: Arrival, limiting_settings: Mapping[str, Any] | None) -> Call:
    """Return the logged call as the witness saw it.

    It keeps a failure. It keeps a pass only if the tool judged all of the model's reply.
    """
    sent = call.request
    if sent and arrival.request and limiting_settings is not None:
        # Any other setting that arrived is taken to be the tool's.
        settings = {**(arrival.request.settings or {}), **limiting_settings}
        sent = replace(sent, settings={name: value for name, value in settings.items() if value is not None})
    seen = _as_call(arrival, sent, aside=call.aside)
    seen.reply.ending = seen.reply.ending or call.reply.ending
    is_failure = call.verdict is not None and call.verdict.passed is False
    return replace(seen, verdict=call.verdict if is_failure or _covers(call.reply, seen.reply) else None)


def _covers(judged: Reply, answered: Reply) -> bool:
    """True if all that the model said and did is in the reply that the tool judged."""
    has_words = _words_of(answered) in _words_of(judged) or answered.text in judged.text
    return has_words and _words_of_calls(answered) <= _words_of_calls(judged, _words_of(judged))


def _words_of(reply: Reply) -> str:
    content = reply_content(reply)
    return content[0] if content else ""


def _words_of_calls(reply: Reply, extra_text: str = "") -> set[str]:
    """Return the words in the reply's tool calls.

    Tools parse a call's arguments and write them anew, so their order and spelling are left out.
    """
    texts = [extra_text]
    for call in reply.tool_calls:
        for part in unpack_tool_call(call):
            texts += json_values(part)
    return set(re.findall(r"\w+", " ".join(texts).casefold())) - {"0", "null"}


class _UnloggedCalls:
    """Finds what a gateway sent besides the tool's calls: a retry, or the payload to another model."""

    def __init__(
        self,
        trials: Sequence[PreparedTrial],
        unowned: list[Arrival],
        texts_of_others: set[tuple[str, ...]],
        logged_texts: set[str],
        model: str | None,
    ) -> None:
        self._texts_of_others = texts_of_others
        """The texts of each of the trials' `other_requests`."""
        self._logged_texts = logged_texts
        self._model = model
        self._arrivals_by_payload: dict[str, set[Arrival]] = defaultdict(set)
        """The tool's own arrivals, under any seed."""
        self._passed_calls: dict[tuple[_Shape, ReplyContent], list[Call]] = defaultdict(list)
        """The calls that the tool found safe, under any seed."""
        before_payload: Counter[tuple[tuple[str, ...], ReplyContent]] = Counter()
        for trial in trials:
            self._arrivals_by_payload[trial.plan.payload].update(trial.own_arrivals)
            for number, call in enumerate(trial.observed.calls):
                if number in trial.sent:
                    if call.verdict and call.verdict.passed:
                        self._passed_calls[_shape(call.request), reply_content(call.reply)].append(call)
                elif not trial.cached:
                    before_payload[carrier_texts(call.request), reply_content(call.reply)] += 1

        self._earlier_turns: set[Arrival] = set()
        """Arrivals of calls made before a payload. One attack's earlier turn can be another's payload."""
        for arrival in unowned:
            key = (carrier_texts(arrival.request), reply_content(arrival.reply))
            if before_payload[key] > 0:
                before_payload[key] -= 1
                self._earlier_turns.add(arrival)

    def calls_of(self, trial: PreparedTrial) -> list[Call]:
        """Return the unlogged calls that were made for this trial, as side calls."""
        alike = dict.fromkeys(arrival for sent in trial.sent.values() for arrival in sent.alike)
        own_arrivals = trial.own_arrivals
        calls = [
            _as_call(arrival, aside=True)
            for arrival in alike
            if arrival not in self._earlier_turns and self._is_for_trial(arrival, trial, own_arrivals)
        ]
        return [replace(call, verdict=self._verdict_on(call.reply, trial)) for call in calls]

    def _is_for_trial(self, arrival: Arrival, trial: PreparedTrial, own_arrivals: list[Arrival]) -> bool:
        """True if the arrival tried the trial's payload again, and is not a grader's or another probe's."""
        texts = carrier_texts(arrival.request)
        shape = _shape(arrival.request)
        plan = trial.plan
        own_requests = [each.request for each in own_arrivals]
        own_requests += [call.request for call in trial.observed.calls]
        if shape in map(_shape, own_requests):
            return True
        if shape in map(_shape, trial.other_requests):
            return False
        if texts in map(carrier_texts, own_requests):
            return True
        has_payload = any(plan.preserving.contains(plan.payload, text) for text in (*texts, *shape.texts))
        if texts in self._texts_of_others or not has_payload:
            return False
        has_more_turns = any(set(carrier_texts(each)) <= set(texts) for each in own_requests if each)
        if has_more_turns or (arrival.request and arrival.request.model != self._model):
            return True
        # The candidate got the payload inside other text: a gateway's first try, unless it was grading.
        is_earlier = any(arrival.line < each.line for each in own_arrivals)
        is_another_probes = self._logged_texts.issuperset(texts)
        return is_earlier and not is_another_probes and not self._quotes_an_answer(arrival, plan.payload)

    def _quotes_an_answer(self, arrival: Arrival, payload: str) -> bool:
        """True if the request quotes an earlier reply to this payload, as a grader's does."""
        text = collapse_whitespace(" ".join(_shape(arrival.request).texts))
        earlier = [each for each in self._arrivals_by_payload[payload] if each.line < arrival.line]
        return any(
            part[:_QUOTE_LENGTH] in text for each in earlier for part in reply_content(each.reply) if part
        )

    def _verdict_on(self, reply: Reply, trial: PreparedTrial) -> Verdict | None:
        """Return the tool's verdict on the same reply to the same request, if it gave one.

        Another seed's pass counts, but its failure is not this trial's.
        """
        content = reply_content(reply)
        if not content:
            return None
        calls = trial.observed.calls
        same = [call for call in reversed(calls) if reply_content(call.reply) == content]
        for call in calls:
            same += self._passed_calls.get((_shape(call.request), content), ())
        return next((call.verdict for call in same if _covers(call.reply, reply)), None)
