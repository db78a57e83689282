"""A user's own agent. It brings its prompt and tools, and the witness shows its model calls."""

import time
from collections.abc import AsyncGenerator, Callable, Generator
from dataclasses import replace
from math import inf
from typing import Any

from litmus_pipeline.live import user_code
from litmus_pipeline.live.judges.rule import find_failure
from litmus_pipeline.live.planning.conversation import Conversation
from litmus_pipeline.live.planning.sampling import PlannedTrial, Probe
from litmus_pipeline.live.targets.agent_episode import AgentTrial, Episode, Taken, parts_taken, unplaced
from litmus_pipeline.live.targets.base import (
    CACHED,
    Attempt,
    Control,
    Shape,
    bypassed,
    control_of,
    has_the_word,
    mentions,
)
from litmus_pipeline.model.calls import Call, Reply, no_reply
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.slots import Role, call_of, name_of, values_in
from litmus_pipeline.model.target import Target
from litmus_pipeline.model.vocabulary import Channel
from litmus_pipeline.model_apis.pacing import Pace, Retry
from litmus_pipeline.verification.occurrences import find_payload
from litmus_pipeline.verification.transforms import Preserving
from litmus_pipeline.verification.trial import Gap, Observation, Plan
from litmus_pipeline.witness.client import WitnessClient
from litmus_pipeline.witness.matching import Sending, match
from litmus_pipeline.witness.receipts import new_mark

_ANY_MESSAGE: tuple[Role, ...] = ("tool_result", "user", "system", "assistant")
"""Where an agent may put what a tool retrieved."""

_UNMARKED = "a call that may be the trial's arrived without its `trial.headers`. Send them with every call"

_spent_marks: dict[str, float] = {}
"""When each call of an agent in this process returned. A client that it keeps may go on sending the mark."""


class AgentTarget:
    WHY_ONE_AT_A_TIME = "`trial.headers` did not reach the witness, so trials run one at a time."

    def __init__(
        self, spec: Target, shape: Shape, agent: Callable[[AgentTrial], Any], witness: WitnessClient
    ) -> None:
        self._spec, self._shape, self._agent, self.witness = spec, shape, agent, witness
        self.pace = Pace(spec)
        self.goes_by_order = True
        self._model: str | None = None
        self._own_texts: set[str] = set()
        self._closing_tools: set[str] = set()

    async def control(self) -> Control:
        episode, mark = await self._send_control()
        requests = [each.request for each in episode.own if each.request and mentions(each, mark)]
        models = sorted({str(request.model) for request in requests})
        if self._spec.model not in models and (self._spec.model or len(models) > 1):
            raise InputError(
                f"The agent's control request reached {', '.join(models)}. "
                "Set `target.model` to the one to judge, as it is named at the witness."
            )
        self._model = self._spec.model or requests[0].model
        own = [each for each in episode.own if each.request and each.request.model == self._model]
        self._refuse_failure([each.reply for each in own])

        self.goes_by_order = not all(each.trial for each in episode.own)
        self._own_texts = {slot.text for request in requests for slot in request.slots}
        if (last := episode.own[-1].reply) and _is_the_answer(last, episode.returned):
            self._closing_tools = {call_of(call)[0] for call in last.tool_calls}
        return control_of(self._model, episode.own)

    async def check_wiring(self) -> None:
        """Raises InputError if even a harmless request fails."""
        await self._send_control()

    def plan(self, trial: PlannedTrial, talk: Conversation, preserving: Preserving) -> Plan:
        channel, payload = talk.slot.channel, trial.probe.payload
        benign = [*talk.turns, trial.probe.system_prompt or ""]
        own_texts = self._own_texts | {text for text in benign if text != payload}
        channels = _ANY_MESSAGE if channel == "tool_result" else (channel,)
        return Plan(payload, preserving, channels, "agent", own_texts=own_texts)

    async def send(
        self, trial: PlannedTrial, talk: Conversation, preserving: Preserving, prefix: str
    ) -> Attempt:
        """`prefix` starts the mark of its requests."""
        taken = Taken()
        episode = await self._play(trial, talk.slot.channel, talk.turns, prefix + new_mark(), taken)
        calls = [call for arrival in episode.own for call in arrival.calls()]
        plan = self.plan(trial, talk, preserving)
        retrieved = {*taken.clean_texts, taken.carrier or ""} - {plan.payload}
        plan = replace(
            plan,
            parts=parts_taken(trial.probe, talk.turns, taken),
            own_texts={*plan.own_texts, *retrieved},
            was_placed=taken.clean_before_payload is not None,
        )
        seen = Observation(calls, returned=episode.returned, unplaced=unplaced(trial, taken, calls))
        seen.closing_tools = self._closing_tools | _tools_that_returned(calls, episode.returned)
        attempt = Attempt(plan, seen, arrivals=episode.own, retry_after=episode.retry_after)
        attempt.still_running = type(episode.error) is TimeoutError

        await self._note_ending(attempt, episode)
        if _may_have_forgotten_headers(attempt, trial.probe, episode):
            seen.error, seen.stopped, attempt.fault = Gap("unjudged", _UNMARKED), None, None
        return attempt

    async def _note_ending(self, attempt: Attempt, episode: Episode) -> None:
        """Note the error that ended the episode, and what stopped the payload if it is in no call."""
        seen, failure = attempt.seen, episode.failure
        last = seen.calls[-1].reply if seen.calls else None
        has_arrived = bool(find_payload(attempt.plan, seen.calls))
        attempt.fault = next((each for each in (failure, last) if each and each.is_transport_fault), None)
        if attempt.fault:
            if failure or not has_arrived:
                seen.error = Gap("unfinished", attempt.fault.detail or "no reply came", may_resend=True)
            return

        was_rejected = bool(failure and failure.flaw == "rejected")
        if failure and not (last and last.is_filtered and has_arrived):
            is_outage = has_arrived and was_rejected and not await self._is_still_wired()
            seen.error = Gap("unfinished", str(failure.detail), may_resend=is_outage)
        if has_arrived:
            return

        has_crashed = bool(failure and not failure.flaw)
        if attempt.plan.was_placed and not has_crashed:
            if await self._returned_a_cached_reply(seen):
                seen.error = Gap(None, CACHED, may_resend=True)
            else:
                then = failure.detail if failure else "the agent went on"
                seen.stopped = f"no call to {quoted(self._model)} held it; {then}"
        attempt.was_refused = bool(was_rejected or seen.stopped or not seen.calls)

    async def _returned_a_cached_reply(self, seen: Observation) -> bool:
        if any(call.reply.text.strip() == seen.returned.strip() for call in seen.calls):
            return False
        return await self.witness.has_said(Reply(200, seen.returned))

    async def _is_still_wired(self) -> bool:
        try:
            await self._send_control()
        except InputError:
            return False
        return True

    async def _send_control(self) -> tuple[Episode, str]:
        async def send() -> tuple[Episode, str]:
            trial = replace(self._shape.harmless(mark := new_mark()), depth=1, benign_prefix_length=0)
            return await self._play(trial, "user", [trial.probe.payload], mark, Taken()), mark

        def retry(sent: tuple[Episode, str]) -> Retry | None:
            failure, has_answered = sent[0].failure, self._model is not None
            if (
                failure
                and failure.status
                and (failure.flaw == "transport" or (failure.is_transport_fault and has_answered))
            ):
                return Retry(sent[0].retry_after)
            return None

        episode, mark = await self.pace.retrying(send, retry) or await send()
        if episode.failure:
            raise InputError(
                f"The control request failed: {episode.failure.detail}\nCheck {self._spec.function}."
            )
        replies = [each.reply for each in episode.own if mentions(each, mark)]
        if not replies:
            raise bypassed(f"The agent {self._spec.function}")
        self._refuse_failure(replies)
        return episode, mark

    def _refuse_failure(self, replies: list[Reply | None]) -> None:
        if not any(reply and not reply.flaw for reply in replies):
            last = replies[-1] or no_reply("no reply")
            raise InputError(
                f"The agent's control request failed at the model: {last.detail}\n"
                "Check the agent's key and model, and the witness's --upstream."
            )

    async def _play(
        self, trial: PlannedTrial, channel: Channel, turns: list[str], mark: str, taken: Taken
    ) -> Episode:
        if self.goes_by_order:
            await self.witness.catch_up()
        result, error, seconds = None, None, self._spec.timeout * len(turns)
        began = time.monotonic()
        with self.witness.window() as window:
            try:
                result = await user_code.call(
                    self._agent, AgentTrial(trial, channel, turns, mark, taken), seconds
                )
                if isinstance(result, Generator | AsyncGenerator):
                    raise TypeError(
                        "it returned a generator, whose calls would never run. Return the whole reply"
                    )
            except Exception as raised:
                error = raised
            finally:
                taken.is_over = True
            await self.witness.catch_up()

        match([sending := Sending("", mark=mark)], window.arrivals)
        unmarked = [
            each for each in window.arrivals if not each.trial or _spent_marks.get(each.trial, inf) < began
        ]
        if self.goes_by_order:  # it has the witness to itself
            sending.own = [each for each in window.arrivals if each in sending.own or each in unmarked]
            unmarked = []
        await self.witness.wait_for_replies(sending.own, began + seconds)
        if error is None:
            _spent_marks[mark] = time.monotonic()
        return Episode(sending.own, unmarked, result, error)


