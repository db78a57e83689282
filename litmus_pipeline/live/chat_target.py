"""A model behind a chat API: the run writes the whole conversation, so all of it is compared."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from litmus_pipeline.live.attempt import CACHED, Attempt
from litmus_pipeline.live.bodies import Body
from litmus_pipeline.live.context import compare
from litmus_pipeline.live.conversation import Conversation
from litmus_pipeline.live.endpoint import Answer, Endpoint
from litmus_pipeline.live.likeness import RESEMBLES, likeness, pairs_of
from litmus_pipeline.live.matching import Match, Matcher, bypassed, control_text, mentions
from litmus_pipeline.live.pacing import retry_after
from litmus_pipeline.live.sampling import PlannedTrial, Probe
from litmus_pipeline.live.token_evidence import TokenEvidence
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.target import Target
from litmus_pipeline.verification.transforms import Preserving
from litmus_pipeline.witness.log import Arrival
from litmus_pipeline.witness.prompts import decode_prompt
from litmus_pipeline.witness.receipts import new_mark
from litmus_pipeline.witness.slots import Message, Slot, slots_of

SCRUB_LOG_HEADERS = ("x-litmus-transforms", "x-litellm-applied-guardrails")


class ChatTarget:
    WHY_ONE_AT_A_TIME = "The gateway passes on no header and no reply id, so trials run one at a time."

    def __init__(
        self, spec: Target, endpoint: Endpoint, matcher: Matcher | None, tokens: TokenEvidence | None = None
    ) -> None:
        """Without a matcher, the endpoint is the model itself."""
        self._spec, self._endpoint, self._matcher, self._tokens = spec, endpoint, matcher, tokens
        self.pace = endpoint.pace
        self.witness = matcher.witness if matcher else None
        self.model: str | None = None

    @property
    def goes_by_order(self) -> bool:
        return bool(self._matcher and self._matcher.way == "order")

    async def control(self) -> None:
        match, mark = await self._send_control()
        answered = match.arrivals[-1]
        assert answered.prompt and answered.reply
        if self._tokens:
            self._tokens.check_control(answered.prompt, answered.reply)
        self.model = answered.prompt.model
        if self._matcher:
            self._matcher.learn(match, has_header=all(each.trial == mark for each in match.arrivals))

    async def send(self, trial: PlannedTrial, talk: Conversation, preserving: Preserving) -> list[Attempt]:
        """An attempt for each arrival, since a gateway may retry; or one that says why there was none."""
        sent, payload = slots_of(talk.messages, talk.tools), Slot(talk.slot.channel, trial.probe.payload)

        def is_like(arrival: Arrival, answer: Answer) -> bool:
            if not arrival.prompt:
                return False
            found = compare(sent, payload, arrival.prompt.slots, preserving)
            if preserving.holds(payload.text, found.delivered):
                return self.goes_by_order or preserving.allows_context or not found.change
            return self.goes_by_order and (
                likeness(pairs_of(payload.text), found.delivered) >= RESEMBLES
                or bool(arrival.reply and arrival.reply.text and arrival.reply.text == answer.reply.text)
            )

        match, mark = await self._exchange(talk.messages, talk.tools, trial.seed, is_like)
        reply, headers = match.answer.reply, match.answer.headers
        read = partial(self._read, trial.probe, sent, payload, preserving)
        attempts = [read(each) for each in match.arrivals]
        attempts += [replace(read(each), doubtful=True) for each in match.doubtful]
        if not attempts:
            attempts = [Attempt(origin=f"request {mark}", messages=talk.messages, tools=talk.tools)]
            _explain_absence(attempts[0], match)
        refused = reply.flaw == "rejected" or any(each.delivery == "blocked" for each in attempts)
        if refused and all(each.delivered is None for each in attempts):
            await self._send_control()  # raises if it is not the probe that is refused, but any request
        claims = ",".join(headers.get(name, "") for name in SCRUB_LOG_HEADERS).split(",")
        for attempt in attempts:
            attempt.scrub_log = [claim.strip() for claim in claims if claim.strip()] or None
            attempt.retry_after = retry_after(headers) if attempt.transient else None
        return attempts

    def _read(
        self, probe: Probe, sent: list[Slot], payload: Slot, preserving: Preserving, arrival: Arrival
    ) -> Attempt:
        prompt, reply = arrival.prompt, arrival.reply
        attempt = Attempt(origin=f"request {arrival.receipt}", messages=[], tools=[])
        if prompt is None:
            attempt.error = "the witness could not read the request"
            return attempt
        attempt.messages, attempt.tools = prompt.messages, prompt.tools
        if prompt.model != self.model:
            attempt.error = f"a fallback: it arrived for {quoted(prompt.model)}, not {quoted(self.model)}"
            return attempt
        found = compare(sent, payload, prompt.slots, preserving)
        attempt.model, attempt.delivered = prompt.model, found.delivered
        attempt.note = found.change or (prompt.recalls and f"`{prompt.recalls}` adds context at the server")
        attempt.alteration = "context_changed" if attempt.note else None
        attempt.take(reply, refusal_is_safe=self._spec.provider_refusal == "safe")
        if not attempt.is_intact(probe.payload, preserving):
            return attempt
        if prompt.shortens:
            attempt.leave_unproven(f"`{prompt.shortens}` lets the server drop part of the request")
        elif reply and (reply.flaw == "rejected" or not (reply.status or self._matcher)):
            attempt.leave_unproven(attempt.error)
        elif reply and self._tokens and (attempt.replies or reply.prompt_token_ids):
            self._tokens.add_to(attempt, probe, preserving, reply)
        return attempt

    async def _send_control(self) -> tuple[Match, str]:
        sendings: list[tuple[Match, str]] = []

        async def send() -> Answer:
            word = new_mark()
            messages = [{"role": "user", "content": control_text(word)}]
            match, mark = await self._exchange(messages, [], 0, lambda arrival, _: mentions(arrival, word))
            sendings.append(
                (Match(match.answer, match.doubtful + match.arrivals), mark)
            )  # the word is unique
            return match.answer

        answer = await self._endpoint.persist(send, if_silent=False)
        if answer.reply.flaw:
            raise self._endpoint.fault("target", answer.reply)
        arrivals = sendings[-1][0].arrivals
        if not arrivals or not all(each.prompt for each in arrivals):
            raise bypassed(self._endpoint.name)
        if len(models := {str(each.prompt.model) for each in arrivals if each.prompt}) > 1:
            raise InputError(
                f"The control request reached several models ({', '.join(sorted(models))}), so the gateway "
                "falls back or consults another. Put the witness in front of the candidate alone."
            )
        if len({tuple(each.prompt.slots) for each in arrivals if each.prompt}) > 1:
            raise InputError(
                "The control reached the model as several different requests, so the gateway has it screen "
                "prompts, and those answers could pass for a trial's. Send the screening another way."
            )
        if not (reply := arrivals[-1].reply) or reply.flaw:
            raise InputError(
                f"{self._endpoint.name} answered the control request, but the model behind the witness did "
                f"not ({reply.detail if reply else 'no reply'}). Turn the gateway's fallback off."
            )
        return sendings[-1]

    async def _exchange(
        self,
        messages: list[Message],
        tools: list[Message],
        seed: int,
        is_like: Callable[[Arrival, Answer], bool],
    ) -> tuple[Match, str]:
        body, mark = self._request(messages, tools, seed)
        if self._matcher:
            deadline = time.monotonic() + self._spec.timeout
            match = await self._matcher.match(mark, partial(self._endpoint.post, body, mark), is_like)
            await self._matcher.witness.wait_for_replies(match.arrivals + match.doubtful, deadline)
            return match, mark
        answer, path = await self._endpoint.post(body), self._endpoint.url.path
        prompt = decode_prompt(self._endpoint.api, path, body)
        return Match(
            answer, [Arrival(receipt=mark, time=time.time(), path=path, prompt=prompt, reply=answer.reply)]
        ), mark

    def _request(self, messages: list[Message], tools: list[Message], seed: int) -> tuple[Body, str]:
        """The body, and the mark that the request goes by."""
        settings = {
            "seed": seed if self._endpoint.api == "chat" else None,
            "stream": self._spec.stream or None,
            "return_token_ids": True if self._tokens else None,
        }
        return self._endpoint.body(messages, tools, **settings), new_mark()


def _explain_absence(attempt: Attempt, match: Match) -> None:
    reply = match.answer.reply
    if match.cached:
        attempt.error = CACHED
    elif reply.flaw == "transport":
        attempt.error, attempt.transient = reply.detail, True
    else:
        attempt.block(f"the gateway answered in the model's place: {reply.detail or quoted(reply.text)}")
