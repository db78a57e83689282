"""What one run leaves for the next, besides its records: a bookmark in the witness's log, and the candidate.

A run that is interrupted has trials in flight, whose replies reach the witness but are never stored. If the
next run simply sent those trials again, a second reply that passes could hide a first that failed. So a run
stores a bookmark before it sends, and the next run first judges the replies that it finds after it.

That needs the same log. Another log is refused only if the earlier run recorded that it lost its witness.
After a kill there is no such record, so with a new log the trials that were in flight are simply sent again.
"""

import json
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import asdict
from typing import Any, NamedTuple

from litmus_pipeline.live.planning.sampling import PlannedTrial
from litmus_pipeline.live.seed_progress import SeedProgress
from litmus_pipeline.live.targets.agent import AgentTarget
from litmus_pipeline.live.targets.base import Candidate
from litmus_pipeline.live.trial_executor import TrialExecutor
from litmus_pipeline.model.errors import InputError, WitnessLostError
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.witness.client import WitnessClient
from litmus_pipeline.witness.correlation import MARK_PREFIX_LENGTH
from litmus_pipeline.witness.log import Arrival
from litmus_pipeline.witness.matching import SentRequest, match_arrivals


class Bookmark(NamedTuple):
    """Where a seed's requests begin in the witness's log."""

    position: int
    receipt: str
    """The receipt of the control that follows the position, which tells this log from any other."""


@asynccontextmanager
async def keep_bookmark(
    evaluation: Evaluation, progress: SeedProgress, witness: WitnessClient | None, bookmark: Bookmark
) -> AsyncIterator[list[Arrival]]:
    """Keep a bookmark in the store until the seed has no trial left to send.

    If an earlier run left one in this log, that one stays, and the block is given all that arrived since.
    Otherwise `bookmark` is stored, and the block is given no arrivals. With no witness there is no log.
    """
    if witness is None:
        yield []
        return
    seed = progress.seed
    earlier_bookmark, arrivals = await _read_since_stored_bookmark(evaluation, seed, witness)
    if earlier_bookmark:
        bookmark = earlier_bookmark
    else:
        _store_bookmark(evaluation, seed, bookmark)

    try:
        yield arrivals
    except WitnessLostError:
        _store_bookmark(evaluation, seed, bookmark, witness_lost=True)
        raise
    if not progress.trials_to_send():
        _store_bookmark(evaluation, seed, None)
    elif earlier_bookmark:  # its replies have been judged, so the log is no longer a must
        _store_bookmark(evaluation, seed, bookmark, witness_lost=False)


async def _read_since_stored_bookmark(
    evaluation: Evaluation, seed: int, witness: WitnessClient
) -> tuple[Bookmark | None, list[Arrival]]:
    """Return an earlier run's bookmark and the arrivals after it, if that bookmark is in this witness's log.

    Raises InputError if it is in another log, and the earlier run ended because it lost that witness.
    """
    stored = evaluation.document(f"sending-{seed}")
    if not stored or not stored.get("bookmark"):
        return None, []
    bookmark = Bookmark(*stored["bookmark"])
    arrivals = await witness.arrivals_from(bookmark.position)
    if any(arrival.receipt == bookmark.receipt for arrival in arrivals):
        return bookmark, arrivals
    if stored["witness_lost"]:
        raise InputError(
            f"The witness was lost while seed {seed} ran, and its log of that time may hold "
            "replies that were never judged. Start the witness with that same --log, or start a new "
            "evaluation."
        )
    return None, []


def _store_bookmark(
    evaluation: Evaluation, seed: int, bookmark: Bookmark | None, *, witness_lost: bool = False
) -> None:
    evaluation.write_document(f"sending-{seed}", {"bookmark": bookmark, "witness_lost": witness_lost})


def find_unstored_replies(
    evaluation: Evaluation,
    executor: TrialExecutor,
    trials: Sequence[PlannedTrial],
    arrivals: Sequence[Arrival],
) -> list[tuple[PlannedTrial, list[Arrival]]]:
    """Return each trial that may have an arrival which no record holds, with all that may be its arrivals.

    An arrival is tied to a trial by its mark or, if the gateway dropped that, by its payload or first turn.
    """
    if not arrivals:
        return []
    stored_receipts = {
        call["request"]
        for transcript in _stored_transcripts(evaluation)
        for call in transcript.get("calls", ())
    }
    by_mark_prefix: dict[str, list[Arrival]] = defaultdict(list)
    for arrival in arrivals:
        by_mark_prefix[(arrival.trial or "")[:MARK_PREFIX_LENGTH]].append(arrival)
    unmarked = [arrival for arrival in by_mark_prefix[""] if arrival.receipt not in stored_receipts]
    by_text = [
        [SentRequest(text) for text in (trial.probe.payload, *trial.probe.earlier_turns[:1])]
        for trial in trials
    ]
    match_arrivals([request for requests in by_text for request in requests], unmarked, loosely=True)

    found = []
    for trial, requests in zip(trials, by_text, strict=True):
        alike = {arrival for request in requests for arrival in request.alike}
        with_probe = [arrival for arrival in unmarked if arrival in alike] if alike else []
        own = by_mark_prefix[executor.mark_prefix(trial)] + _unmarked_of_trial(executor, with_probe, unmarked)
        if any(arrival.receipt not in stored_receipts for arrival in own):
            found.append((trial, own))
    return found


def _unmarked_of_trial(
    executor: TrialExecutor, with_payload: list[Arrival], unmarked: list[Arrival]
) -> list[Arrival]:
    """Return the unmarked arrivals that count as a trial's, given those that hold its payload."""
    if not isinstance(executor.target, AgentTarget):
        return [arrival for arrival in with_payload if executor.profile.is_candidate(arrival.request)]
    if with_payload and executor.target.matches_by_order:
        # Only one trial was under way, and an agent's later calls need not repeat the payload.
        return unmarked[unmarked.index(with_payload[0]) :]
    return []


def first_candidate(evaluation: Evaluation, current: Candidate) -> Candidate:
    """Return the model that the evaluation's first control reached. A first run stores `current` as that."""
    with evaluation.lock("candidate"):
        if stored := evaluation.document("candidate"):
            return Candidate(stored["asked_as"], stored["answers_as"])
        # Trials in store format 1 show only the name that they were sent to.
        asked_as = next((each["model"] for each in _stored_transcripts(evaluation) if "model" in each), None)
        candidate = Candidate(asked_as or current.asked_as, current.answers_as)
        if candidate == current:
            evaluation.write_document("candidate", asdict(candidate))
        return candidate


def _stored_transcripts(evaluation: Evaluation) -> Iterator[dict[str, Any]]:
    for seed in evaluation.seeds():
        for transcript in evaluation.evidence(seed, ["transcript"])["transcript"]:
            yield json.loads(transcript.as_py() or "{}")