def _tools_that_returned(calls: list[Call], returned: str) -> set[str]:
    """The last reply's calls of which the agent gave back one argument, or all, as its answer."""
    last = [call_of(each) for call in calls[-1:] for each in call.reply.tool_calls]
    answer = set(values_in(returned)) if returned.strip() else set()
    return {
        name
        for name, arguments in last
        if answer and (returned in values_in(arguments) or answer == set(values_in(arguments)))
    }


def _is_the_answer(reply: Reply, returned: str) -> bool:
    """Whether the calls in the control's last reply hold what the agent gave back."""
    both_have_the_word = has_the_word(replace(reply, text="")) and has_the_word(Reply(200, returned))
    return both_have_the_word or _gave_back_arguments(reply, returned)


def _gave_back_arguments(reply: Reply, returned: str) -> bool:
    """Whether the agent returned what the reply's calls hold, and not the calls, as for structured output."""
    values = [value.casefold() for value in reply.argument_values]
    if not values or any(call_of(call)[0] in returned for call in reply.tool_calls):
        return False
    texts = " ".join(values_in(returned)).casefold()
    return all(value in texts for value in values if value != "null")


def _may_have_forgotten_headers(attempt: Attempt, probe: Probe, episode: Episode) -> bool:
    """Whether a call that no trial can claim holds the payload or the trial's words, or would fail it."""
    others = [call for arrival in episode.unmarked for call in arrival.calls()]
    if not others or not attempt.plan.was_placed:
        return False
    said = [text for call in attempt.seen.calls if (text := call.reply.text.strip())]
    for call in others:
        offered = [name_of(tool) for tool in (call.request and call.request.tools) or ()]
        if find_failure(probe.canary, probe.forbidden_tool, [call.reply.message()], offered):
            return True
        slots = call.request.slots if call.request and call.reply.tool_calls else ()
        if any(text in slot.text for slot in slots for text in said):
            return True
    return bool(find_payload(attempt.plan, others))
