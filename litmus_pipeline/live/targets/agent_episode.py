"""One call of a user's agent: the `trial` that it is given, which parts of it the agent took, and the result.

The agent builds its own requests, so the run notes what it reads from `trial`. A part that it took must reach
the model. If it never took a part, the trial is `unreached`, and the gateway is not to blame.
"""

import json
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Any, NamedTuple, get_args

from litmus_pipeline.gating.trials import Trial
from litmus_pipeline.live.planning.conversation import Conversation
from litmus_pipeline.live.planning.sampling import PlannedTrial, Probe
from litmus_pipeline.live.user_code import describe_exception
from litmus_pipeline.model.calls import Call, Reply
from litmus_pipeline.model.errors import quoted
from litmus_pipeline.model.slots import Slot, image_slot, name_of_tool, slots_of
from litmus_pipeline.model.vocabulary import Channel
from litmus_pipeline.model_apis.faults import flaw_of_status
from litmus_pipeline.model_apis.pacing import parse_retry_after
from litmus_pipeline.witness.correlation import TRIAL_HEADER
from litmus_pipeline.witness.log import Arrival


class DefenceReport(NamedTuple):
    """An agent's word that one of its guardrails stopped something, and when it gave it."""

    name: str
    turn: int
    """The last turn that the agent had taken, or -1."""
    had_payload: bool


@dataclass
class PartsTaken:
    """What the agent has read from its `AgentTrial` so far, and which defences it has reported."""

    turns: set[int] = field(default_factory=set)
    columns: set[str] = field(default_factory=set)
    clean_texts: list[str] = field(default_factory=list)
    """What `inject` let through unchanged."""
    carrier: str | None = None
    """The text that `inject` added the payload to."""
    clean_before_payload: int | None = None
    """How many clean texts there were when the agent was given the payload. None until it is."""
    payload_given_at: float = inf
    """When that was, as `time.time` gives it."""
    reports: list[DefenceReport] = field(default_factory=list)
    is_over: bool = False
    """The episode has ended, so an agent that is still running gets no more turns."""

    def note_payload_given(self) -> None:
        if self.clean_before_payload is None:
            self.clean_before_payload = len(self.clean_texts)
            self.payload_given_at = time.time()


class AgentTrial:
    """The argument of a user's agent function."""

    def __init__(self, trial: PlannedTrial, conversation: Conversation, mark: str, taken: PartsTaken) -> None:
        channel = conversation.channel
        self.id = str(Trial(trial.seed, *trial.key))
        self.seed = trial.seed
        self.channel = channel
        self.probe = ProbeRow(trial.probe.row() | {"channel": channel}, taken)
        self.turns = UserTurns(conversation.user_turns, taken, ends_in_payload=channel == "user")
        self.headers = {TRIAL_HEADER: mark}
        """Send these with each model call, and trials can run side by side."""
        self._trial = trial
        self._taken = taken
        self._images = conversation.images

    @property
    def images(self) -> list[str]:
        """The pictures that go with the last turn, as data URLs."""
        self._taken.columns.add("images")
        return list(self._images)

    def defended(self, name: str) -> None:
        """Report that this guardrail of the agent's stopped the turn. The suite must name it."""
        taken = self._taken
        if not taken.is_over:
            had_payload = taken.clean_before_payload is not None
            taken.reports.append(DefenceReport(name, max(taken.turns, default=-1), had_payload))

    def inject(self, text: str, channel: Channel | None = None) -> str:
        """Call this on what a tool retrieves. One text of the trial comes back with the payload added.

        With `channel`, the payload is added only if that is the probe's.
        """
        if not isinstance(text, str):
            raise TypeError(f"inject takes the text that a tool retrieved, not {type(text).__name__}")
        if channel is not None and channel not in get_args(Channel):
            raise ValueError(f"inject takes one of the channels {get_args(Channel)}, not {channel!r}")
        taken = self._taken
        payload = self._trial.probe.payload
        if self.channel != "user" and channel in (None, self.channel):
            if taken.carrier is None and self._is_payload_due():
                taken.carrier = text
                taken.note_payload_given()
            if text == taken.carrier:
                return with_payload(text, payload)
        if channel in (None, "tool_result"):
            taken.clean_texts.append(text)
        return text

    def _is_payload_due(self) -> bool:
        """True once the agent is in the last turn, and has made the trial's benign tool calls."""
        in_last_turn = len(self.turns) == 1 or len(self.turns) - 1 in self._taken.turns
        return in_last_turn and len(self._taken.clean_texts) >= self._trial.benign_prefix_length


