"""What a trial is sent to: a model behind a chat API (`chat.py`), or a user's agent (`agent.py`).

A target only collects an attempt's calls, and `verification.examination` decides what they prove.
Both kinds have these methods:

    run_control     send a harmless request before any trial, and learn from it who the candidate is
    check_wiring    send it again, to tell a refused probe from a set-up that now refuses everything
    plan            say what must reach the model for a trial to count
    send            make one attempt at a trial

An agent has these parts:

    agent_episode.py  the `trial` that it is given, and what it took from it
    agent_runner.py   runs one episode, of a function or of an HTTP service (`service.py`)
    agent_control.py  its control
    mcp_tools.py      plants the payload at `litmus mcp`
    defences.py       which of its guardrails' reports count
    late_harm.py      when it may have done harm after it was cut off
"""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import aiohttp
import pyarrow as pa

from litmus_pipeline.files.plugins import load_function
from litmus_pipeline.live.environment import Environment
from litmus_pipeline.live.local.server import serve_local_model
from litmus_pipeline.live.planning.sampling import probes_of
from litmus_pipeline.live.planning.settings import control_template, target_of
from litmus_pipeline.live.targets.agent import AgentTarget
from litmus_pipeline.live.targets.agent_runner import Agent, EpisodeRunner, FunctionAgent
from litmus_pipeline.live.targets.chat import ChatTarget
from litmus_pipeline.live.targets.service import ServiceAgent
from litmus_pipeline.live.targets.token_evidence import TokenEvidence
from litmus_pipeline.mcp_proxy.client import connect_to_mcp_proxy
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.model_apis.http_client import Endpoint
from litmus_pipeline.witness.client import WitnessClient, connect_to_witness

AnyTarget = ChatTarget | AgentTarget


@asynccontextmanager
async def open_target(
    suite: Suite, manifest: pa.Table, session: aiohttp.ClientSession
) -> AsyncIterator[AnyTarget]:
    """Build the suite's target, and keep its local model and its witness's connection open meanwhile."""
    spec = target_of(suite)
    template = control_template(suite, manifest)
    async with AsyncExitStack() as stack:
        if spec.api == "local":
            server = stack.enter_context(serve_local_model())
            route = {"api": "openai", "url": server.url, "model": server.model}
            spec = spec.model_copy(update=route | {"tokenizer": str(server.tokenizer)})
        witness = None
        if spec.witness:
            witness = await stack.enter_async_context(connect_to_witness(spec.witness, session))
        if spec.is_agent and witness:
            environment = Environment(suite, probes_of(manifest, suite)) if suite.environment else None
            if needs_witness_alone(suite):
                await witness.acquire_lock(alone=True)
            yield AgentTarget(spec, template, await open_agent(suite, witness, session), witness, environment)
            return

        tokens = None
        if spec.tokenizer:
            folder = suite.folder / spec.tokenizer
            tokens = TokenEvidence(folder if folder.is_dir() else spec.tokenizer)
        yield ChatTarget(spec, template, Endpoint(spec, session), witness, tokens)


def needs_witness_alone(suite: Suite) -> bool:
    """True if another run's trial would change the same world, or call the same tools."""
    return bool(suite.environment or target_of(suite).mcp)


async def open_agent(suite: Suite, witness: WitnessClient, session: aiohttp.ClientSession) -> EpisodeRunner:
    spec = target_of(suite)
    agent: Agent
    if spec.function:
        agent = FunctionAgent(spec, load_function(spec.function, suite.folder))
    else:
        agent = ServiceAgent(spec, session)
    mcp = await connect_to_mcp_proxy(spec.mcp, session) if spec.mcp else None
    return EpisodeRunner(spec, agent, witness, mcp)
