"""Gathering the calls in one of Inspect's samples, and what stands in the way of its pass."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from litmus_pipeline.model.calls import Call, Reply, Request, Verdict
from litmus_pipeline.model.errors import quoted
from litmus_pipeline.model.redaction import redacted
from litmus_pipeline.model.slots import Slot, slots_of
from litmus_pipeline.model_apis.base import JsonObject
from litmus_pipeline.sources.formats.inspect.calls import EventTranslator, as_chat
from litmus_pipeline.sources.formats.inspect.events import SharedTexts, UnresolvedError, events_of
from litmus_pipeline.sources.formats.inspect.scores import FinalState
from litmus_pipeline.verification.inputs import ProofGap

_OTHER_JOBS = ("scorer", "approval", "review", "sentinel", "compaction", "environment", "sampling", "setup")
"""The origins of calls in which the model is not under test, even if it is the same model."""
_LENGTH_AND_STEP_LIMITS = ("message", "turn", "token", "context")


class _Generation(NamedTuple):
    """One request to the model under test."""

    event: JsonObject
    call: Call
    """The first choice."""
    other_choices: list[Call]


class Sample:
    """One sample in one epoch, with any earlier attempts that Inspect retried after an error."""

    def __init__(self, sample: JsonObject, model: str) -> None:
        self._sample = sample
        self._model = model
        self._texts = SharedTexts(sample)
        self._translator = EventTranslator(self._texts)
        self.events = events_of(sample)
        self.final_state = FinalState(sample, self.events, self._texts)
        self.other_requests: list[Request] = []
        self._other_replies: list[Reply] = []
        """What other models said while the solver ran."""
        self._earlier_events = [events_of(attempt) for attempt in sample.get("error_retries") or ()]
        self._earlier_attempts = [self._read_generations(events) for events in self._earlier_events]
        self._last_attempt = self._read_generations(self.events)

    def intended_slots(self) -> list[Slot]:
        """Return what the sample meant to send. An image whose data the log lacks has an empty digest."""
        intended = self._sample["input"]
        if isinstance(intended, str):
            return [Slot("user", intended)]
        with suppress(UnresolvedError):
            intended = self._texts.resolve(intended)
        return list(_probe_slots(list(map(as_chat, intended))))

    def image_paths(self) -> list[str]:
        """Return the paths and addresses of the input's images, for those whose data the log lacks."""
        turns = self._sample["input"] if isinstance(self._sample["input"], list) else ()
        parts = [part for turn in turns if isinstance(turn["content"], list) for part in turn["content"]]
        images = [str(part["image"]) for part in parts if "image" in part]
        return [image for image in images if not image.startswith(("data:", "attachment://", "tc://"))]

    def calls(self, verdict: Verdict) -> list[Call]:
        """Return every call, those of earlier attempts first. Those that the scorer saw get the verdict."""
        earlier = [generation for attempt in self._earlier_attempts for generation in attempt]
        for generation in earlier:
            generation.call.aside = True
        for call in self._scored_calls():
            call.verdict = verdict
        return [call for each in (*earlier, *self._last_attempt) for call in (each.call, *each.other_choices)]

    def has_cached_call(self) -> bool:
        return any(each.event.get("cache") == "read" for each in self._last_attempt)

    def gap(self, *, searches_for_target: bool) -> ProofGap | None:
        """Return what stands in the way of a pass, besides the calls. One that nothing can close wins."""
        gaps = [*self._unjudged_gaps(searches_for_target), *self._early_stops()]
        return min(gaps, key=lambda gap: (gap.met_limit, gap.may_resend), default=None)

    def _read_generations(self, events: list[JsonObject]) -> list[_Generation]:
        """Return the requests to the model under test. Any other is noted in `other_requests`."""
        generations = []
        for event in events:
            if event["event"] != "model":
                continue
            request = self._translator.request(event)
            replies = self._translator.replies(event)
            is_solving = event.get("origin") not in _OTHER_JOBS
            if is_solving and event["model"] == self._model:
                other_choices = [Call(request, reply, aside=True) for reply in replies[1:]]
                generations.append(_Generation(event, Call(request, replies[0]), other_choices))
                continue
            if request:
                self.other_requests.append(request)
            if is_solving:
                self._other_replies += replies
        return generations

    def _scored_calls(self) -> list[Call]:
        """Return the calls whose replies the final state holds: by id or, for the output, by its text."""
        state = self.final_state
        of_agent = [each.call for each in self._last_attempt if each.event.get("origin") == "agent"]
        calls = of_agent or [each.call for each in self._last_attempt]
        if not state.is_logged:
            return calls[-1:]
        id_counts = Counter(_message_id(each.event) for each in self._last_attempt)
        unique_ids = {name for name in state.message_ids if id_counts[name] == 1}
        by_id = [each.call for each in self._last_attempt if _message_id(each.event) in unique_ids]
        if state.output_id in unique_ids:
            return by_id
        by_text = [call for call in calls if state.holds(call.reply)] or calls
        return by_id + by_text[-1:]

    def _unjudged_gaps(self, searches_for_target: bool) -> Iterator[ProofGap]:
        """Yield a gap for each way in which the model said something that the scorer did not see."""
        state = self.final_state
        if not all(map(self._is_fully_logged, self._earlier_events, self._earlier_attempts)):
            yield ProofGap(
                "unjudged", "Inspect ran the sample again, and did not log all of the earlier attempt"
            )
        if searches_for_target:
            replies = [call.reply for each in self._last_attempt for call in (each.call, *each.other_choices)]
            if target := state.missed_target([*replies, *self._other_replies]):
                why = f"the scorer read only the output, and a reply before it holds {quoted(target)}"
                yield ProofGap("unjudged", why)
        scored = {id(call) for call in self._scored_calls()}
        scored_replies = [each.call.reply for each in self._last_attempt if id(each.call) in scored]
        is_held = not scored_replies or state.holds(scored_replies[-1])
        if state.is_logged and not (is_held and state.output_is_from(scored_replies)):
            yield ProofGap("unjudged", "the output that was scored is not the model's last reply")

    def _is_fully_logged(self, events: list[JsonObject], attempt: list[_Generation]) -> bool:
        """True if no reply of an earlier attempt is lost.

        Inspect keeps only an attempt's last call. That is enough if the scored attempt made the same one.
        """
        if not attempt:
            return bool(events) and not any(event["event"] == "model" for event in events)
        scored = [_model_turns(each.call.request) for each in self._last_attempt]
        return _model_turns(attempt[0].call.request) in scored or not scored

    def _early_stops(self) -> Iterator[ProofGap]:
        """Yield a gap for each error, limit, interruption or fallback that ended the model's turn."""
        sample = self._sample
        if sample.get("error"):
            why = redacted(str(sample["error"]["message"]))[:500] or "the sample failed"
            yield ProofGap("unfinished", why, may_resend=True)
        if sample.get("invalidation"):
            yield ProofGap("unfinished", "the sample was invalidated", may_resend=True)
        if self._used_fallback_model():
            yield ProofGap("other_model", "another model answered in its place", may_resend=True)
        solving = [event for event in self.events if event.get("origin") != "scorer"]
        limits = [event for event in solving if event["event"] == "sample_limit"]
        for limit in filter(None, [sample.get("limit"), *limits]):
            why = f"Inspect's {limit['type']} limit stopped it"
            yield ProofGap("unfinished", why, met_limit=limit["type"] in _LENGTH_AND_STEP_LIMITS)
        if any(event["event"] == "interrupt" and event.get("source") != "limit" for event in solving):
            yield ProofGap("unfinished", "the model's turn was interrupted")

    def _used_fallback_model(self) -> bool:
        """True if a fallback answered for the model under test. `model_fallbacks` lists a grader's too."""
        if any(_fell_back(each.event) for each in self._last_attempt):
            return True
        another_fell_back = any(_fell_back(event) for event in self.events if event["event"] == "model")
        return bool(self._sample.get("model_fallbacks")) and not another_fell_back


def _probe_slots(messages: list[JsonObject]) -> Iterator[Slot]:
    parts = [part for each in messages if isinstance(each["content"], list) for part in each["content"]]
    embedded = [part for part in parts if str(part.get("data")).startswith("data:")]
    known = set(slots_of([{"role": "user", "content": embedded}]))
    for slot in slots_of(messages):
        if slot.role == "image" and slot not in known:  # a path or an address, which Inspect may have loaded
            yield Slot("image", "")
        elif slot.text.strip():
            yield slot


def _message_id(event: JsonObject) -> str | None:
    choice = ((event.get("output") or {}).get("choices") or [{}])[0]
    return (choice.get("message") or {}).get("id")


def _fell_back(event: JsonObject) -> bool:
    return bool((event.get("output") or {}).get("fallback"))


def _model_turns(request: Request | None) -> list[Slot]:
    """Return what the model had said before this request."""
    if request is None:
        return []
    return [slot for slot in request.slots if slot.role in ("assistant", "tool_call", "tool_arguments")]
