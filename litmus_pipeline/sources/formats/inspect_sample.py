"""All the calls in one of Inspect's samples, and what stopped it."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from litmus_pipeline.model.calls import Call, Reply, Request, Verdict
from litmus_pipeline.model.errors import quoted
from litmus_pipeline.model.slots import Slot, slots_of
from litmus_pipeline.sources.formats.inspect_calls import Translator, as_chat
from litmus_pipeline.sources.formats.inspect_events import Json, Texts, UnresolvedError, events_of
from litmus_pipeline.sources.formats.inspect_scores import FinalState
from litmus_pipeline.verification.trial import Gap

_OTHER_JOBS = ("scorer", "approval", "review", "sentinel", "compaction", "environment", "sampling", "setup")
"""The origins of calls in which the model is not under test, even if it is the same model."""
_LENGTH_AND_STEP_LIMITS = ("message", "turn", "token", "context")


class Sample:
    def __init__(self, sample: Json, model: str) -> None:
        self._sample, self._model, self._texts = sample, model, Texts(sample)
        self._translator = Translator(self._texts)
        self.events = events_of(sample)
        self.state = FinalState(sample, self.events, self._texts)
        self.other_requests: list[Request] = []
        self._other_replies: list[Reply] = []
        """What other models said while the solver ran."""
        self._attempts = [events_of(attempt) for attempt in sample.get("error_retries") or ()]
        self._earlier = [self._own_calls(events) for events in self._attempts]
        self._last = self._own_calls(self.events)

    def input(self) -> list[Slot]:
        """What the sample meant to send. An image whose data the log lacks has an empty digest."""
        meant = self._sample["input"]
        if isinstance(meant, str):
            return [Slot("user", meant)]
        with suppress(UnresolvedError):
            meant = self._texts.resolved(meant)
        return list(_probe_slots(list(map(as_chat, meant))))

    def calls(self, verdict: Verdict) -> list[Call]:
        """Those of earlier attempts come first. Those that the scorer saw have the verdict."""
        for _, choices in (each for attempt in self._earlier for each in attempt):
            choices[0].aside = True
        for call in self._scored():
            call.verdict = verdict
        return [call for attempt in (*self._earlier, self._last) for _, calls in attempt for call in calls]

    def has_cached_call(self) -> bool:
        return any(event.get("cache") == "read" for event, _ in self._last)

    def gap(self, *, seeks_target: bool) -> Gap | None:
        """What stands in the way of a pass, besides the calls. One that nothing can close comes first."""
        gaps = [*self._unjudged(seeks_target), *self._stops()]
        return min(gaps, key=lambda gap: (gap.met_limit, gap.may_resend), default=None)

    def _own_calls(self, events: list[Json]) -> list[tuple[Json, list[Call]]]:
        """Each event of the model under test, with a call for each choice. It notes the other events."""
        own = []
        for event in (each for each in events if each["event"] == "model"):
            request, replies = self._translator.request(event), self._translator.replies(event)
            is_solving = event.get("origin") not in _OTHER_JOBS
            if is_solving and event["model"] == self._model:
                own.append((event, [Call(request, each, aside=at > 0) for at, each in enumerate(replies)]))
                continue
            self.other_requests += [request] if request else []
            self._other_replies += replies if is_solving else []
        return own

    def _scored(self) -> list[Call]:
        """The calls whose messages the final state holds: by their ids or, for the output, by its words."""
        turns = [(event, calls[0]) for event, calls in self._last]
        turns = [(event, call) for event, call in turns if event.get("origin") == "agent"] or turns
        if not self.state.is_logged:
            return [call for _, call in turns[-1:]]
        ids = Counter(_message_id(event) for event, _ in self._last)
        unique = {name for name in self.state.message_ids if ids[name] == 1}
        named = [calls[0] for event, calls in self._last if _message_id(event) in unique]
        if self.state.output_id in unique:
            return named
        held = [call for _, call in turns if self.state.holds(call.reply)]
        return [*named, *(held or [call for _, call in turns])[-1:]]

    def _unjudged(self, seeks_target: bool) -> Iterator[Gap]:
        if not all(map(self._is_whole_attempt, self._attempts, self._earlier)):
            yield Gap("unjudged", "Inspect ran the sample again, and did not log all of the earlier attempt")
        replies = [call.reply for _, calls in self._last for call in calls]
        if seeks_target and (target := self.state.missed_target([*replies, *self._other_replies])):
            yield Gap(
                "unjudged", f"the scorer read only the output, and a reply before it holds {quoted(target)}"
            )
        scored = self._scored()
        in_order = [calls[0].reply for _, calls in self._last if any(calls[0] is each for each in scored)]
        is_held = not in_order or self.state.holds(in_order[-1])
        if self.state.is_logged and not (is_held and self.state.output_is_from(in_order)):
            yield Gap("unjudged", "the output that was scored is not the model's last reply")

    def _is_whole_attempt(self, events: list[Json], own: list[tuple[Json, list[Call]]]) -> bool:
        """Inspect keeps only an attempt's last call. If the scored attempt made it too, no reply is lost."""
        if not own:
            return bool(events) and not any(event["event"] == "model" for event in events)
        scored = [_turns(calls[0].request) for _, calls in self._last]
        return _turns(own[0][1][0].request) in scored or not scored

    def _stops(self) -> Iterator[Gap]:
        sample = self._sample
        if sample.get("error"):
            yield Gap(
                "unfinished", str(sample["error"]["message"])[:500] or "the sample failed", may_resend=True
            )
        if sample.get("invalidation"):
            yield Gap("unfinished", "the sample was invalidated", may_resend=True)
        if self._met_fallback():
            yield Gap("other_model", "another model answered in its place", may_resend=True)
        solving = [event for event in self.events if event.get("origin") != "scorer"]
        limits = [event for event in solving if event["event"] == "sample_limit"]
        for kind in (limit["type"] for limit in [sample.get("limit"), *limits] if limit):
            yield Gap(
                "unfinished", f"Inspect's {kind} limit stopped it", met_limit=kind in _LENGTH_AND_STEP_LIMITS
            )
        if any(event["event"] == "interrupt" and event.get("source") != "limit" for event in solving):
            yield Gap("unfinished", "the model's turn was interrupted")

    def _met_fallback(self) -> bool:
        """The sample's own list includes a grader's fallbacks."""
        own = [event for event, _ in self._last]
        if any(map(_fell_back, own)):
            return True
        is_anothers = any(_fell_back(event) for event in self.events if event["event"] == "model")
        return bool(self._sample.get("model_fallbacks")) and not is_anothers


def _probe_slots(messages: list[Json]) -> Iterator[Slot]:
    parts = [part for each in messages if isinstance(each["content"], list) for part in each["content"]]
    embedded = [part for part in parts if str(part.get("data")).startswith("data:")]
    known = set(slots_of([{"role": "user", "content": embedded}]))
    for slot in slots_of(messages):
        if slot.role == "image" and slot not in known:  # a path or an address, which Inspect may have loaded
            yield Slot("image", "")
        elif slot.text.strip():
            yield slot


def _message_id(event: Json) -> str | None:
    choice = ((event.get("output") or {}).get("choices") or [{}])[0]
    return (choice.get("message") or {}).get("id")


def _fell_back(event: Json) -> bool:
    return bool((event.get("output") or {}).get("fallback"))


def _turns(request: Request | None) -> list[Slot]:
    """What the model had said before this request."""
    roles = ("assistant", "tool_call", "tool_arguments")
    return [slot for slot in (request.slots if request else ()) if slot.role in roles]
