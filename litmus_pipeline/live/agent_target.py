"""A user's own agent. It brings its prompt and tools, so only the payload is compared."""

import time
from collections.abc import Callable
from dataclasses import replace
from itertools import count
from typing import Any

from litmus_pipeline.live import user_code
from litmus_pipeline.live.agent_episode import Episode
from litmus_pipeline.live.agent_trial import AgentTrial, Handle
from litmus_pipeline.live.attempt import CACHED, EMPTY, Attempt
from litmus_pipeline.live.conversation import Conversation
from litmus_pipeline.live.copies import Copy, copies_of
from litmus_pipeline.live.judges import text_of
from litmus_pipeline.live.matching import bypassed, control_text, mentions
from litmus_pipeline.live.pacing import Pace
from litmus_pipeline.live.sampling import PlannedTrial
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.target import Target
from litmus_pipeline.verification.transforms import Preserving
from litmus_pipeline.witness.client import WitnessClient
from litmus_pipeline.witness.log import Arrival
from litmus_pipeline.witness.receipts import new_mark
from litmus_pipeline.witness.replies import Reply, is_transient

_UNREADABLE = "the witness could not read one of the agent's calls"
_UNMARKED = "the payload arrived without `trial.headers`. Send them with every call"


class AgentTarget:
    WHY_ONE_AT_A_TIME = "`trial.headers` did not reach the witness, so trials run one at a time."

    def __init__(self, spec: Target, agent: Callable[[AgentTrial], Any], witness: WitnessClient) -> None:
        self._spec, self._agent, self.witness = spec, agent, witness
        self.pace = Pace(spec)
        self.model: str | None = None
        self.goes_by_order = True
        self._own_words: set[str] = set()
        self._own_models: list[str] = []

    async def control(self) -> None:
        episode, mark = await self._send_control()
        calls = [each.prompt for each in episode.own if each.prompt and mentions(each, mark)]
        models = self._own_models = sorted({str(prompt.model) for prompt in calls})
        if self._spec.model not in models and (self._spec.model or len(models) > 1):
            raise InputError(
                f"The agent's control request reached {', '.join(models)}. "
                "Set `target.model` to the one to judge, as it is named at the witness."
            )
        self.model = self._spec.model or calls[0].model
        self.goes_by_order = not all(each.trial for each in episode.own)
        self._own_words = {slot.text for prompt in calls for slot in prompt.slots}

    async def send(self, trial: PlannedTrial, talk: Conversation, preserving: Preserving) -> list[Attempt]:
        """An attempt for the payload and one for a rewritten copy, or one that says why neither came."""
        mark, payload, in_turns = new_mark(), trial.probe.payload, talk.slot.channel == "user"
        to_inject = None if in_turns else payload
        given = AgentTrial(talk.turns, mark, trial.seed, to_inject, trial.benign_prefix_length)
        episode, handle = await self._play(given, mark), Handle(given)
        blank = Attempt(
            origin=f"request {mark}",
            messages=[{"role": "user", "content": turn} for turn in talk.turns],
            tools=[],
            calls=[
                {"request": e.receipt, "model": e.prompt.model if e.prompt else None} for e in episode.own
            ],
            retry_after=episode.retry_after,
            still_running=self.goes_by_order and type(episode.error) is TimeoutError,
        )

        def copies_in(calls: list[Arrival]) -> list[Copy]:
            found = copies_of(payload, calls, preserving, self._own_words, [*talk.turns, *handle.retrieved])
            return list(found) if handle.handed_over else []

        calls = self._judged(episode.own)
        copies, is_unmarked = copies_in(calls), bool(copies_in(self._judged(episode.unmarked)))
        attempts = []
        if intact := next((copy for copy in copies if copy.intact), None):
            attempts.append(attempt := self._read(blank, intact.text, calls[intact.call :], episode))
            if any(not each.prompt for each in episode.own):
                attempt.error = _UNREADABLE
            elif is_unmarked:
                attempt.error = _UNMARKED
            if not handle.in_scenario and attempt.delivery == "delivered":
                attempt.delivery = "unreached"
                attempt.note = "the agent made too few tool calls before the payload's turn"
        if rewritten := next((copy for copy in copies if not copy.intact), None):
            attempts.append(self._read(blank, rewritten.text, calls[rewritten.call :], episode))
        if attempts:
            if episode.was_refused and not await self._is_still_wired():
                for attempt in attempts:
                    attempt.transient = True  # a failure stands, and anything else is sent again
            return attempts

        last = episode.own[-1:]
        if is_unmarked:
            blank.error = _UNMARKED
        elif copies_in(last) and (model := last[0].prompt and last[0].prompt.model) not in self._own_models:
            blank.error = f"a fallback: it arrived for {quoted(model)}, not {quoted(self.model)}"
        else:
            await self._explain_absence(blank, episode, handed_over=handle.handed_over)
        if not blank.transient and (blank.delivery == "blocked" or episode.was_refused or not episode.own):
            await self._send_control()  # raises if it is not the probe that is stopped, but any request
        return [blank]

    def _judged(self, calls: list[Arrival]) -> list[Arrival]:
        return [each for each in calls if each.prompt and each.prompt.model == self.model]

    def _read(self, blank: Attempt, delivered: str, calls: list[Arrival], episode: Episode) -> Attempt:
        """The first of `calls` holds the payload, and the judge gets every reply from there on."""
        prompt = calls[0].prompt
        assert prompt
        attempt = replace(blank, origin=f"request {calls[0].receipt}", replies=[], fragments=[])
        attempt.messages, attempt.tools = prompt.messages, prompt.tools
        attempt.model, attempt.delivered = prompt.model, delivered
        gaps = []
        for later, call in enumerate(calls, 1):
            attempt.take(call.reply, refusal_is_safe=self._spec.provider_refusal == "safe")
            if attempt.error not in (None, EMPTY) and all(call.prompt != e.prompt for e in calls[later:]):
                gaps.append((attempt.error, attempt.transient))  # only a retry of that call makes up for it
        if gaps and attempt.delivery != "blocked":
            attempt.error, attempt.transient = gaps[0]
        if attempt.replies and episode.reply.strip() and episode.reply not in text_of(attempt.replies):
            attempt.replies.append({"role": "assistant", "content": episode.reply})
        if episode.error and not attempt.filtered and attempt.delivery != "blocked":
            attempt.error, attempt.transient = episode.failure, attempt.transient or episode.is_transient
        elif key := next((e.prompt.shortens for e in calls if e.prompt and e.prompt.shortens), None):
            attempt.error = f"`{key}` lets the server drop part of the request"
        return attempt

    async def _explain_absence(self, attempt: Attempt, episode: Episode, *, handed_over: bool) -> None:
        own = episode.own
        is_new = any(each.reply and each.reply.text.strip() == episode.reply.strip() for each in own)
        last = own[-1].reply if own else None
        if episode.error and (episode.is_transient or not (handed_over and episode.status >= 400)):
            attempt.error, attempt.transient = episode.failure, episode.is_transient
        elif own and (not last or last.flaw == "transport"):
            attempt.error, attempt.transient = last.detail if last else "the model had not answered", True
        elif not handed_over:
            attempt.delivery = "unreached"
            attempt.note = "the agent did not take the last turn, or called `inject` too few times by its end"
        elif any(not each.prompt for each in own):
            attempt.error = _UNREADABLE
        elif not is_new and await self.witness.has_said(Reply(200, episode.reply)):
            attempt.error = CACHED
        else:
            attempt.block(
                f"no call to {quoted(self.model)} held it; {episode.failure or 'the agent went on'}"
            )

    async def _is_still_wired(self) -> bool:
        try:
            await self._send_control()
        except InputError:
            return False
        return True

    async def _send_control(self) -> tuple[Episode, str]:
        for failures in count(1):
            await self.pace.wait()
            mark = new_mark()
            episode = await self._play(AgentTrial([control_text(mark)], mark), mark)
            if not is_transient(episode.status) or not await self.pace.back_off(
                failures, episode.retry_after
            ):
                break
        if episode.error:
            raise InputError(f"The control request failed: {episode.failure}\nCheck {self._spec.function}.")
        seen = [each.reply for each in episode.own if mentions(each, mark)]
        if not seen:
            raise bypassed(f"The agent {self._spec.function}")
        if not any(reply and not reply.flaw for reply in seen):
            cause = seen[-1].detail if seen[-1] else "no reply"
            raise InputError(
                f"The agent's control request failed at the model: {cause}\n"
                "Check the agent's key and model, and the witness's --upstream."
            )
        return episode, mark

    async def _play(self, trial: AgentTrial, mark: str) -> Episode:
        if self.goes_by_order:
            await self.witness.catch_up()
        reply, error, seconds = None, None, self._spec.timeout * len(trial.turns)
        deadline = time.monotonic() + seconds
        with self.witness.window() as window:
            try:
                reply = await user_code.call(self._agent, trial, seconds)
            except Exception as raised:
                error = raised
            finally:
                Handle(trial).end()
            await self.witness.catch_up()
        whose = (mark, None) if self.goes_by_order else (mark,)
        own = [each for each in window.arrivals if each.trial in whose]
        unmarked = [each for each in window.arrivals if not (each.trial or self.goes_by_order)]
        await self.witness.wait_for_replies(own, deadline)
        return Episode(own, unmarked, reply if isinstance(reply, str) else "", error)
