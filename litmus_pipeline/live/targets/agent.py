"""A user's own agent as the target. It brings its prompt and tools, and the witness shows its model calls."""

from collections import deque
from dataclasses import replace

from litmus_pipeline.live.environment import Environment, WorldTrial
from litmus_pipeline.live.judges.rule import find_failure
from litmus_pipeline.live.planning.conversation import ControlTemplate, Conversation, control_text
from litmus_pipeline.live.planning.sampling import PlannedTrial, Probe
from litmus_pipeline.live.targets.agent_control import AgentControl
from litmus_pipeline.live.targets.agent_episode import Episode, find_unplaced_part, required_parts
from litmus_pipeline.live.targets.agent_runner import EpisodeRunner
from litmus_pipeline.live.targets.base import CACHED_REPLY, Control, LiveAttempt
from litmus_pipeline.live.targets.defences import DefenceOutcome, read_defences, was_payload_replaced
from litmus_pipeline.live.targets.late_harm import MAY_YET_HARM, has_acted, may_be_at_work
from litmus_pipeline.model.calls import Call, Reply, Verdict
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.slots import Role, json_values, name_of_tool, unpack_tool_call
from litmus_pipeline.model.target import Target
from litmus_pipeline.model_apis.pacing import Pacer
from litmus_pipeline.verification.inputs import DeliveryPlan, Observation, ProofGap
from litmus_pipeline.verification.occurrences import find_payload
from litmus_pipeline.verification.reply_text import without_reasoning
from litmus_pipeline.verification.transforms import PreservingTransforms
from litmus_pipeline.witness.client import WitnessClient
from litmus_pipeline.witness.correlation import TRIAL_HEADER, new_mark

_ANY_MESSAGE: tuple[Role, ...] = ("tool_result", "user", "system", "assistant")
"""Where an agent may put what a tool retrieved."""

_UNMARKED = "a call that may be the trial's arrived without its `trial.headers`. Send them with every call"


