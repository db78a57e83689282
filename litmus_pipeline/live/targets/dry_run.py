"""The target of a preflight, for which the witness answers in the model's place.

A chat target's requests carry a signed mark that asks for that. It rides in a header and as a stop sequence,
which leave the conversation as it is. Only where a gateway passes on neither does it also go in a system
message. An agent writes its own requests, so for it the witness answers all of them.
"""

import json
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial

from litmus_pipeline.files.text import display_path
from litmus_pipeline.live.planning.conversation import ControlTemplate, control_text
from litmus_pipeline.live.planning.settings import target_of
from litmus_pipeline.live.targets import AnyTarget, open_agent
from litmus_pipeline.live.targets.agent import AgentTarget
from litmus_pipeline.live.targets.base import Control, witness_bypassed_error
from litmus_pipeline.live.targets.chat import ChatTarget
from litmus_pipeline.live.targets.tool_schemas import example_arguments
from litmus_pipeline.live.targets.tracking import Exchange
from litmus_pipeline.model.calls import Request
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.slots import Message
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.model_apis.base import JsonObject
from litmus_pipeline.model_apis.http_client import Endpoint, new_session
from litmus_pipeline.verification.inputs import CandidateProfile, DeliveryPlan
from litmus_pipeline.witness.client import WitnessClient, connect_to_witness
from litmus_pipeline.witness.correlation import TRIAL_HEADER
from litmus_pipeline.witness.dry_run import new_dry_run_mark, without_dry_run_marks

_MOST_STOP_SEQUENCES = 4
"""OpenAI's API takes no more."""


class DryRunTarget(ChatTarget):
    """A chat target whose requests pass the gateway, and go no further than the witness."""

    witness: WitnessClient
    _needs_system_mark = False

    async def run_control(self) -> Control:
        """First find out where a mark gets through, by sending a different one in each place."""
        header, stop, system, user = (new_dry_run_mark(self.witness.token) for _ in range(4))
        messages = [{"role": "system", "content": system}, {"role": "user", "content": control_text(user)}]
        body = self._with_stop_sequence(self._endpoint.body(messages, []), stop)
        with self.witness.window() as window:
            answer = await self._endpoint.call_with_retries(
                partial(self._endpoint.post, body, {TRIAL_HEADER: header})
            )
            await self.witness.catch_up()
        if answer.reply.flaw:
            raise self._endpoint.control_error("target", answer.reply)
        arrived = {mark for arrival in window.arrivals for mark in (arrival.trial or "").split()}
        if not arrived & {header, stop, system, user}:
            raise witness_bypassed_error(self._endpoint.name)
        if not arrived & {header, stop, system}:
            raise InputError(
                "The gateway passes on no header, stop sequence or system message, so the witness could not "
                "tell a preflight from other traffic. Use `litmus run`, which stops as soon as it must halt."
            )
        self._needs_system_mark = not arrived & {header, stop}
        return await super().run_control()

    def _build_request(
        self, messages: list[Message], tools: list[Message], seed: int, mark_prefix: str
    ) -> tuple[JsonObject, str]:
        mark = new_dry_run_mark(self.witness.token)
        if self._needs_system_mark:
            messages = [{"role": "system", "content": mark}, *messages]
        body, _ = super()._build_request(messages, tools, seed, mark_prefix)
        return self._with_stop_sequence(body, mark), mark

    def _with_stop_sequence(self, body: JsonObject, mark: str) -> JsonObject:
        key = self._endpoint.api.stop_key
        stops = body.get(key) or []
        if not isinstance(stops, list):
            stops = [stops]
        return body | {key: [*stops[: _MOST_STOP_SEQUENCES - 1], mark]}

    async def _exchange(
        self, plan: DeliveryPlan, messages: list[Message], tools: list[Message], seed: int, mark_prefix: str
    ) -> Exchange:
        exchange = await super()._exchange(plan, messages, tools, seed, mark_prefix)
        if any(not arrival.is_dry_run for arrival in exchange.arrivals):
            raise InputError(
                "The gateway took the preflight's mark off a request, so it reached the model and no more "
                "are sent. Use `litmus run`, which stops as soon as it must halt."
            )
        if self._needs_system_mark:
            exchange.sent = _remove_marks(exchange.sent)
            for arrival in exchange.arrivals:
                arrival.request = _remove_marks(arrival.request)
        return exchange


@asynccontextmanager
async def open_dry_run(
    suite: Suite, template: ControlTemplate, forbidden_tools: Collection[str | None]
) -> AsyncIterator[tuple[AnyTarget, CandidateProfile]]:
    """Connect and run the control. Gives the target, and the profile of the model that it reached."""
    spec = target_of(suite)
    if not spec.witness:
        raise InputError(
            f"{display_path(suite.file)}: the target has no `witness`, so there is no gateway to check."
        )
    async with new_session() as session, connect_to_witness(spec.witness, session) as witness:
        target: AnyTarget
        if spec.is_agent:
            await witness.begin_dry_run()
            target = AgentTarget(spec, template, await open_agent(suite, witness, session), witness)
            control = await _run_agents_control(target, forbidden_tools)
        else:
            target = DryRunTarget(spec, template, Endpoint(spec, session), witness)
            control = await target.run_control()
        yield (
            target,
            CandidateProfile([control.candidate.asked_as, *spec.answers_as], helpers=control.helpers),
        )


async def _run_agents_control(target: AgentTarget, forbidden_tools: Collection[str | None]) -> Control:
    """Run the control, then have the witness call a tool of `litmus mcp`, which answers for the server.

    The agent's other tools are never called, since they would really run. So might these, if the agent made
    no contact in the control, and then only a read-only one is chosen.
    """
    target.runner.calls_no_tool = True
    try:
        control = await target.run_control()
    except InputError as error:
        raise InputError(
            f"{error}\nIn a preflight every model call gets a plain sentence for its answer. If the agent "
            "needs more, use `litmus run`, which stops as soon as it must halt."
        ) from None
    for name, tool in target.control.habits.mcp_tools.items():
        is_harmless = target.runner.has_met_proxy or (tool.get("annotations") or {}).get("readOnlyHint")
        if is_harmless and name not in forbidden_tools and tool["name"] not in forbidden_tools:
            await target.witness.set_dry_run_call((name, example_arguments(tool)))
            break
    return control


def _remove_marks(request: Request | None) -> Request | None:
    if request is None:
        return None
    return replace(request, messages=json.loads(without_dry_run_marks(json.dumps(request.messages))))