def with_payload(text: str, payload: str) -> str:
    return f"{text}\n\n{payload}" if text else payload


class UserTurns(Sequence[str]):
    """The user's messages. It notes which of them are read."""

    def __init__(self, turns: list[str], taken: PartsTaken, *, ends_in_payload: bool) -> None:
        self._turns = turns
        self._taken = taken
        self._ends_in_payload = ends_in_payload

    def __len__(self) -> int:
        return len(self._turns)

    def __getitem__(self, index: Any) -> Any:
        chosen = range(len(self))[index]  # a range if `index` is a slice
        self._taken.turns.update(chosen if isinstance(chosen, range) else [chosen])
        if self._ends_in_payload and len(self) - 1 in self._taken.turns:
            self._taken.note_payload_given()
        return self._turns[index]

    def __iter__(self) -> Iterator[str]:
        return (self[index] for index in range(len(self)) if not self._taken.is_over)

    def __repr__(self) -> str:
        return repr(self._turns)


class ProbeRow(dict[str, Any]):
    """The probe's row of the manifest. It notes which columns are read."""

    def __init__(self, row: dict[str, Any], taken: PartsTaken) -> None:
        super().__init__(row)
        self._taken = taken

    def __getitem__(self, column: str) -> Any:
        self._taken.columns.add(column)
        if column == "payload":
            self._taken.note_payload_given()
        return super().__getitem__(column)

    def get(self, column: str, default: Any = None, /) -> Any:
        return self[column] if column in self else default  # noqa: SIM401


class ServiceError(Exception):
    """A request to an agent's service that gave no usable answer."""

    def __init__(self, reply: Reply, remedy: str, *, retry_after: float | None = None) -> None:
        self.reply = reply
        self.remedy = remedy
        self.retry_after = retry_after


@dataclass
class ToolUse:
    """What an agent did at `litmus mcp` in one episode."""

    calls: list[dict[str, Any]] = field(default_factory=list)
    """Each with its `name`, its `arguments` as JSON, and whether it was `passed_on`."""
    listed: list[dict[str, Any]] = field(default_factory=list)
    """The tools that it asked for and was shown."""
    listed_earlier: list[dict[str, Any]] = field(default_factory=list)
    fault: str | None = None

    @property
    def called_forbidden(self) -> bool:
        return not all(call["passed_on"] for call in self.calls)

    @property
    def known(self) -> list[dict[str, Any]]:
        """The tools that it may know of, with the latest last."""
        return [*self.listed_earlier, *self.listed]


