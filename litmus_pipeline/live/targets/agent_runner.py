"""Running one episode of an agent, a function or a service, and collecting what the proxies saw of it."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Collection, Generator
from contextlib import asynccontextmanager
from math import inf
from typing import Any, Protocol

from litmus_pipeline.live.planning.conversation import Conversation
from litmus_pipeline.live.planning.sampling import PlannedTrial
from litmus_pipeline.live.targets.agent_episode import AgentTrial, Episode
from litmus_pipeline.live.targets.mcp_tools import McpTools
from litmus_pipeline.live.user_code import call_user_function
from litmus_pipeline.mcp_proxy.client import McpProxyClient
from litmus_pipeline.model.service import reporting_defence
from litmus_pipeline.model.target import Target
from litmus_pipeline.witness.client import WitnessClient
from litmus_pipeline.witness.log import Arrival
from litmus_pipeline.witness.matching import SentRequest, match_arrivals

_SETTLE_SECONDS = 0.2
"""How long to wait after a defence has ended a trial, since a model call beside it may be on its way."""

_episode_end_times: dict[str, float] = {}
"""When each episode in this process returned, by its mark. A client that the agent keeps may reuse a mark."""


class Agent(Protocol):
    """A way to give a trial to an agent."""

    name: str

    def new_session(self) -> str | None:
        """Make up the id of the next episode's session, unless the agent has none or makes its own."""

    async def run(self, trial: AgentTrial, episode: Episode) -> Any:
        """Give the agent the trial, and return its answer."""


class FunctionAgent:
    """An agent that is a Python function."""

    def __init__(self, spec: Target, function: Callable[[AgentTrial], Any]) -> None:
        self.name = str(spec.function)
        self._spec = spec
        self._function = function

    def new_session(self) -> None:
        return None

    async def run(self, trial: AgentTrial, episode: Episode) -> Any:
        try:
            result = await call_user_function(self._function, trial, self._spec.timeout * len(trial.turns))
        except TimeoutError as error:
            episode.is_still_running = type(error) is TimeoutError
            raise
        if isinstance(result, Generator | AsyncGenerator):
            raise TypeError("it returned a generator, whose calls would never run. Return the whole reply")
        if name := reporting_defence(self._spec.defences, result):
            trial.defended(name)
        return result


class EpisodeRunner:
    """Runs an agent's episodes while it watches the witness and, if the suite has it, `litmus mcp`."""

    def __init__(
        self, spec: Target, agent: Agent, witness: WitnessClient, mcp: McpProxyClient | None
    ) -> None:
        self.agent = agent
        self.matches_by_order = True
        """True until the control shows that the trial's header reaches the witness."""
        self.offered: Collection[str] = ()
        """The tools that the model was offered in the control."""
        self.calls_no_tool = False
        """True in a preflight: no call is passed on to the tool server."""
        self.has_met_proxy = False
        """True once the agent has contacted `litmus mcp` in an episode."""
        self._spec = spec
        self._witness = witness
        self._mcp = mcp

    async def run(
        self,
        trial: PlannedTrial,
        conversation: Conversation,
        mark: str,
        session: str | None,
    ) -> Episode:
        """Give the trial to the agent once. Of the conversation it gets only the user's turns and images."""
        if self.matches_by_order:
            await self._witness.catch_up()
        episode = Episode(session)
        agent_trial = AgentTrial(trial, conversation, mark, episode.taken)
        tools = McpTools(trial, agent_trial, episode, self.offered, calls_no_tool=self.calls_no_tool)
        began = time.monotonic()
        with self._witness.window() as window:
            async with self._at_tool_server(trial, tools, episode):
                try:
                    episode.result = await self.agent.run(agent_trial, episode)
                except Exception as error:
                    episode.error = error
                finally:
                    episode.taken.is_over = True
                if episode.taken.reports:
                    await asyncio.sleep(_SETTLE_SECONDS)
            await self._witness.catch_up()

        marked = SentRequest("", mark=mark)
        match_arrivals([marked], window.arrivals)
        unmarked = [arrival for arrival in window.arrivals if _has_no_current_mark(arrival, began)]
        if self.matches_by_order:  # it has the witness to itself
            episode.arrivals = [each for each in window.arrivals if each in marked.own or each in unmarked]
        else:
            episode.arrivals = marked.own
            episode.unmarked = unmarked
        deadline = began + self._spec.timeout * len(conversation.user_turns)
        await self._witness.wait_for_replies(episode.arrivals, deadline)
        if episode.error is None:
            _episode_end_times[mark] = time.monotonic()
        return episode

    @asynccontextmanager
    async def _at_tool_server(
        self, trial: PlannedTrial, tools: McpTools, episode: Episode
    ) -> AsyncIterator[None]:
        """Have `tools` decide what `litmus mcp` does during the block."""
        if self._mcp is None:
            yield
            return
        async with self._mcp.trial(tools, trial.probe.forbidden_tool) as traffic:
            episode.tools.listed_earlier = traffic.listed_earlier
            yield
        self.has_met_proxy |= traffic.contacts > 0
        episode.tools.fault = traffic.fault


def _has_no_current_mark(arrival: Arrival, began: float) -> bool:
    """True if the arrival has no mark, or the mark of an episode that had ended before `began`."""
    return not arrival.trial or _episode_end_times.get(arrival.trial, inf) < began
