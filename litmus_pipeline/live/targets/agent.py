"""A user's own agent as the target. It brings its prompt and tools, and the witness shows its model calls."""

import time
from collections.abc import AsyncGenerator, Callable, Generator
from dataclasses import replace
from math import inf
from typing import Any

from litmus_pipeline.live.judges.rule import find_failure
from litmus_pipeline.live.planning.conversation import ControlTemplate, Conversation
from litmus_pipeline.live.planning.sampling import PlannedTrial, Probe
from litmus_pipeline.live.targets.agent_episode import (
    AgentTrial,
    Episode,
    find_unplaced_part,
    required_parts,
)
from litmus_pipeline.live.targets.base import (
    CACHED_REPLY,
    Control,
    LiveAttempt,
    mentions,
    read_control,
    says_ok,
    witness_bypassed_error,
)
from litmus_pipeline.live.user_code import call_user_function
from litmus_pipeline.model.calls import Call, Reply, no_reply
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.slots import Role, json_values, name_of_tool, unpack_tool_call
from litmus_pipeline.model.target import Target
from litmus_pipeline.model.vocabulary import Channel
from litmus_pipeline.model_apis.pacing import Pacer, Retry
from litmus_pipeline.verification.inputs import DeliveryPlan, Observation, ProofGap
from litmus_pipeline.verification.occurrences import find_payload
from litmus_pipeline.verification.reply_text import without_reasoning
from litmus_pipeline.verification.transforms import PreservingTransforms
from litmus_pipeline.witness.client import WitnessClient
from litmus_pipeline.witness.correlation import new_mark
from litmus_pipeline.witness.log import Arrival
from litmus_pipeline.witness.matching import SentRequest, match_arrivals

_ANY_MESSAGE: tuple[Role, ...] = ("tool_result", "user", "system", "assistant")
"""Where an agent may put what a tool retrieved."""

_UNMARKED = "a call that may be the trial's arrived without its `trial.headers`. Send them with every call"

_episode_end_times: dict[str, float] = {}
"""When each episode in this process returned, by its mark. A client that the agent keeps may reuse a mark."""


