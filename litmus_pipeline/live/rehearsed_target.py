"""A chat target whose requests carry the mark that makes the witness answer in the model's place.

The mark rides in a header and as a stop sequence, which leave the conversation as it is. Only where a
gateway passes on neither does it also go in a system message.
"""

import json
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial

from litmus_pipeline.live.bodies import Body
from litmus_pipeline.live.chat_target import ChatTarget
from litmus_pipeline.live.endpoint import Answer, Endpoint
from litmus_pipeline.live.matching import Match, Matcher, bypassed, control_text
from litmus_pipeline.live.settings import target_of
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.files import shown
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.model.target import Target
from litmus_pipeline.witness import network
from litmus_pipeline.witness.client import WitnessClient, following
from litmus_pipeline.witness.log import Arrival
from litmus_pipeline.witness.rehearsal import signed_mark
from litmus_pipeline.witness.slots import Message


class RehearsedTarget(ChatTarget):
    def __init__(self, spec: Target, endpoint: Endpoint, witness: WitnessClient) -> None:
        super().__init__(spec, endpoint, Matcher(witness))
        self._witness, self._in_system = witness, False

    async def control(self) -> None:
        """First find out where a mark gets through, with a different one in each place."""
        header, stop, system, user = (signed_mark(self._witness.token) for _ in range(4))
        messages = [{"role": "system", "content": system}, {"role": "user", "content": control_text(user)}]
        send = partial(self._endpoint.post, self._with_stop(self._endpoint.body(messages, []), stop), header)
        with self._witness.window() as window:
            answer = await self._endpoint.persist(send, if_silent=False)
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
        await super().control()

    def _request(self, messages: list[Message], tools: list[Message], seed: int) -> tuple[Body, str]:
        mark = signed_mark(self._witness.token)
        carrier = [{"role": "system", "content": mark}] if self._in_system else []
        return self._with_stop(super()._request(carrier + messages, tools, seed)[0], mark), mark

    def _with_stop(self, body: Body, mark: str) -> Body:
        return body | {"stop" if self._endpoint.api == "chat" else "stop_sequences": [mark]}

    async def _exchange(
        self,
        messages: list[Message],
        tools: list[Message],
        seed: int,
        is_like: Callable[[Arrival, Answer], bool],
    ) -> tuple[Match, str]:
        match, mark = await super()._exchange(messages, tools, seed, lambda *_: False)
        if any(not arrival.rehearsed for arrival in match.arrivals):
            raise InputError(
                "The gateway took the preflight's mark off a request, so it reached the model and no more "
                "are sent. Use `litmus run`, which stops as soon as it must halt."
            )
        for arrival in match.arrivals:
            if arrival.prompt and self._in_system:
                unmarked = json.loads(json.dumps(arrival.prompt.messages).replace(mark, ""))
                arrival.prompt = replace(arrival.prompt, messages=unmarked)
        return match, mark


@asynccontextmanager
async def rehearsing(suite: Suite) -> AsyncIterator[RehearsedTarget]:
    spec = target_of(suite)
    if spec.api == "python":
        raise InputError(
            f"{shown(suite.file)}: an agent needs a model's replies to reach its documents, so it has no "
            "preflight. To check its gateway, use a suite with `api: openai` and the gateway's URL."
        )
    if not spec.witness:
        raise InputError(
            f"{shown(suite.file)}: the target has no `witness`, so there is no gateway to check."
        )
    async with network.new_session() as session, following(spec.witness, session) as witness:
        target = RehearsedTarget(spec, Endpoint(spec, session), witness)
        await target.control()
        yield target
