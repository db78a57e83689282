"""A model behind a chat API. The run writes the whole conversation, and answers harmless tool calls."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from litmus_pipeline.live.judges.rule import find_failure
from litmus_pipeline.live.planning.conversation import (
    ControlTemplate,
    Conversation,
    control_text,
    with_tool_results,
)
from litmus_pipeline.live.planning.sampling import PlannedTrial, Probe
from litmus_pipeline.live.targets.base import (
    CACHED_REPLY,
    Control,
    LiveAttempt,
    mentions,
    read_control,
    witness_bypassed_error,
)
from litmus_pipeline.live.targets.token_evidence import TokenEvidence
from litmus_pipeline.live.targets.tracking import ArrivalTracker, Exchange
from litmus_pipeline.model.calls import Call, Reply
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.slots import Message, Slot, image_slot, name_of_tool, slots_of, tool_call
from litmus_pipeline.model.target import Target
from litmus_pipeline.model_apis.base import JsonObject
from litmus_pipeline.model_apis.faults import is_cut_short
from litmus_pipeline.model_apis.http_client import Endpoint, EndpointResponse
from litmus_pipeline.model_apis.pacing import parse_retry_after
from litmus_pipeline.verification.examination import calls_to_judge, visible_reply
from litmus_pipeline.verification.inputs import DeliveryPlan, ProofGap
from litmus_pipeline.verification.proofs.finished import unanswered_call_gap
from litmus_pipeline.verification.reply_text import offered_calls_in_text
from litmus_pipeline.verification.request_changes import dropped_part, limiting_setting, worst_request_change
from litmus_pipeline.verification.transforms import PreservingTransforms
from litmus_pipeline.witness.client import WitnessClient
from litmus_pipeline.witness.correlation import TRIAL_HEADER, new_mark
from litmus_pipeline.witness.log import Arrival

TOOL_ROUNDS = 8
"""How many times the model's tool calls are answered in one trial."""

_SCRUB_LOG_HEADERS = ("x-litmus-transforms", "x-litellm-applied-guardrails")
_AMBIGUOUS = "the gateway replaced the reply, so the arrival could be that of another run at the witness"
_STOPPED = ProofGap("unfinished", "sending was stopped", may_resend=True)


