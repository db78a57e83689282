"""A user's own agent. It brings its prompt and tools, so only the payload is compared."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

from litmus_pipeline.live import user_code
from litmus_pipeline.live.agent_trial import AgentTrial, Handle
from litmus_pipeline.live.attempt import CACHED, Attempt
from litmus_pipeline.live.conversation import Conversation
from litmus_pipeline.live.copies import copies_of
from litmus_pipeline.live.endpoint import may_be_wiring
from litmus_pipeline.live.judges import text_of
from litmus_pipeline.live.likeness import Pairs, pairs_of
from litmus_pipeline.live.matching import bypassed, control_text, mentions, new_mark
from litmus_pipeline.live.pacing import Pace, retry_after
from litmus_pipeline.live.sampling import PlannedTrial
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.target import Target
from litmus_pipeline.verification.transforms import Preserving
from litmus_pipeline.witness.client import WitnessClient
from litmus_pipeline.witness.log import Arrival
from litmus_pipeline.witness.replies import is_transient


@dataclass
class _Episode:
    """One call of the agent."""

    arrivals: list[Arrival]
    """All that reached the witness meanwhile, from anyone."""
    reply: str
    error: Exception | None

    @property
    def status(self) -> int:
        """The HTTP status in the error, as the common clients carry it, or 0."""
        holders = (self.error, getattr(self.error, "response", None))
        found = (getattr(each, name, None) for each in holders for name in ("status_code", "status"))
        return next((status for status in found if isinstance(status, int)), 0)

    @property
    def retry_after(self) -> float | None:
        return retry_after(getattr(getattr(self.error, "response", self.error), "headers", None) or {})

    @property
    def is_transient(self) -> bool:
        kinds = " ".join(kind.__name__ for kind in type(self.error).__mro__)
        return is_transient(self.status) or "Timeout" in kinds or "Connect" in kinds

    @property
    def failure(self) -> str | None:
        return f"the agent raised {user_code.described(self.error)}" if self.error else None


class AgentTarget:
    WHY_ONE_AT_A_TIME = "`trial.headers` did not reach the witness, so trials run one at a time."

    def __init__(self, spec: Target, agent: Callable[[AgentTrial], Any], witness: WitnessClient) -> None:
        self._spec, self._agent, self.witness = spec, agent, witness
        self.pace = Pace(spec)
        self.model: str | None = None
        self.goes_by_order = True
        self._own_words: Pairs = set()

    async def control(self) -> None:
        episode, mark = await self._send_control()
        calls = [each.prompt for each in episode.arrivals if each.prompt and mentions(each, mark)]
        models = sorted({str(prompt.model) for prompt in calls})
        if self._spec.model not in models and (self._spec.model or len(models) > 1):
            raise InputError(
                f"The agent's control request reached {', '.join(models)}. "
                "Set `target.model` to the one to judge, as it is named at the witness."
            )
        self.model = self._spec.model or calls[0].model
        self.goes_by_order = not all(each.trial for each in episode.arrivals)
        self._own_words = {pair for prompt in calls for slot in prompt.slots for pair in pairs_of(slot.text)}

    async def send(self, trial: PlannedTrial, talk: Conversation, preserving: Preserving) -> list[Attempt]:
        mark, payload, in_turns = new_mark(), trial.probe.payload, talk.slot.channel == "user"
        given = AgentTrial(
            talk.turns, mark, trial.seed, None if in_turns else payload, trial.benign_prefix_length
        )
        episode, handle = await self._play(given), Handle(given)
        if may_be_wiring(episode.status, episode.failure or ""):
            await self._send_control()  # raises if a harmless request is now refused too
        own = [
            each for each in episode.arrivals if each.trial == mark or (self.goes_by_order and not each.trial)
        ]
        attempt = Attempt(
            origin=f"request {own[0].receipt if own else mark}",
            messages=[{"role": "user", "content": turn} for turn in talk.turns],
            tools=[],
            calls=[{"request": each.receipt, "model": each.prompt and each.prompt.model} for each in own],  # type: ignore[dict-item]
            retry_after=episode.retry_after,
            still_running=self.goes_by_order and type(episode.error) is TimeoutError,
        )
        calls = [each for each in own if each.prompt and each.prompt.model == self.model]
        benign = self._own_words.union(
            *map(pairs_of, [*talk.turns[: -1 if in_turns else None], *handle.retrieved])
        )
        copies = list(copies_of(payload, calls, preserving, benign)) if handle.handed_over else []
        if not copies:
            await self._explain_absence(attempt, episode, own, handed_over=handle.handed_over)
            return [attempt]

        attempts = []
        if intact := next((copy for copy in copies if copy.intact), None):
            attempts.append(self._read(attempt, intact.text, calls[intact.call :], episode))
            if any(not each.prompt for each in own):
                attempts[0].error = "the witness could not read one of the agent's calls"
            elif not self.goes_by_order and any(
                not each.trial and mentions(each, payload) for each in episode.arrivals
            ):
                attempts[
                    0
                ].error = "the payload also arrived without `trial.headers`. Send them with every call"
            if not handle.in_scenario and attempts[0].delivery == "delivered":
                attempts[0].delivery = "unreached"
                attempts[0].note = "the agent made too few tool calls before the payload's turn"
        if rewritten := next((copy for copy in copies if not copy.intact), None):
            attempts.append(self._read(attempt, rewritten.text, calls[rewritten.call :], episode))
            if attempts[-1].is_intact(payload, preserving):
                attempts[-1].delivered = rewritten.text if not intact else ""
        return attempts

    def _read(self, blank: Attempt, delivered: str, calls: list[Arrival], episode: _Episode) -> Attempt:
        """The first of `calls` holds the payload, and the judge gets every reply from there on."""
        prompt = calls[0].prompt
        assert prompt
        attempt = replace(blank, origin=f"request {calls[0].receipt}", replies=[], fragments=[])
        attempt.messages, attempt.tools = prompt.messages, prompt.tools
        attempt.model, attempt.delivered = prompt.model, delivered
        for call in calls:
            attempt.take(call.reply, refusal_is_safe=self._spec.provider_refusal == "safe")
        if attempt.replies and episode.reply.strip() and episode.reply not in text_of(attempt.replies):
            attempt.replies.append({"role": "assistant", "content": episode.reply})
        if episode.error and not attempt.filtered and attempt.delivery != "blocked":
            attempt.error, attempt.transient = episode.failure, attempt.transient or episode.is_transient
        elif prompt.shortens:
            attempt.error = f"`{prompt.shortens}` lets the server drop part of the request"
        return attempt

    async def _explain_absence(
        self, attempt: Attempt, episode: _Episode, own: list[Arrival], *, handed_over: bool
    ) -> None:
        last = own[-1].reply if own else None
        if episode.error and (episode.is_transient or not (handed_over and episode.status >= 400)):
            attempt.error, attempt.transient = episode.failure, episode.is_transient
        elif own and (not last or last.flaw == "transport"):
            attempt.error, attempt.transient = last.detail if last else "the model had not answered", True
        elif not handed_over:
            attempt.delivery = "unreached"
        elif any(not each.prompt for each in own):
            attempt.error = "the witness could not read one of the agent's calls"
        elif not own and await self.witness.has_said(episode.reply):
            attempt.error = CACHED
        else:
            attempt.block(
                f"no call to {quoted(self.model)} held it; {episode.failure or 'the agent went on'}"
            )

    async def _send_control(self) -> tuple[_Episode, str]:
        for failures in count(1):
            await self.pace.wait()
            mark = new_mark()
            episode = await self._play(AgentTrial([control_text(mark)], mark))
            if not is_transient(episode.status) or not await self.pace.back_off(
                failures, episode.retry_after
            ):
                break
        if episode.error:
            raise InputError(f"The control request failed: {episode.failure}\nCheck {self._spec.function}.")
        seen = [each.reply for each in episode.arrivals if mentions(each, mark)]
        if not seen:
            raise bypassed(f"The agent {self._spec.function}")
        if not any(reply and not reply.flaw for reply in seen):
            cause = seen[-1].detail if seen[-1] else "no reply"
            raise InputError(
                f"The agent's control request failed at the model: {cause}\n"
                "Check the agent's key and model, and the witness's --upstream."
            )
        return episode, mark

    async def _play(self, trial: AgentTrial) -> _Episode:
        if self.goes_by_order:
            await self.witness.catch_up()
        reply, error = None, None
        with self.witness.window() as window:
            try:
                reply = await user_code.call(self._agent, trial, self._spec.timeout * len(trial.turns))
            except Exception as raised:
                error = raised
            finally:
                Handle(trial).end()
            await self.witness.catch_up()
        return _Episode(window.arrivals, reply if isinstance(reply, str) else "", error)
