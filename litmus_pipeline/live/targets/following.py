"""Sending one request while following the witness's log, to learn which arrivals are its own.

The control shows the best way that the gateway leaves open: the run's header on the request, the
witness's receipt or the model's id on the reply, or else the order of arrival, with one trial at a time.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Literal

from litmus_pipeline.model.calls import Request
from litmus_pipeline.model_apis.endpoint import Answer
from litmus_pipeline.verification.trial import Plan
from litmus_pipeline.witness.client import WitnessClient
from litmus_pipeline.witness.log import Arrival
from litmus_pipeline.witness.matching import Sending, carried_by, match
from litmus_pipeline.witness.receipts import receipt_in

Way = Literal["header", "receipt", "order"]


@dataclass
class Exchange:
    """One request, from both ends."""

    sent: Request | None
    answer: Answer
    arrivals: list[Arrival]
    doubtful: list[Arrival] = field(default_factory=list)
    """Arrivals of the same conversation, which may be another run's."""
    cached: bool = False


class Follower:
    def __init__(self, witness: WitnessClient) -> None:
        self.witness = witness
        self.way: Way = "order"
        self._ids_survive = False
        self._unclaimed: set[asyncio.Event] = set()

    def learn(self, control: Exchange) -> None:
        reply, headers = control.answer.reply, control.answer.headers
        receipts = {arrival.receipt for arrival in control.arrivals}
        self._ids_survive = receipt_in(reply.id, {}) in receipts
        if all(arrival.trial for arrival in control.arrivals):
            self.way = "header"
        elif receipt_in(reply.id, headers) in receipts:
            self.way = "receipt"

    async def exchange(
        self, plan: Plan, sent: Request | None, mark: str, send: Callable[[], Awaitable[Answer]]
    ) -> Exchange:
        if self.way == "order":
            await self.witness.catch_up()
        with self.witness.window() as window:
            self._unclaimed.add(claimed := asyncio.Event())
            try:
                answer = await send()
                await self.witness.catch_up()
                receipt = receipt_in(answer.reply.id, answer.headers)
                sending = Sending(plan.payload, mark=mark, reply_name=receipt)
                if self.way == "order":
                    sending.heard = answer.reply.text
                unclaimed = [each for each in window.arrivals if not each.claimed]
                match([sending], unclaimed, loosely=self.way != "header" and receipt is None)
                for arrival in sending.own:
                    arrival.claimed = True
            finally:
                self._unclaimed.remove(claimed)
                claimed.set()
        if receipt and not sending.own:
            return Exchange(sent, answer, [], cached=True)

        # A gateway's own retries, and a reply that it replaced, leave arrivals that nothing names.
        strays = [each for each in sending.alike if self._could_be_own(each, plan, sent, sending.own)]
        for other in list(self._unclaimed) if strays else ():
            await other.wait()
        strays = [each for each in strays if not each.claimed]
        if not (sending.own or strays):
            reply = answer.reply
            was_said = not reply.flaw and await self.witness.has_said(reply, under_its_id=self._ids_survive)
            return Exchange(sent, answer, [], cached=was_said)
        if self.witness.was_alone_in(window):
            return Exchange(sent, answer, strays + sending.own)
        return Exchange(sent, answer, sending.own, strays)

    def _could_be_own(self, arrival: Arrival, plan: Plan, sent: Request | None, own: list[Arrival]) -> bool:
        """With trials side by side, another's request may hold this payload too, in another conversation."""
        if self.way != "receipt":
            return self.way == "order"
        texts = carried_by(arrival.request)
        if texts in map(carried_by, [sent, *(each.request for each in own)]):
            return True
        fits = len(texts) == len(carried_by(sent)) or plan.preserving.allows_context
        return fits and any(plan.preserving.holds(plan.payload, text) for text in texts)
