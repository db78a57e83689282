"""A note of where a seed's requests begin in the witness's log, kept until all their replies are judged.

Without it, a run that is cut short would send its last trials again, and a second reply could hide the first.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from types import TracebackType
from typing import NamedTuple, Self

from litmus_pipeline.live.planning.sampling import PlannedTrial
from litmus_pipeline.live.targets.agent import AgentTarget
from litmus_pipeline.live.trial_executor import TrialExecutor
from litmus_pipeline.model.errors import InputError, WitnessLostError
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.witness.client import WitnessClient
from litmus_pipeline.witness.log import Arrival
from litmus_pipeline.witness.matching import Sending, match
from litmus_pipeline.witness.receipts import PREFIX_LENGTH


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


def left_behind(
    executor: TrialExecutor,
    trials: Sequence[PlannedTrial],
    arrivals: Sequence[Arrival],
    stored: Collection[str],
) -> list[tuple[PlannedTrial, list[Arrival]]]:
    """Each trial that may have a reply whose receipt is not `stored`, with all that may be its arrivals."""
    marked: dict[str, list[Arrival]] = defaultdict(list)
    for arrival in arrivals:
        marked[(arrival.trial or "")[:PREFIX_LENGTH]].append(arrival)
    unmarked = [arrival for arrival in marked[""] if arrival.receipt not in stored]
    sendings = [Sending(trial.probe.payload) for trial in trials]
    match(sendings, unmarked, loosely=True)

    found = []
    for trial, sending in zip(trials, sendings, strict=True):
        alike = [each for each in sending.alike if executor.standard.is_candidate(each.request)]
        if isinstance(executor.target, AgentTarget) and sending.alike:
            # Only one trial was under way, and an agent's later calls need not repeat the payload.
            alike = unmarked[unmarked.index(sending.alike[0]) :] if executor.target.goes_by_order else []
        own = marked[executor.prefix_of(trial)] + alike
        if any(arrival.receipt not in stored for arrival in own):
            found.append((trial, own))
    return found
