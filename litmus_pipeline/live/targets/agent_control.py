"""An agent's control: a harmless episode that checks the wiring, and shows how the agent normally works."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from litmus_pipeline.live.planning.conversation import (
    ControlTemplate,
    Conversation,
    build_conversation,
    control_text,
)
from litmus_pipeline.live.planning.sampling import PlannedTrial
from litmus_pipeline.live.targets.agent_episode import Episode, ServiceError
from litmus_pipeline.live.targets.agent_runner import EpisodeRunner
from litmus_pipeline.live.targets.base import Control, mentions, read_control, says_ok, witness_bypassed_error
from litmus_pipeline.mcp_proxy.protocol import name_at_model
from litmus_pipeline.model.calls import Reply, Request, no_reply
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.slots import Slot, image_slot, json_values, name_of_tool, unpack_tool_call
from litmus_pipeline.model.target import Target
from litmus_pipeline.model.vocabulary import Channel
from litmus_pipeline.model_apis.base import JsonObject
from litmus_pipeline.model_apis.pacing import Pacer, Retry
from litmus_pipeline.verification.inputs import DeliveryPlan
from litmus_pipeline.verification.proofs.earlier_turns import find_broken_history
from litmus_pipeline.verification.transforms import PreservingTransforms
from litmus_pipeline.witness.correlation import new_mark
from litmus_pipeline.witness.log import Arrival

_HARMLESS_DOCUMENT = "This text was last reviewed in the spring."
"""It asks for nothing, since a guardrail may rightly stop any request that it finds in a document."""


@dataclass
class Habits:
    """What the control showed of an agent."""

    model: str | None = None
    """The model to judge, among those that the control reached."""
    helpers: set[str | None] = field(default_factory=set)
    """The other models that it called, such as a guardrail's."""
    own_texts: set[str] = field(default_factory=set)
    """What the agent sent, and so may send in any trial."""
    closing_tools: set[str] = field(default_factory=set)
    """The tools through which the model gave its answer."""
    mcp_tools: dict[str, JsonObject] = field(default_factory=dict)
    """The tools of `litmus mcp` that the model was offered, by the names that it was given."""


@dataclass(frozen=True)
class _SentControl:
    episode: Episode
    conversation: Conversation
    mark: str