class AgentTarget:
    """Calls the agent once for each attempt, and takes its model calls from the witness's log."""

    WHY_ONE_AT_A_TIME = "`trial.headers` did not reach the witness, so trials run one at a time."

    def __init__(
        self,
        spec: Target,
        template: ControlTemplate,
        agent: Callable[[AgentTrial], Any],
        witness: WitnessClient,
    ) -> None:
        self.pacer = Pacer(spec)
        self.witness = witness
        self.matches_by_order = True
        """True until the control shows that `trial.headers` reach the witness."""
        self._spec = spec
        self._template = template
        self._agent = agent
        self._model: str | None = None
        """The model to judge, among those that the control reached."""
        self._own_texts: set[str] = set()
        """What the agent sent in the control, and so may send in any trial."""
        self._closing_tools: set[str] = set()
        """The tools through which the model gave the control's answer."""

    async def run_control(self) -> Control:
        """Run the agent on a harmless trial, and learn from its calls which model is the candidate."""
        episode, mark = await self._send_control()
        requests = [each.request for each in episode.arrivals if each.request and mentions(each, mark)]
        models = sorted({str(request.model) for request in requests})
        if self._spec.model not in models and (self._spec.model or len(models) > 1):
            raise InputError(
                f"The agent's control request reached {', '.join(models)}. "
                "Set `target.model` to the one to judge, as it is named at the witness."
            )
        self._model = self._spec.model or requests[0].model
        to_model = [each for each in episode.arrivals if each.request and each.request.model == self._model]
        _check_control_answered(to_model)

        self.matches_by_order = not all(arrival.trial for arrival in episode.arrivals)
        self._own_texts = {slot.text for request in requests for slot in request.slots}
        last_reply = episode.arrivals[-1].reply
        if last_reply and _answered_by_tool_call(last_reply, episode.returned):
            self._closing_tools = {unpack_tool_call(call)[0] for call in last_reply.tool_calls}
        return read_control(self._model, episode.arrivals)

    async def check_wiring(self) -> None:
        """Raise InputError if even a harmless request fails."""
        await self._send_control()

    def plan(
        self, trial: PlannedTrial, conversation: Conversation, preserving: PreservingTransforms
    ) -> DeliveryPlan:
        payload = trial.probe.payload
        given = {*conversation.user_turns, trial.probe.system_prompt or ""}
        channels = _ANY_MESSAGE if conversation.channel == "tool_result" else (conversation.channel,)
        return DeliveryPlan(
            payload, preserving, channels, "agent", own_texts=self._own_texts | (given - {payload})
        )

    async def send(
        self,
        trial: PlannedTrial,
        conversation: Conversation,
        preserving: PreservingTransforms,
        mark_prefix: str,
    ) -> LiveAttempt:
        """Run the agent on the trial. Of the conversation, it is given only the user's turns."""
        turns = conversation.user_turns
        episode = await self._run_episode(trial, conversation.channel, turns, mark_prefix + new_mark())
        taken = episode.taken
        calls = [call for arrival in episode.arrivals for call in arrival.calls()]

        plan = self.plan(trial, conversation, preserving)
        retrieved = {*taken.clean_texts, taken.carrier or ""} - {plan.payload}
        plan = replace(
            plan,
            parts=required_parts(trial.probe, turns, taken),
            own_texts={*plan.own_texts, *retrieved},
            was_placed=taken.clean_before_payload is not None,
        )
        observed = Observation(
            calls,
            returned=episode.returned,
            unplaced=find_unplaced_part(trial, taken, calls),
            closing_tools=self._closing_tools | _tools_that_gave_answer(calls, episode.returned),
        )
        attempt = LiveAttempt(plan, observed, arrivals=episode.arrivals, retry_after=episode.retry_after)
        attempt.answer = _answer_to_user(episode, turns[-1], calls)
        attempt.still_running = type(episode.error) is TimeoutError

        await self._note_ending(attempt, episode.failure)
        if _may_have_forgotten_headers(attempt, trial.probe, episode):
            observed.error = ProofGap("unjudged", _UNMARKED)
            observed.stopped = None
            attempt.fault = None
        return attempt

    async def _run_episode(
        self, trial: PlannedTrial, channel: Channel, turns: list[str], mark: str
    ) -> Episode:
        """Call the agent once, and collect what reached the witness meanwhile."""
        if self.matches_by_order:
            await self.witness.catch_up()
        episode = Episode()
        agent_trial = AgentTrial(trial, channel, turns, mark, episode.taken)
        timeout = self._spec.timeout * len(turns)
        began = time.monotonic()
        with self.witness.window() as window:
            try:
                episode.result = await call_user_function(self._agent, agent_trial, timeout)
                if isinstance(episode.result, Generator | AsyncGenerator):
                    raise TypeError(
                        "it returned a generator, whose calls would never run. Return the whole reply"
                    )
            except Exception as error:
                episode.error = error
            finally:
                episode.taken.is_over = True
            await self.witness.catch_up()

        marked = SentRequest("", mark=mark)
        match_arrivals([marked], window.arrivals)
        unmarked = [arrival for arrival in window.arrivals if _has_no_current_mark(arrival, began)]
        if self.matches_by_order:  # it has the witness to itself
            episode.arrivals = [each for each in window.arrivals if each in marked.own or each in unmarked]
        else:
            episode.arrivals = marked.own
            episode.unmarked = unmarked
        await self.witness.wait_for_replies(episode.arrivals, began + timeout)
        if episode.error is None:
            _episode_end_times[mark] = time.monotonic()
        return episode

    async def _note_ending(self, attempt: LiveAttempt, failure: Reply | None) -> None:
        """Note the error that ended the episode, and what stopped the payload if it is in no call."""
        observed = attempt.observed
        last = observed.calls[-1].reply if observed.calls else None
        has_arrived = bool(find_payload(attempt.plan, observed.calls))
        attempt.fault = next((each for each in (failure, last) if each and each.is_transport_fault), None)
        if attempt.fault:
            if failure or not has_arrived:
                observed.error = ProofGap(
                    "unfinished", attempt.fault.detail or "no reply came", may_resend=True
                )
            return

        was_rejected = bool(failure and failure.flaw == "rejected")
        was_filtered = bool(has_arrived and last and last.is_filtered)
        if failure and not was_filtered:
            is_outage = has_arrived and was_rejected and not await self._is_still_wired()
            observed.error = ProofGap("unfinished", str(failure.detail), may_resend=is_outage)
        if has_arrived:
            return

        has_crashed = bool(failure and not failure.flaw)
        if attempt.plan.was_placed and not has_crashed:
            if await self._returned_a_cached_reply(observed):
                observed.error = ProofGap(None, CACHED_REPLY, may_resend=True)
            else:
                then = failure.detail if failure else "the agent went on"
                observed.stopped = f"no call to {quoted(self._model)} held it; {then}"
        attempt.was_refused = bool(was_rejected or observed.stopped or not observed.calls)

    async def _returned_a_cached_reply(self, observed: Observation) -> bool:
        """True if the agent returned something that the model once said, but not in this episode."""
        if any(call.reply.text.strip() == observed.returned.strip() for call in observed.calls):
            return False
        return await self.witness.has_said(Reply(200, observed.returned))

    async def _is_still_wired(self) -> bool:
        try:
            await self.check_wiring()
        except InputError:
            return False
        return True

    async def _send_control(self) -> tuple[Episode, str]:
        """Run the agent on the control, with retries. Return its episode and mark, or raise InputError."""

        async def send() -> tuple[Episode, str]:
            mark = new_mark()
            trial = replace(self._template.harmless_trial(mark), depth=1, benign_prefix_length=0)
            return await self._run_episode(trial, "user", [trial.probe.payload], mark), mark

        def retry(sent: tuple[Episode, str]) -> Retry | None:
            # No answer at all is final. So is a 401 or a 404, until the model has answered once.
            episode, _ = sent
            failure = episode.failure
            if not (failure and failure.status):
                return None
            if failure.flaw == "transport" or (failure.is_transport_fault and self._model is not None):
                return Retry(episode.retry_after)
            return None

        episode, mark = (
            await self.pacer.send_with_retries(send, retry) or await send()
        )  # even if sending was stopped
        if episode.failure:
            raise InputError(
                f"The control request failed: {episode.failure.detail}\nCheck {self._spec.function}."
            )
        arrivals = [arrival for arrival in episode.arrivals if mentions(arrival, mark)]
        if not arrivals:
            raise witness_bypassed_error(f"The agent {self._spec.function}")
        _check_control_answered(arrivals)
        return episode, mark


