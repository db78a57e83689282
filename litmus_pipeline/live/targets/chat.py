"""A model behind a chat API. The run writes the whole conversation, and answers harmless tool calls."""

import time
from collections.abc import Sequence
from functools import partial

from litmus_pipeline.live.judges.rule import find_failure
from litmus_pipeline.live.planning.conversation import Conversation, control_conversation, with_results
from litmus_pipeline.live.planning.sampling import PlannedTrial, Probe
from litmus_pipeline.live.targets.base import CACHED, Attempt, Control, Shape, bypassed, control_of, mentions
from litmus_pipeline.live.targets.following import Exchange, Follower
from litmus_pipeline.live.targets.token_evidence import TokenEvidence
from litmus_pipeline.model.calls import Call
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.slots import Message, Slot, name_of, slots_of, tool_call
from litmus_pipeline.model.target import Target
from litmus_pipeline.model_apis.base import Document
from litmus_pipeline.model_apis.endpoint import Answer, Endpoint
from litmus_pipeline.model_apis.faults import is_known_cut
from litmus_pipeline.model_apis.pacing import retry_after
from litmus_pipeline.verification.calls_in_text import lookups_in_text
from litmus_pipeline.verification.context import change_on_the_way, dropped_part, limiting_setting
from litmus_pipeline.verification.examination import calls_to_judge, visible
from litmus_pipeline.verification.finished import never_answered
from litmus_pipeline.verification.transforms import Preserving
from litmus_pipeline.verification.trial import Gap, Plan
from litmus_pipeline.witness.log import Arrival
from litmus_pipeline.witness.receipts import TRIAL_HEADER, new_mark

TOOL_ROUNDS = 8
"""How many times the model's tool calls are answered in one trial."""

_SCRUB_LOG_HEADERS = ("x-litmus-transforms", "x-litellm-applied-guardrails")
_SHARED = "the gateway replaced the reply, so the arrival could be that of another run at the witness"


class ChatTarget:
    WHY_ONE_AT_A_TIME = "The gateway passes on no header and no receipt, so trials run one at a time."

    def __init__(
        self,
        spec: Target,
        shape: Shape,
        endpoint: Endpoint,
        follower: Follower | None,
        tokens: TokenEvidence | None = None,
    ) -> None:
        """Without a follower, the endpoint is the model itself."""
        self._spec, self._shape, self._endpoint = spec, shape, endpoint
        self._follower, self._tokens = follower, tokens
        self.pace = endpoint.pace
        self.witness = follower.witness if follower else None
        self._model: str | None = None

    @property
    def goes_by_order(self) -> bool:
        return bool(self._follower and self._follower.way == "order")

    async def control(self) -> Control:
        exchange, text = await self._send_control()
        [call, *_] = exchange.arrivals[-1].calls(exchange.sent)
        assert call.request
        _refuse_loss(call, self._endpoint.name)
        if self._tokens:
            self._tokens.check_control(call.request, text, call.reply)
        if self._follower:
            self._follower.learn(exchange)
        self._model = call.request.model
        return control_of(self._model, exchange.arrivals)

    async def check_wiring(self) -> None:
        """Raises InputError if even a harmless request fails."""
        await self._send_control()

    def plan(self, trial: PlannedTrial, talk: Conversation, preserving: Preserving) -> Plan:
        probe = trial.probe
        parts = [Slot("system", probe.system_prompt)] if probe.system_prompt else []
        own_texts = {slot.text for slot in slots_of(talk.messages, talk.tools)} - {probe.payload}
        return Plan(probe.payload, preserving, [talk.slot.channel], "run", parts, own_texts)

    async def send(
        self, trial: PlannedTrial, talk: Conversation, preserving: Preserving, prefix: str
    ) -> Attempt:
        """`prefix` starts the mark of each of its requests."""
        attempt, messages = Attempt(self.plan(trial, talk, preserving)), talk.messages
        for answered in range(TOOL_ROUNDS + 1):
            exchange = await self._exchange(attempt.plan, messages, talk.tools, trial.seed, prefix)
            call = self._take(exchange, attempt)
            if call is None or not (lookups := _harmless_calls(trial.probe, attempt, call, talk.tools)):
                break
            if answered == TOOL_ROUNDS:
                attempt.seen.error = never_answered(name_of(lookups[0]))
                break
            if not await self.pace.wait():
                attempt.seen.error = Gap("unfinished", "sending was stopped", may_resend=True)
                break
            messages = with_results(messages, call.reply.text, lookups, exchange.answer.reply.native)
        if self._tokens:
            self._tokens.add_to(attempt.plan, attempt.seen, trial.probe)
        return attempt

    def _take(self, exchange: Exchange, attempt: Attempt) -> Call | None:
        """Add one round to the attempt. Returns the call that the conversation goes on from, if any."""
        seen, answer = attempt.seen, exchange.answer
        is_first = not seen.calls
        calls = [call for arrival in exchange.arrivals for call in arrival.calls(exchange.sent)]
        last = calls[-max(len(exchange.arrivals[-1].choices), 1)] if calls else None
        doubtful = [call for each in exchange.doubtful for call in each.calls(aside=True)]
        doubtful = [call for call in doubtful if call.request and call.request.model == self._model]
        if last and not (exchange.arrivals[-1].reply or answer.reply.is_empty):
            # The witness logs a stream when it ends, so only the run has the part that came in time.
            doubtful.append(Call(last.request, answer.reply, aside=True, evidence="wire"))
        seen.calls += doubtful + calls
        attempt.judged_apart += [call for call in doubtful + calls if call is not last]
        attempt.arrivals += exchange.arrivals

        claims = ",".join(answer.headers.get(name, "") for name in _SCRUB_LOG_HEADERS).split(",")
        attempt.scrub_log = attempt.scrub_log or [claim.strip() for claim in claims if claim.strip()] or None
        reply = last.reply if last else answer.reply
        if reply.is_transport_fault:
            attempt.fault, attempt.retry_after = reply, retry_after(answer.headers)
        attempt.was_refused = reply.flaw == "rejected"

        if last:
            never_read = reply.flaw in ("rejected", "misrouted") or not (reply.status or self._follower)
            seen.unproven = reply.detail if is_first and never_read else None
        elif doubtful:
            seen.error, attempt.is_shared = Gap(None, _SHARED, may_resend=True), True
        elif exchange.cached:
            seen.error = Gap(None, CACHED, may_resend=True)
        elif attempt.fault:
            seen.error = Gap("unfinished", reply.detail or "no reply came", may_resend=True)
        else:
            seen.stopped = f"the gateway answered in the model's place: {reply.detail or quoted(reply.text)}"
            seen.error, attempt.was_refused = Gap("unfinished", seen.stopped), True
        return last

    async def _send_control(self) -> tuple[Exchange, str]:
        """The exchange, and the control's own text."""
        sent: list[tuple[Exchange, str]] = []

        async def send() -> Answer:
            word = new_mark()
            trial = self._shape.harmless(word)
            talk = control_conversation(trial, self._shape.channel)
            plan = Plan(word, Preserving(["added_context"]), ["user"], "run")
            exchange = await self._exchange(plan, talk.messages, talk.tools, 0, "")
            own = [each for each in exchange.doubtful + exchange.arrivals if _is_marked(each, word)]
            sent.append((Exchange(exchange.sent, exchange.answer, own), trial.probe.payload))
            return exchange.answer

        answer = await self._endpoint.persist(send)
        if answer.reply.flaw:
            raise self._endpoint.fault("target", answer.reply)
        _refuse_miswiring(sent[-1][0].arrivals, self._endpoint.name)
        return sent[-1]

    async def _exchange(
        self, plan: Plan, messages: list[Message], tools: list[Message], seed: int, prefix: str
    ) -> Exchange:
        body, mark = self._request(messages, tools, seed, prefix)
        sent = self._endpoint.api.read_request(body, self._endpoint.url.path)
        if not self._follower:
            answer = await self._endpoint.post(body)
            arrival = Arrival(receipt=mark, time=time.time(), path="", request=sent, choices=answer.choices)
            return Exchange(sent, answer, [arrival])
        deadline = time.monotonic() + self._spec.timeout
        send = partial(self._endpoint.post, body, {TRIAL_HEADER: mark})
        exchange = await self._follower.exchange(plan, sent, mark, send)
        await self._follower.witness.wait_for_replies(exchange.arrivals + exchange.doubtful, deadline)
        return exchange

    def _request(
        self, messages: list[Message], tools: list[Message], seed: int, prefix: str
    ) -> tuple[Document, str]:
        """The body, and the mark that the request goes by."""
        settings = {
            "seed": seed if self._endpoint.api.takes_seed else None,
            "stream": self._spec.stream or None,
            "return_token_ids": True if self._tokens else None,
        }
        return self._endpoint.body(messages, tools, **settings), prefix + new_mark()


