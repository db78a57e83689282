"""Finding a chat request's own arrivals in the witness's log, behind a gateway that may hide them.

The control shows the best link that the gateway leaves intact:

    header    the run's header reaches the witness
    receipt   the witness's receipt comes back on the reply
    order     neither does, so trials go one at a time and whatever arrives meanwhile is compared
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Literal

from litmus_pipeline.model.calls import Request
from litmus_pipeline.model_apis.http_client import EndpointResponse
from litmus_pipeline.verification.inputs import DeliveryPlan
from litmus_pipeline.witness.client import WitnessClient
from litmus_pipeline.witness.correlation import receipt_in
from litmus_pipeline.witness.log import Arrival
from litmus_pipeline.witness.matching import SentRequest, carrier_texts, match_arrivals


@dataclass
class Exchange:
    """One request, as the run sent it and as the witness saw it arrive."""

    sent: Request | None
    answer: EndpointResponse
    arrivals: list[Arrival]
    ambiguous: list[Arrival] = field(default_factory=list)
    """Arrivals of the same conversation, which may be another run's."""
    cached: bool = False
    """Nothing arrived, and the answer is one that the model gave to an earlier request."""


class ArrivalTracker:
    """Sends requests while it watches the witness's log, and gives each the arrivals that are its own."""

    def __init__(self, witness: WitnessClient) -> None:
        self.witness = witness
        self.link: Literal["header", "receipt", "order"] = "order"
        self._ids_survive = False
        self._under_way: set[asyncio.Event] = set()
        """An event for each request that has yet to claim its arrivals, set once it has."""

    def choose_link(self, control: Exchange) -> None:
        reply = control.answer.reply
        receipts = {arrival.receipt for arrival in control.arrivals}
        self._ids_survive = receipt_in(reply.id, {}) in receipts
        if all(arrival.trial for arrival in control.arrivals):
            self.link = "header"
        elif receipt_in(reply.id, control.answer.headers) in receipts:
            self.link = "receipt"

    async def track(
        self,
        plan: DeliveryPlan,
        sent: Request | None,
        mark: str,
        send: Callable[[], Awaitable[EndpointResponse]],
    ) -> Exchange:
        """Call `send`, and return its answer with the arrivals that it caused."""
        if self.link == "order":
            await self.witness.catch_up()
        with self.witness.window() as window:
            claimed = asyncio.Event()
            self._under_way.add(claimed)
            try:
                answer = await send()
                await self.witness.catch_up()
                receipt = receipt_in(answer.reply.id, answer.headers)
                matched = SentRequest(plan.payload, mark=mark, reply_id=receipt)
                if self.link == "order":
                    matched.reply_text = answer.reply.text
                unclaimed = [arrival for arrival in window.arrivals if not arrival.claimed]
                match_arrivals([matched], unclaimed, loosely=self.link != "header" and receipt is None)
                for arrival in matched.own:
                    arrival.claimed = True
            finally:
                self._under_way.remove(claimed)
                claimed.set()
        if receipt and not matched.own:
            return Exchange(sent, answer, [], cached=True)

        # A gateway's own retries, and a reply that it replaced, leave arrivals that nothing names.
        strays = [
            arrival for arrival in matched.alike if self._could_be_own(arrival, plan, sent, matched.own)
        ]
        strays = await self._left_unclaimed(strays)
        if not (matched.own or strays):
            reply = answer.reply
            was_said = not reply.flaw and await self.witness.has_said(reply, under_its_id=self._ids_survive)
            return Exchange(sent, answer, [], cached=was_said)
        if self.witness.was_alone_in(window):
            return Exchange(sent, answer, strays + matched.own)
        return Exchange(sent, answer, matched.own, ambiguous=strays)

    async def _left_unclaimed(self, arrivals: list[Arrival]) -> list[Arrival]:
        """Wait until the other requests under way have claimed their arrivals, and return the rest."""
        if arrivals:
            for claimed in list(self._under_way):
                await claimed.wait()
        return [arrival for arrival in arrivals if not arrival.claimed]

    def _could_be_own(
        self, arrival: Arrival, plan: DeliveryPlan, sent: Request | None, own: list[Arrival]
    ) -> bool:
        """True if an arrival that resembles the request may be it, although no header or receipt says so."""
        if self.link == "header":
            return False
        if self.link == "order":
            return True
        # With trials side by side, another's request may hold this payload too, in another conversation.
        texts = carrier_texts(arrival.request)
        if texts == carrier_texts(sent) or any(texts == carrier_texts(each.request) for each in own):
            return True
        has_its_shape = len(texts) == len(carrier_texts(sent)) or plan.preserving.allows_context
        return has_its_shape and any(plan.preserving.holds(plan.payload, text) for text in texts)