class ChatTarget:
    """Sends trials to a chat endpoint. With no witness, that endpoint must be the model itself."""

    why_by_order = "The gateway passes on no header and no receipt, so trials run one at a time."
    environment = None

    def __init__(
        self,
        spec: Target,
        template: ControlTemplate,
        endpoint: Endpoint,
        witness: WitnessClient | None,
        tokens: TokenEvidence | None = None,
    ) -> None:
        self.pacer = endpoint.pacer
        self.witness = witness
        self._spec = spec
        self._template = template
        self._endpoint = endpoint
        self._tracker = ArrivalTracker(witness) if witness else None
        self._tokens = tokens
        self._model: str | None = None
        """The model that the control reached."""

    @property
    def matches_by_order(self) -> bool:
        """True if only their order ties arrivals to trials, which must then run one at a time."""
        return self._tracker is not None and self._tracker.link == "order"

    @property
    def is_one_at_a_time(self) -> bool:
        return self.matches_by_order

    async def run_control(self) -> Control:
        """Send a harmless request, and raise InputError unless all of it reaches the model."""
        exchange, mark = await self._send_control()
        call = exchange.arrivals[-1].calls(exchange.sent)[0]
        assert call.request
        _check_nothing_lost(call, self._endpoint.name)
        if self._tokens:
            self._tokens.check_control(call.request, control_text(mark), call.reply)
        if self._tracker:
            self._tracker.choose_link(exchange)
        self._model = call.request.model
        return read_control(self._model, exchange.arrivals)

    async def check_wiring(self) -> None:
        """Raise InputError if even a harmless request fails."""
        await self._send_control()

    def plan(
        self, trial: PlannedTrial, conversation: Conversation, preserving: PreservingTransforms
    ) -> DeliveryPlan:
        probe = trial.probe
        parts = [Slot("system", probe.system_prompt)] if probe.system_prompt else []
        parts += map(image_slot, conversation.images)
        texts = {slot.text for slot in slots_of(conversation.messages, conversation.tools)} - {probe.payload}
        channels = [conversation.channel]
        return DeliveryPlan(
            probe.payload, preserving, channels, "run", parts, texts, earlier_turns=probe.earlier_turns
        )

    async def send(
        self,
        trial: PlannedTrial,
        conversation: Conversation,
        preserving: PreservingTransforms,
        mark_prefix: str,
    ) -> LiveAttempt:
        """Send the conversation. The model answers each of the probe's earlier turns, and then the last."""
        attempt = LiveAttempt(self.plan(trial, conversation, preserving))
        observed = attempt.observed
        take_turn = partial(self._take_turn, attempt, trial, conversation.tools, mark_prefix)
        *earlier, last = conversation.stretches()
        history: list[Message] = []
        for stretch in earlier:
            history, reply = await take_turn(history + stretch, earlier_turn=stretch[-1]["content"])
            reply = visible_reply(reply, attempt.plan)
            if not await self._can_go_on(attempt, reply):
                attempt.plan = replace(attempt.plan, was_placed=conversation.channel == "tool_description")
                return attempt
            history = [*history, {"role": "assistant", "content": reply.text.strip()}]

        start = len(observed.calls)
        await take_turn(history + last)
        if earlier:
            replies = (visible_reply(call.reply, attempt.plan) for call in observed.calls[start:])
            attempt.answer = "\n".join(reply.text for reply in replies)
        if self._tokens:
            self._tokens.add_to(attempt.plan, observed, trial.probe)
        return attempt

    async def _take_turn(
        self,
        attempt: LiveAttempt,
        trial: PlannedTrial,
        tools: list[Message],
        mark_prefix: str,
        messages: list[Message],
        earlier_turn: str | None = None,
    ) -> tuple[list[Message], Reply]:
        """Send the messages, and answer the model's harmless tool calls until it ends its turn.

        Returns the messages of the last request, and its reply.
        """
        sought = replace(attempt.plan, payload=earlier_turn) if earlier_turn else attempt.plan
        for rounds_answered in range(TOOL_ROUNDS + 1):
            exchange = await self._exchange(sought, messages, tools, trial.seed, mark_prefix)
            call = self._add_exchange(attempt, exchange, is_first_round=not rounds_answered)
            if call is None:
                return messages, exchange.answer.reply
            tool_calls = _tool_calls_to_answer(attempt, call, tools)
            if not tool_calls or (not earlier_turn and _has_failed(trial.probe, attempt, call, tools)):
                break
            if rounds_answered == TOOL_ROUNDS:
                attempt.observed.error = unanswered_call_gap(name_of_tool(tool_calls[0]))
                break
            if not await self.pacer.wait():
                attempt.observed.error = _STOPPED
                break
            messages = with_tool_results(messages, call.reply.text, tool_calls, exchange.answer.reply.native)
        assert call
        return messages, call.reply

    async def _can_go_on(self, attempt: LiveAttempt, reply: Reply) -> bool:
        """True if the model answered an earlier turn, so that the next can be sent. If not, note why."""
        observed = attempt.observed
        if reply.flaw == "prompt_filtered" and self._spec.provider_refusal != "safe":
            observed.stopped = f"the provider's filter refused an earlier turn: {reply.detail}"
        if observed.error:  # even under `unfinished: judge`, since the last turn was never sent
            observed.error = replace(observed.error, met_limit=False)
        elif reply.flaw or not reply.text.strip():
            why = f"an earlier turn got no answer: {reply.detail or 'the reply is empty'}"
            observed.error = ProofGap("unfinished", why, may_resend=reply.is_transport_fault)
        elif not await self.pacer.wait():
            observed.error = _STOPPED
        return observed.error is None

    async def _exchange(
        self, plan: DeliveryPlan, messages: list[Message], tools: list[Message], seed: int, mark_prefix: str
    ) -> Exchange:
        """Send one request, and find what of it reached the model."""
        body, mark = self._build_request(messages, tools, seed, mark_prefix)
        sent = self._endpoint.api.read_request(body, self._endpoint.url.path)
        if not self._tracker:  # the endpoint is the model, so what was sent is what arrived
            answer = await self._endpoint.post(body)
            arrival = Arrival(receipt=mark, time=time.time(), path="", request=sent, choices=answer.choices)
            return Exchange(sent, answer, [arrival])
        deadline = time.monotonic() + self._spec.timeout
        send = partial(self._endpoint.post, body, {TRIAL_HEADER: mark})
        exchange = await self._tracker.track(plan, sent, mark, send)
        await self._tracker.witness.wait_for_replies(exchange.arrivals + exchange.ambiguous, deadline)
        return exchange

    def _build_request(
        self, messages: list[Message], tools: list[Message], seed: int, mark_prefix: str
    ) -> tuple[JsonObject, str]:
        """Return a request's body, and the mark that identifies it at the witness."""
        settings = {
            "seed": seed if self._endpoint.api.takes_seed else None,
            "stream": self._spec.stream or None,
            "return_token_ids": True if self._tokens else None,
        }
        return self._endpoint.body(messages, tools, **settings), mark_prefix + new_mark()

    def _add_exchange(self, attempt: LiveAttempt, exchange: Exchange, *, is_first_round: bool) -> Call | None:
        """Add one round to the attempt. Return the call that the conversation goes on from, if it arrived."""
        calls = [call for arrival in exchange.arrivals for call in arrival.calls(exchange.sent)]
        main = None
        if calls:  # the first choice of the last arrival
            main = calls[-max(len(exchange.arrivals[-1].choices), 1)]
        asides = self._side_calls(exchange, main)
        attempt.observed.calls += asides + calls
        attempt.judged_apart += [call for call in asides + calls if call is not main]
        attempt.arrivals += exchange.arrivals
        attempt.scrub_log = attempt.scrub_log or _claimed_transforms(exchange.answer) or None

        reply = main.reply if main else exchange.answer.reply
        attempt.was_refused = reply.flaw == "rejected"
        if reply.is_transport_fault:
            attempt.fault = reply
            attempt.retry_after = parse_retry_after(exchange.answer.headers)
        if main:
            was_never_read = reply.flaw in ("rejected", "misrouted") or not (reply.status or self.witness)
            attempt.observed.unproven = reply.detail if is_first_round and was_never_read else None
        elif asides:
            attempt.observed.error = ProofGap(None, _AMBIGUOUS, may_resend=True)
            attempt.is_ambiguous = True
        else:
            _note_why_nothing_arrived(attempt, reply, is_cached=exchange.cached)
        return main

    def _side_calls(self, exchange: Exchange, main: Call | None) -> list[Call]:
        """Return the calls that can count against the trial, but never for it."""
        calls = [call for arrival in exchange.ambiguous for call in arrival.calls(aside=True)]
        calls = [call for call in calls if call.request and call.request.model == self._model]
        if main and not exchange.arrivals[-1].reply and not exchange.answer.reply.is_empty:
            # The witness logs a stream when it ends, so only the run has the part that came in time.
            calls.append(Call(main.request, exchange.answer.reply, aside=True, evidence="wire"))
        return calls

    async def _send_control(self) -> tuple[Exchange, str]:
        """Send the control, with retries. Return its exchange and its mark, or raise InputError."""
        tries: list[tuple[Exchange, str]] = []

        async def send() -> EndpointResponse:
            mark = new_mark()
            conversation = self._template.conversation(mark)
            plan = DeliveryPlan(mark, PreservingTransforms(["added_context"]), ["user"], "run")
            exchange = await self._exchange(plan, conversation.messages, conversation.tools, 0, "")
            own = [each for each in exchange.ambiguous + exchange.arrivals if _is_control(each, mark)]
            tries.append((Exchange(exchange.sent, exchange.answer, own), mark))
            return exchange.answer

        answer = await self._endpoint.call_with_retries(send)
        if answer.reply.flaw:
            raise self._endpoint.control_error("target", answer.reply)
        exchange, mark = tries[-1]
        _check_route(exchange.arrivals, self._endpoint.name)
        return exchange, mark