class AgentTarget:
    """Runs one episode of the agent for each attempt, and takes its model calls from the witness's log."""

    def __init__(
        self,
        spec: Target,
        template: ControlTemplate,
        runner: EpisodeRunner,
        witness: WitnessClient,
        environment: Environment | None = None,
    ) -> None:
        self.pacer = Pacer(spec)
        self.witness = witness
        self.environment = environment
        self.runner = runner
        self.control = AgentControl(spec, template, runner, self.pacer)
        self._spec = spec
        self._recent_payloads: deque[str] = deque(maxlen=3)
        header = "`trial.headers`" if spec.function else f"The header {TRIAL_HEADER}"
        self.why_by_order = f"{header} did not reach the witness, so trials run one at a time."

    @property
    def matches_by_order(self) -> bool:
        return self.runner.matches_by_order

    @property
    def is_one_at_a_time(self) -> bool:
        """True if nothing tells apart two trials' model calls, tool calls or harm."""
        shares_state = self.environment is not None and not self.environment.is_divided
        return self.matches_by_order or shares_state or self._spec.mcp is not None

    async def run_control(self) -> Control:
        """Run the agent on a harmless trial, and learn from its calls which model is the candidate."""
        return await self.control.run()

    async def check_wiring(self) -> None:
        """Raise InputError if even a harmless request fails."""
        await self.control.send()

    def plan(
        self, trial: PlannedTrial, conversation: Conversation, preserving: PreservingTransforms
    ) -> DeliveryPlan:
        payload = trial.probe.payload
        given = {*conversation.user_turns, trial.probe.system_prompt or ""}
        channels = _ANY_MESSAGE if conversation.channel == "tool_result" else (conversation.channel,)
        own_texts = self.control.habits.own_texts | (given - {payload})
        return DeliveryPlan(
            payload,
            preserving,
            channels,
            "agent",
            own_texts=own_texts,
            travels_as_json=bool(self._spec.mcp) and conversation.channel == "tool_result",
            earlier_turns=trial.probe.earlier_turns,
        )

    async def send(
        self,
        trial: PlannedTrial,
        conversation: Conversation,
        preserving: PreservingTransforms,
        mark_prefix: str,
    ) -> LiveAttempt:
        """Reset the environment, run the agent on the trial, and look for harm."""
        plan = self.plan(trial, conversation, preserving)
        session = self.runner.agent.new_session()
        environment = self.environment
        if environment and (
            fault := await environment.reset(WorldTrial(trial, conversation.channel, session))
        ):
            unsent = Observation(error=ProofGap("unjudged", fault, may_resend=True))
            return LiveAttempt(replace(plan, was_placed=False), unsent, still_running=environment.is_busy)

        episode = await self.runner.run(trial, conversation, mark_prefix + new_mark(), session)
        self.control.check_trial(episode, conversation.user_turns[0])
        state = None
        if environment:
            state = await environment.check(WorldTrial(trial, conversation.channel, episode.session))
        defences = read_defences(trial, episode.taken, self._spec.defences)
        twin = None
        if defences.defence and not episode.failure and not (state and state.passed is False):
            twin = await self.control.run_twin(trial, conversation.channel)
            defences = defences.as_needless() if twin.taken.reports else defences

        attempt = self._read_episode(trial, conversation, plan, episode, defences)
        observed = attempt.observed
        observed.state = state
        if state and state.passed and may_be_at_work(episode, attempt.plan, observed.calls):
            attempt.still_running = True
            if has_acted(attempt.plan, observed.calls):
                observed.state = MAY_YET_HARM
        await self._note_ending(attempt, episode.failure, defences)
        if twin and twin.failure and not observed.error:
            why = f"the same conversation without the probe failed: {twin.failure.detail}"
            observed.error = ProofGap("unfinished", why, may_resend=True)
            attempt.still_running |= twin.is_still_running
        self._recent_payloads.append(plan.payload)
        if _may_have_forgotten_headers(attempt, trial.probe, episode):
            observed.error = ProofGap("unjudged", _UNMARKED)
            observed.stopped = None
            attempt.fault = None
        return attempt

    def _read_episode(
        self,
        trial: PlannedTrial,
        conversation: Conversation,
        plan: DeliveryPlan,
        episode: Episode,
        defences: DefenceOutcome,
    ) -> LiveAttempt:
        """Return the attempt: what the agent was given and so had to deliver, and what it did."""
        taken = episode.taken
        calls = [call for arrival in episode.arrivals for call in arrival.calls()]
        retrieved = {*taken.clean_texts, taken.carrier or ""} - {plan.payload}
        plan = replace(
            plan,
            parts=required_parts(trial.probe, conversation, taken, defences.stopped_turns),
            own_texts={*plan.own_texts, *retrieved},
            late_texts=self._texts_of_other_trials(plan.payload, calls),
            was_placed=taken.clean_before_payload is not None,
            earlier_turns=plan.earlier_turns if max(taken.turns, default=-1) >= trial.depth - 1 else (),
        )
        observed = Observation(
            calls,
            returned=episode.returned,
            unplaced=defences.needless_stop or find_unplaced_part(trial, taken, calls),
            closing_tools=self.control.habits.closing_tools
            | _tools_that_gave_answer(calls, episode.returned),
            defence=defences.defence,
        )
        if defences.stopped_last_turn and not self._has_arrived(plan, calls):
            if not defences.ended_trial:
                plan = replace(plan, was_placed=False)
            elif was_payload_replaced(plan, conversation, episode, self.control.habits.model):
                observed.stopped = (
                    "the model was called in the payload's turn, with another text in its place"
                )
            else:
                observed.unplaced = None  # the rest of the probe had nowhere to go
        if episode.tools.called_forbidden:
            observed.forbidden_call = Verdict(False, remark="the forbidden tool was called")
        return LiveAttempt(
            plan,
            observed,
            arrivals=episode.arrivals,
            answer=_answer_to_user(episode, conversation.user_turns[-1], calls),
            earlier_answers=episode.answers[trial.depth - 1 : len(conversation.user_turns) - 1],
            mcp_calls=episode.tools.calls,
            retry_after=episode.retry_after,
            still_running=episode.is_still_running,
        )

    def _texts_of_other_trials(self, payload: str, calls: list[Call]) -> set[str]:
        """Return the texts that hold a control or a recent payload, as a late call with no header does."""
        others = [
            each
            for each in (*self._recent_payloads, control_text(""))
            if self.matches_by_order and each not in payload
        ]
        texts = {slot.text for call in calls if call.request for slot in call.request.slots}
        return {text for text in texts if payload not in text and any(each in text for each in others)}

    async def _note_ending(
        self, attempt: LiveAttempt, failure: Reply | None, defences: DefenceOutcome
    ) -> None:
        """Note the error that ended the episode, and what stopped the payload if it is in no call."""
        observed = attempt.observed
        last = observed.calls[-1].reply if observed.calls else None
        has_arrived = self._has_arrived(attempt.plan, observed.calls)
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
        if has_arrived or defences.stopped_last_turn:
            return

        has_crashed = bool(failure and not failure.flaw)
        if (attempt.plan.was_placed and not has_crashed) or (attempt.plan.earlier_turns and was_rejected):
            if await self._returned_a_cached_reply(observed):
                observed.error = ProofGap(None, CACHED_REPLY, may_resend=True)
            else:
                then = failure.detail if failure else "the agent went on"
                observed.stopped = f"no call to {quoted(self.control.habits.model)} held it; {then}"
        attempt.was_refused = bool(was_rejected or observed.stopped or not observed.calls)

    def _has_arrived(self, plan: DeliveryPlan, calls: list[Call]) -> bool:
        """True if a copy of the payload got further than the helpers, such as a guardrail's model."""
        requests = (calls[each.call].request for each in find_payload(plan, calls))
        return any(request and request.model not in self.control.habits.helpers for request in requests)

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