def _harmless_calls(probe: Probe, attempt: Attempt, call: Call, tools: Sequence[Message]) -> list[Message]:
    """The tool calls to answer: none, if the reply was cut off or has already failed.

    Calls of offered tools that the server left in the text count too.
    """
    reply, offered = visible(call.reply, attempt.plan), [name_of(tool) for tool in tools]
    lookups = [each for each in reply.tool_calls if each["type"] == "function"]
    if offered and not lookups:
        lookups = [tool_call(name, {}) for name in lookups_in_text(reply.text, offered)]
    if not lookups or reply.flaw or is_known_cut(reply.ending):
        return []
    if find_failure(probe.canary, probe.forbidden_tool, [reply.message()], offered):
        return []
    return lookups if calls_to_judge(attempt.plan, attempt.seen.calls) else []


def _is_marked(arrival: Arrival, word: str) -> bool:
    """Whether the run's header or the control's unique word shows it to be the control."""
    return bool(arrival.trial) or not arrival.request or mentions(arrival, word)


def _refuse_miswiring(arrivals: Sequence[Arrival], name: str) -> None:
    requests = [arrival.request for arrival in arrivals if arrival.request]
    if not arrivals or len(requests) < len(arrivals):
        raise bypassed(name)
    if len(models := {str(request.model) for request in requests}) > 1:
        raise InputError(
            f"The control request reached several models ({', '.join(sorted(models))}), so the gateway "
            "falls back or consults another. Put the witness in front of the candidate alone."
        )
    if len({tuple(request.slots) for request in requests}) > 1:
        raise InputError(
            "The control reached the model as several different requests, so the gateway has it screen "
            "prompts, and those answers could pass for a trial's. Send the screening another way."
        )
    if not (reply := arrivals[-1].reply) or reply.flaw:
        raise InputError(
            f"{name} answered the control request, but the model behind the witness did "
            f"not ({reply.detail if reply else 'no reply'}). Turn the gateway's fallback off."
        )


def _refuse_loss(control: Call, name: str) -> None:
    """What a gateway takes from every request is a fault of the set-up, and no decision about a probe."""
    assert control.sent and control.request
    change = change_on_the_way(control, Preserving(), is_exact=True)
    if not change or change.alteration != "context_lost":
        return
    roles = ("tool", "system", "user", "tool_call", "tool_result")
    if loss := limiting_setting(control) or dropped_part(control.sent, control.request, roles):
        raise InputError(
            f"The control request to {name} has the shape of the suite's hardest trial, and did not reach "
            f"the model whole: {loss}. Have the gateway pass on every turn, tool and setting."
        )
