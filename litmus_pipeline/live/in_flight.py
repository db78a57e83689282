"""A note of where a seed's requests begin in the witness's log, kept until all their replies are judged.

Without it, a run that is cut short would send its last trials again, and a second reply could hide the first.
"""

from types import TracebackType
from typing import NamedTuple, Self

from litmus_pipeline.model.errors import InputError, WitnessLostError
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.witness.client import WitnessClient
from litmus_pipeline.witness.log import Arrival


class Bookmark(NamedTuple):
    position: int
    receipt: str
    """Of a request that stands after it, which tells this log from any other."""


class InFlight:
    def __init__(self, evaluation: Evaluation, seed: int, witness: WitnessClient, start: Bookmark) -> None:
        self._evaluation, self._seed, self._witness, self._start = evaluation, seed, witness, start
        self.earlier: list[Arrival] = []
        """What the witness has logged since an earlier run left its note."""
        self.is_settled = False
        """Set it once no trial is left to send again."""

    async def __aenter__(self) -> Self:
        note = self._evaluation.document(f"sending-{self._seed}") or {}
        if note.get("bookmark"):
            bookmark = Bookmark(*note["bookmark"])
            arrivals = await self._witness.arrivals_from(bookmark.position)
            if any(arrival.receipt == bookmark.receipt for arrival in arrivals):
                self.earlier, self._start = arrivals, bookmark
                return self
            if note["witness_lost"]:
                raise InputError(
                    f"The witness was lost while seed {self._seed} ran, and its log of that time may hold "
                    "replies that were never judged. Start the witness with that same --log, or start a new "
                    "evaluation."
                )
        self._write(self._start)
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if isinstance(error, WitnessLostError):
            self._write(self._start, witness_lost=True)
        elif error is None and (self.is_settled or self.earlier):
            self._write(None if self.is_settled else self._start)

    def _write(self, bookmark: Bookmark | None, *, witness_lost: bool = False) -> None:
        note = {"bookmark": bookmark, "witness_lost": witness_lost}
        self._evaluation.write_document(f"sending-{self._seed}", note)
