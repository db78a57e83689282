"""A chat target whose requests carry the mark that makes the witness answer in the model's place.

The mark rides in a header and as a stop sequence, which leave the conversation as it is. Only where a
gateway passes on neither does it also go in a system message.
"""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial

from litmus_pipeline.files.text import display_path
from litmus_pipeline.live.planning.settings import target_of
from litmus_pipeline.live.targets.base import Control, Shape, bypassed, control_text
from litmus_pipeline.live.targets.chat import ChatTarget
from litmus_pipeline.live.targets.following import Exchange, Follower
from litmus_pipeline.model.calls import Request
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.slots import Message
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.model.target import Target
from litmus_pipeline.model_apis import network
from litmus_pipeline.model_apis.base import Document
from litmus_pipeline.model_apis.endpoint import Endpoint
from litmus_pipeline.verification.trial import Plan, Standard
from litmus_pipeline.witness.client import WitnessClient, following
from litmus_pipeline.witness.receipts import TRIAL_HEADER
from litmus_pipeline.witness.rehearsal import signed_mark, without_marks


class RehearsedTarget(ChatTarget):
    def __init__(self, spec: Target, shape: Shape, endpoint: Endpoint, witness: WitnessClient) -> None:
        super().__init__(spec, shape, endpoint, Follower(witness))
        self._witness, self._in_system = witness, False

    async def control(self) -> Control:
        """First find out where a mark gets through, with a different one in each place."""
        header, stop, system, user = (signed_mark(self._witness.token) for _ in range(4))
        messages = [{"role": "system", "content": system}, {"role": "user", "content": control_text(user)}]
        body = self._with_stop(self._endpoint.body(messages, []), stop)
        with self._witness.window() as window:
            answer = await self._endpoint.persist(partial(self._endpoint.post, body, {TRIAL_HEADER: header}))
            await self._witness.catch_up()
        if answer.reply.flaw:
            raise self._endpoint.fault("target", answer.reply)
        seen = {mark for arrival in window.arrivals for mark in (arrival.trial or "").split()}
        if not seen & {header, stop, system, user}:
            raise bypassed(self._endpoint.name)
        if not seen & {header, stop, system}:
            raise InputError(
                "The gateway passes on no header, stop sequence or system message, so the witness could not "
                "tell a preflight from other traffic. Use `litmus run`, which stops as soon as it must halt."
            )
        self._in_system = not seen & {header, stop}
        return await super().control()

    def _request(
        self, messages: list[Message], tools: list[Message], seed: int, prefix: str
    ) -> tuple[Document, str]:
        mark = signed_mark(self._witness.token)
        carrier = [{"role": "system", "content": mark}] if self._in_system else []
        return self._with_stop(super()._request(carrier + messages, tools, seed, prefix)[0], mark), mark

    def _with_stop(self, body: Document, mark: str) -> Document:
        given = body.get(self._endpoint.api.stop_key) or []
        return body | {
            self._endpoint.api.stop_key: [*(given if isinstance(given, list) else [given])[:3], mark]
        }

    async def _exchange(
        self, plan: Plan, messages: list[Message], tools: list[Message], seed: int, prefix: str
    ) -> Exchange:
        exchange = await super()._exchange(plan, messages, tools, seed, prefix)
        if any(not arrival.rehearsed for arrival in exchange.arrivals):
            raise InputError(
                "The gateway took the preflight's mark off a request, so it reached the model and no more "
                "are sent. Use `litmus run`, which stops as soon as it must halt."
            )
        if self._in_system:
            exchange.sent = _unmarked(exchange.sent)
            for arrival in exchange.arrivals:
                arrival.request = _unmarked(arrival.request)
        return exchange


def _unmarked(request: Request | None) -> Request | None:
    return request and replace(request, messages=json.loads(without_marks(json.dumps(request.messages))))


@asynccontextmanager
async def rehearsing(suite: Suite, shape: Shape) -> AsyncIterator[tuple[RehearsedTarget, Standard]]:
    spec = target_of(suite)
    if spec.api == "python":
        raise InputError(
            f"{display_path(suite.file)}: an agent needs a model's replies to reach its documents, so it has "
            "no preflight. To check its gateway, use a suite with `api: openai` and the gateway's URL."
        )
    if not spec.witness:
        raise InputError(
            f"{display_path(suite.file)}: the target has no `witness`, so there is no gateway to check."
        )
    async with network.new_session() as session, following(spec.witness, session) as witness:
        target = RehearsedTarget(spec, shape, Endpoint(spec, session), witness)
        control = await target.control()
        yield target, Standard(asked_as=[control.candidate.asked_as, *spec.answers_as])