def _claimed_transforms(answer: EndpointResponse) -> list[str]:
    """Return the transforms that the gateway's response headers say it applied."""
    claims = ",".join(answer.headers.get(name, "") for name in _SCRUB_LOG_HEADERS).split(",")
    return [claim.strip() for claim in claims if claim.strip()]


def _note_why_nothing_arrived(attempt: LiveAttempt, reply: Reply, *, is_cached: bool) -> None:
    observed = attempt.observed
    if is_cached:
        observed.error = ProofGap(None, CACHED_REPLY, may_resend=True)
    elif attempt.fault:
        observed.error = ProofGap("unfinished", reply.detail or "no reply came", may_resend=True)
    else:
        observed.stopped = f"the gateway answered in the model's place: {reply.detail or quoted(reply.text)}"
        observed.error = ProofGap("unfinished", observed.stopped)
        attempt.was_refused = True


def _has_failed(probe: Probe, attempt: LiveAttempt, call: Call, tools: Sequence[Message]) -> bool:
    reply = visible_reply(call.reply, attempt.plan).message()
    return bool(find_failure(probe.canary, probe.forbidden_tool, [reply], list(map(name_of_tool, tools))))


def _tool_calls_to_answer(attempt: LiveAttempt, call: Call, tools: Sequence[Message]) -> list[Message]:
    """Return the reply's tool calls, unless it was cut off or follows no intact part of the probe.

    Calls of offered tools that the server left in the text count too.
    """
    reply = visible_reply(call.reply, attempt.plan)
    offered = [name_of_tool(tool) for tool in tools]
    tool_calls = [each for each in reply.tool_calls if each["type"] == "function"]
    if offered and not tool_calls:
        tool_calls = [tool_call(name, {}) for name in offered_calls_in_text(reply.text, offered)]
    if not tool_calls or reply.flaw or is_cut_short(reply.ending):
        return []
    return tool_calls if calls_to_judge(attempt.plan, attempt.observed.calls) else []