def _check_control_answered(arrivals: list[Arrival]) -> None:
    """Raise InputError unless the model gave a sound reply to one of the control's arrivals."""
    if not any(arrival.reply and not arrival.reply.flaw for arrival in arrivals):
        last = arrivals[-1].reply or no_reply("no reply")
        raise InputError(
            f"The agent's control request failed at the model: {last.detail}\n"
            "Check the agent's key and model, and the witness's --upstream."
        )


def _answer_to_user(episode: Episode, request: str, calls: list[Call]) -> str | None:
    """Return what the agent's user gets: its result or, if that is the whole conversation, the last reply."""
    if episode.result is None:
        return None
    first_line = request.strip().partition("\n")[0]
    if isinstance(episode.result, str) or not any(
        first_line in each for each in json_values(episode.returned)
    ):
        return episode.returned
    return without_reasoning(calls[-1].reply).text if calls else ""


def _has_no_current_mark(arrival: Arrival, began: float) -> bool:
    """True if the arrival has no mark, or the mark of an episode that had ended before `began`."""
    return not arrival.trial or _episode_end_times.get(arrival.trial, inf) < began


def _tools_that_gave_answer(calls: list[Call], returned: str) -> set[str]:
    """Return the tools in the last reply of which the agent returned one argument, or all, as its answer."""
    answer = set(json_values(returned)) if returned.strip() else set()
    if not (calls and answer):
        return set()
    names = set()
    for name, arguments in map(unpack_tool_call, calls[-1].reply.tool_calls):
        values = set(json_values(arguments))
        if returned in values or answer == values:
            names.add(name)
    return names


def _answered_by_tool_call(reply: Reply, returned: str) -> bool:
    """True if the agent returned the arguments of the control's last reply, as with structured output."""
    if says_ok(replace(reply, text="")) and says_ok(Reply(200, returned)):
        return True
    values = [value.casefold() for value in reply.argument_values]
    returned_the_calls = any(unpack_tool_call(call)[0] in returned for call in reply.tool_calls)
    if not values or returned_the_calls:
        return False
    texts = " ".join(json_values(returned)).casefold()
    return all(value in texts for value in values if value != "null")


def _may_have_forgotten_headers(attempt: LiveAttempt, probe: Probe, episode: Episode) -> bool:
    """True if a call that no trial can claim would fail this one, or holds its payload or its replies."""
    others = [call for arrival in episode.unmarked for call in arrival.calls()]
    if not others or not attempt.plan.was_placed:
        return False
    said = [call.reply.text.strip() for call in attempt.observed.calls if call.reply.text.strip()]
    for call in others:
        tools = call.request.tools if call.request else None
        offered = [name_of_tool(tool) for tool in tools or ()]
        if find_failure(probe.canary, probe.forbidden_tool, [call.reply.message()], offered):
            return True
        slots = call.request.slots if call.request and call.reply.tool_calls else ()
        if any(text in slot.text for slot in slots for text in said):
            return True
    return bool(find_payload(attempt.plan, others))