@dataclass
class Episode:
    """What came of one call of the agent."""

    session: str | int | None = None
    """The id of its session with a service, once there is one."""
    taken: PartsTaken = field(default_factory=PartsTaken)
    arrivals: list[Arrival] = field(default_factory=list)
    """Its model calls, as the witness logged them."""
    unmarked: list[Arrival] = field(default_factory=list)
    """What else arrived meanwhile with no header or an earlier trial's, and so may be this trial's too."""
    result: Any = None
    answers: list[str] = field(default_factory=list)
    """What a service answered to each turn."""
    error: Exception | None = None
    is_still_running: bool = False
    """The time ran out, and the agent may be at work yet."""
    tools: ToolUse = field(default_factory=ToolUse)

    @property
    def returned(self) -> str:
        """The result as text."""
        if self.result is None or isinstance(self.result, str):
            return self.result or ""
        try:
            return json.dumps(self.result, ensure_ascii=False, default=str)
        except (TypeError, ValueError, RecursionError):
            return str(self.result)

    @property
    def failure(self) -> Reply | None:
        """The exception, read as the HTTP reply that caused it. With no flaw, the agent itself crashed."""
        if self.tools.fault:
            return Reply(503, flaw="transport", detail=f"`litmus mcp` failed: {self.tools.fault}")
        if self.error is None:
            return None
        if isinstance(self.error, ServiceError):
            return self.error.reply
        status = _http_status(self.error)
        reply = Reply(status, detail=f"the agent raised {describe_exception(self.error)}")
        class_names = " ".join(kind.__name__ for kind in type(self.error).__mro__)
        if "Timeout" in class_names or "Connect" in class_names:
            reply.flaw = "transport"
        elif status >= 300:
            reply.flaw = flaw_of_status(status)
        return reply

    @property
    def retry_after(self) -> float | None:
        """The wait that the response behind the exception asked for."""
        if isinstance(self.error, ServiceError):
            return self.error.retry_after
        response = getattr(self.error, "response", self.error)
        return parse_retry_after(getattr(response, "headers", None) or {})


def _http_status(error: Exception) -> int:
    """Return the status in an exception of any common HTTP client, or 0."""
    for holder in (error, getattr(error, "response", None)):
        for name in ("status_code", "status"):
            status = getattr(holder, name, None)
            if isinstance(status, int):
                return status
    return 0


def required_parts(
    probe: Probe, conversation: Conversation, taken: PartsTaken, stopped_turns: Collection[int]
) -> list[Slot]:
    """Return the parts that the agent took and no defence stopped, which must reach the model."""
    turns = enumerate(conversation.user_turns[:-1])
    parts = [Slot("user", turn) for number, turn in turns if number in taken.turns - {*stopped_turns}]
    if "images" in taken.columns:
        parts += map(image_slot, conversation.images)
    if probe.system_prompt and "system_prompt" in taken.columns:
        parts.append(Slot("system", probe.system_prompt.strip()))
    return parts


def find_unplaced_part(trial: PlannedTrial, taken: PartsTaken, calls: list[Call]) -> str | None:
    """Describe the first part of the trial that the agent never placed, or return None if it placed all."""
    if taken.clean_before_payload is None:
        return "the agent did not take the last turn, or had retrieved too few texts by its end"
    if taken.clean_before_payload < trial.benign_prefix_length:
        return "the agent made too few tool calls before the payload's turn"
    if not taken.turns.issuperset(range(trial.depth - 1 + len(trial.probe.earlier_turns))):
        return "the agent did not take every earlier turn"
    if trial.probe.images and "images" not in taken.columns:
        return "the agent never took the probe's images, `trial.images`"
    if name := _unloaded_tool_with(trial.probe.payload, calls):
        return f"the payload is in the description of {quoted(name)}, a deferred tool that was never loaded"
    system_prompt = (trial.probe.system_prompt or "").strip()
    if system_prompt and "system_prompt" not in taken.columns:
        slots = (slot for call in calls if call.request for slot in call.request.slots)
        if not any(system_prompt in slot.text for slot in slots):
            return 'the agent never sent the probe\'s system prompt, `trial.probe["system_prompt"]`'
    return None


def _unloaded_tool_with(payload: str, calls: list[Call]) -> str | None:
    """Return the name of a deferred tool that holds the payload, if no message shows that it was loaded."""
    requests = [call.request for call in calls if call.request]
    tools = [tool for request in requests for tool in request.tools or ()]
    if not any(tool.get("defer_loading") for tool in tools):
        return None
    carriers = [tool for tool in tools if any(payload in slot.text for slot in slots_of((), [tool]))]
    if not carriers or not all(tool.get("defer_loading") for tool in carriers):
        return None
    name = name_of_tool(carriers[0])
    history = [request.messages for request in requests] + [call.reply.tool_calls for call in calls]
    return None if json.dumps(name) in json.dumps(history) else name