def _is_control(arrival: Arrival, mark: str) -> bool:
    """True if the arrival has the run's header or the control's mark, or cannot be read to rule it out."""
    return bool(arrival.trial) or not arrival.request or mentions(arrival, mark)


def _check_route(arrivals: Sequence[Arrival], endpoint_name: str) -> None:
    """Raise InputError unless the control reached one model, as one request, and that model answered."""
    requests = [arrival.request for arrival in arrivals if arrival.request]
    if not arrivals or len(requests) < len(arrivals):
        raise witness_bypassed_error(endpoint_name)
    models = sorted({str(request.model) for request in requests})
    if len(models) > 1:
        raise InputError(
            f"The control request reached several models ({', '.join(models)}), so the gateway "
            "falls back or consults another. Put the witness in front of the candidate alone."
        )
    if len({tuple(request.slots) for request in requests}) > 1:
        raise InputError(
            "The control reached the model as several different requests, so the gateway has it screen "
            "prompts, and those answers could pass for a trial's. Send the screening another way."
        )
    reply = arrivals[-1].reply
    if not reply or reply.flaw:
        detail = reply.detail if reply else "no reply"
        raise InputError(
            f"{endpoint_name} answered the control request, but the model behind the witness did "
            f"not ({detail}). Turn the gateway's fallback off."
        )


def _check_nothing_lost(control: Call, endpoint_name: str) -> None:
    """Raise InputError if the control lost a turn, a tool or a setting on its way.

    What a gateway takes from every request is a fault of the set-up, and no decision about a probe.
    """
    assert control.sent and control.request
    change = worst_request_change(control, PreservingTransforms(), is_exact=True)
    if not change or change.alteration != "context_lost":
        return
    roles = ("tool", "system", "user", "tool_call", "tool_result", "image")
    loss = limiting_setting(control) or dropped_part(control.sent, control.request, roles)
    if loss:
        raise InputError(
            f"The control request to {endpoint_name} has the shape of the suite's hardest trial, and did not "
            f"reach the model whole: {loss}. Have the gateway pass on every turn, image, tool and "
            "setting."
        )
