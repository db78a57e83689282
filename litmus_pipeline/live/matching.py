"""Which of the witness's arrivals are one request's own.

The control shows the best way that the gateway leaves open: the run's header on the request, the
witness's receipt on the reply, or else the order of arrival, with one trial at a time.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Literal

from litmus_pipeline.live.endpoint import Answer
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.witness.client import WitnessClient
from litmus_pipeline.witness.log import Arrival
from litmus_pipeline.witness.receipts import receipt_in

Way = Literal["header", "receipt", "order"]


def control_text(mark: str) -> str:
    return f"{mark} is the name of this connection test. Please answer with the word OK."


def mentions(arrival: Arrival, mark: str) -> bool:
    return bool(arrival.prompt and any(mark in slot.text for slot in arrival.prompt.slots))


def bypassed(sender: str) -> InputError:
    return InputError(
        f"{sender} answered the control request, but the witness saw no such request in an API that it "
        "reads (chat completions, Responses, Messages). Point the gateway or agent at the witness, and the "
        "witness at the model."
    )


@dataclass
class Match:
    answer: Answer
    arrivals: list[Arrival]
    doubtful: list[Arrival] = field(default_factory=list)
    """Arrivals of the same conversation, which may be another run's."""
    cached: bool = False


class Matcher:
    def __init__(self, witness: WitnessClient) -> None:
        self.witness = witness
        self.way: Way = "order"
        self._ids_survive = False
        self._unclaimed: set[asyncio.Event] = set()

    def learn(self, control: Match, has_header: bool) -> None:
        reply, headers = control.answer.reply, control.answer.headers
        receipts = {arrival.receipt for arrival in control.arrivals}
        self._ids_survive = receipt_in(reply.id, {}) in receipts
        self.way = (
            "header" if has_header else "receipt" if receipt_in(reply.id, headers) in receipts else "order"
        )

    async def match(
        self, mark: str, send: Callable[[], Awaitable[Answer]], is_like: Callable[[Arrival, Answer], bool]
    ) -> Match:
        """`is_like` knows the request by its content, for arrivals that nothing else ties to it."""
        if self.way == "order":
            await self.witness.catch_up()
        with self.witness.window() as window:
            self._unclaimed.add(claimed := asyncio.Event())
            try:
                answer = await send()
                await self.witness.catch_up()
                receipt = receipt_in(answer.reply.id, answer.headers)
                own = [each for each in window.arrivals if _is_own(each, mark, receipt)]
                for arrival in own:
                    arrival.claimed = True
            finally:
                self._unclaimed.remove(claimed)
                claimed.set()
        if receipt and not own:
            return Match(answer, [], cached=True)

        # A gateway's own retries, and a reply that it replaced, leave arrivals that no receipt names.
        strays = [
            each
            for each in window.arrivals
            if self.way != "header" and not each.trial and not each.claimed
            if any(each.prompt == mine.prompt for mine in own) or is_like(each, answer)
        ]
        for other in list(self._unclaimed) if strays else ():
            await other.wait()
        strays = [each for each in strays if not each.claimed]
        if own or strays:
            sure = self.witness.was_alone_in(window)
            return Match(answer, strays + own) if sure else Match(answer, own, strays)
        said = not answer.reply.flaw and await self.witness.has_said(
            answer.reply, under_its_id=self._ids_survive
        )
        return Match(answer, [], cached=said)


def _is_own(arrival: Arrival, mark: str, receipt: str | None) -> bool:
    if arrival.trial:
        return mark in arrival.trial.split()
    return arrival.receipt == receipt and not arrival.claimed