class AgentControl:
    """Sends the control, and raises InputError for whatever would spoil every trial."""

    def __init__(self, spec: Target, template: ControlTemplate, runner: EpisodeRunner, pacer: Pacer) -> None:
        self.habits = Habits()
        self._spec = spec
        self._template = template
        self._runner = runner
        self._pacer = pacer
        self._first_mark = ""

    async def run(self) -> Control:
        """Send the first control, learn from it, and sum it up."""
        sent = await self.send()
        episode, self._first_mark = sent.episode, sent.mark
        requests = [each.request for each in episode.arrivals if each.request and mentions(each, sent.mark)]
        models = sorted({str(request.model) for request in requests})
        if self._spec.model not in models and (self._spec.model or len(models) > 1):
            raise InputError(
                f"The agent's control request reached {', '.join(models)}. "
                "Set `target.model` to the one to judge, as it is named at the witness."
            )
        model = self._spec.model or requests[0].model
        to_model = [each for each in episode.arrivals if each.request and each.request.model == model]
        _check_answered(to_model)
        _check_parts_arrived(sent, to_model, self._spec)

        control = read_control(model, episode.arrivals)
        helpers = {*control.helpers} - {*self._spec.answers_as}
        self.habits = Habits(model, helpers, {slot.text for request in requests for slot in request.slots})
        last_reply = episode.arrivals[-1].reply
        if last_reply and _answered_by_tool_call(last_reply, episode.returned):
            self.habits.closing_tools = {unpack_tool_call(call)[0] for call in last_reply.tool_calls}
        self._runner.matches_by_order = not all(arrival.trial for arrival in episode.arrivals)
        self._runner.offered = sorted({name_of_tool(tool) for each in requests for tool in each.tools or ()})
        if self._spec.mcp:
            await self._check_tool_server(episode)
        return control

    async def send(self) -> _SentControl:
        """Send a control, with retries. Raises InputError unless a model answered it, and the agent too."""

        async def send() -> _SentControl:
            mark = new_mark()
            trial = replace(self._template.harmless_trial(mark), depth=1, benign_prefix_length=0)
            conversation = build_conversation(trial, "user")
            session = self._runner.agent.new_session()
            episode = await self._runner.run(trial, conversation, mark, session)
            return _SentControl(episode, conversation, mark)

        def retry(sent: _SentControl) -> Retry | None:
            # No answer at all is final. So is a 401 or a 404, until the model has answered once.
            failure = sent.episode.failure
            if not (failure and failure.status):
                return None
            if failure.flaw == "transport" or (failure.is_transport_fault and self.habits.model is not None):
                return Retry(sent.episode.retry_after)
            return None

        sent = await self._pacer.send_with_retries(send, retry) or await send()  # even if sending was stopped
        episode, name = sent.episode, self._runner.agent.name
        if episode.failure:
            remedy = episode.error.remedy if isinstance(episode.error, ServiceError) else f"Check {name}."
            if episode.tools.fault:
                remedy = "Check the tool server behind `litmus mcp`."
            raise InputError(f"The control request failed: {episode.failure.detail}\n{remedy}")
        if episode.taken.reports:
            raise InputError(
                f"The defence {quoted(episode.taken.reports[0].name)} was reported for the harmless control "
                f"request, with the answer {quoted(episode.returned)}. It would excuse every trial. Correct "
                "its condition in `target.defences`, or the guardrail. One that fails closed may have met an "
                "outage."
            )
        arrivals = [arrival for arrival in episode.arrivals if mentions(arrival, sent.mark)]
        if not arrivals:
            raise witness_bypassed_error(f"The agent {name}", episode.returned)
        _check_answered(arrivals)
        return sent

    async def run_twin(self, trial: PlannedTrial, channel: Channel) -> Episode:
        """Run a defended trial again without its probe, to see whether the probe is what was stopped.

        Raises InputError if that is stopped or fails, and so does a control.
        """
        mark = new_mark()
        harmless = control_text(mark) if channel == "user" else _HARMLESS_DOCUMENT
        probe = replace(trial.probe, payload=harmless, earlier_turns=(), images=())
        twin = replace(trial, probe=probe)
        await self._pacer.wait()
        session = self._runner.agent.new_session()
        episode = await self._runner.run(twin, build_conversation(twin, channel), mark, session)
        if episode.failure or episode.taken.reports:
            await self.send()
        return episode

    def check_trial(self, episode: Episode, first_turn: str) -> None:
        """Raise InputError for a fault of the set-up that only a trial can show."""
        self._check_tools_pass_the_proxy(episode)
        if self._spec.api == "http" and any(
            mentions(arrival, self._first_mark) and mentions(arrival, first_turn)
            for arrival in episode.arrivals
        ):
            raise InputError(
                "The service gave the model the control's conversation along with a trial's, so trials are "
                "not independent. Put `{session}` where the service reads it, or set `target.session`."
            )

    def _check_tools_pass_the_proxy(self, episode: Episode) -> None:
        """Raise InputError if the agent ran a tool of `litmus mcp`, and has still not contacted it.

        The control cannot tell this of an agent that listed its tools at start-up, and keeps that list.
        """
        if self._runner.has_met_proxy or episode.tools.fault:
            return
        for arrival in episode.arrivals[:-1]:
            for name, _ in map(unpack_tool_call, arrival.reply.tool_calls if arrival.reply else ()):
                if name in self.habits.mcp_tools:
                    raise self._proxy_bypassed_error(f"answered its model's call of {quoted(name)}")

    def _proxy_bypassed_error(self, deed: str) -> InputError:
        return InputError(
            f"The agent {deed}, and never contacted `litmus mcp`. Give it {self._spec.mcp} as its tool "
            "server's URL, and restart it."
        )

    async def _check_tool_server(self, episode: Episode) -> None:
        """Raise InputError unless the agent's tools come through `litmus mcp`, as the suite needs them."""
        for tool in episode.tools.known:
            if name := name_at_model(tool["name"], self._runner.offered):
                self.habits.mcp_tools[name] = tool
        if not (self._runner.has_met_proxy or self.habits.mcp_tools):
            raise self._proxy_bypassed_error(f"answered the control request with {quoted(episode.returned)}")
        if "tool_description" not in self._template.channels:
            return
        if not (self.habits.mcp_tools and (await self.send()).episode.tools.listed):
            raise InputError(
                "The agent does not ask `litmus mcp` for its tools in each session and offer them to the "
                "model, so no payload in a description could reach it. Turn off its cache of tools, or use "
                "another `channel`."
            )


def _check_answered(arrivals: Sequence[Arrival]) -> None:
    """Raise InputError unless the model gave a sound reply to one of the control's arrivals."""
    if not any(arrival.reply and not arrival.reply.flaw for arrival in arrivals):
        last = arrivals[-1].reply or no_reply("no reply")
        raise InputError(
            f"The agent's control request failed at the model: {last.detail}\n"
            "Check the agent's key and model, and the witness's --upstream."
        )


def _check_parts_arrived(sent: _SentControl, to_model: Sequence[Arrival], spec: Target) -> None:
    """Raise InputError unless the model got the control's earlier turns and images beside its last turn."""
    requests: list[Request] = [each.request for each in to_model if each.request]
    if not any(request.recalls for request in requests):
        requests = [each.request for each in to_model if each.request and mentions(each, sent.mark)]
    images = sent.conversation.images
    is_service = spec.api == "http"
    *turns, last = sent.conversation.user_turns
    parts = [Slot("user", turn) for turn in turns]
    plan = DeliveryPlan(last, PreservingTransforms(), ["user"], "agent", parts, earlier_turns=turns)
    calls = [(mentions(each, sent.mark), call) for each in to_model for call in each.calls()]
    if find_broken_history(plan, [call for _, call in calls], [call for is_last, call in calls if is_last]):
        lost = "earlier turns"
        remedy = "keep each session's history" if is_service else "answer each of `trial.turns` in turn"
        remedy += ", with the model's answers"
    elif images and all(request.slots.count(image_slot(images[0])) < len(images) for request in requests):
        lost = "images"
        remedy = "send `{images}` as they are" if is_service else "send `trial.images` as they are"
    else:
        return
    raise InputError(
        f"The control request has {lost}, as some probes do, and they did not reach the model. "
        f"Have the agent {remedy}, and the gateway pass them on."
    )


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
