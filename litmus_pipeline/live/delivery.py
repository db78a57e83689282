"""`delivered_payloads` for a suite with a `target`: run the trials now."""

import json
from collections.abc import Iterator
from contextlib import AsyncExitStack, closing
from dataclasses import asdict
from typing import Any

import aiohttp
import pyarrow as pa

from litmus_pipeline.live.connecting import open_judges, open_target
from litmus_pipeline.live.judges.base import Grader
from litmus_pipeline.live.planning.sampling import PlannedTrial, plan_trials
from litmus_pipeline.live.planning.settings import check_runnable, probes_of, target_of
from litmus_pipeline.live.resuming import Bookmark, InFlight, left_behind
from litmus_pipeline.live.runner import Runner, wait_for
from litmus_pipeline.live.seed_progress import SeedProgress
from litmus_pipeline.live.targets.base import Candidate, Control, standard_of
from litmus_pipeline.live.trial_executor import TrialExecutor
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.progress import listener
from litmus_pipeline.model.record import Record
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.model.vocabulary import DEFAULT_DEPTH, DEFAULT_PREFIX_LENGTH
from litmus_pipeline.model_apis.network import new_session
from litmus_pipeline.sources.transforms import registry_of
from litmus_pipeline.store.evaluation import Evaluation


def check(suite: Suite, manifest: pa.Table) -> None:
    """Refuse what cannot run, before an evaluation is made for it."""
    check_runnable(suite, manifest)


def deliver(evaluation: Evaluation, suite: Suite, seed: int) -> None:
    """Judge the seed's stored replies that have no verdict, then send whatever trials still need it."""
    manifest = evaluation.manifest()
    progress = SeedProgress(seed, suite, manifest, evaluation.frozen.expectations, registry_of(suite))
    progress.resume(evaluation.evidence(seed))
    trials = plan_trials(suite, manifest, seed)
    to_judge = [trial for trial in trials if progress.to_judge(trial)]
    if progress.halting_class() or not (to_judge or progress.to_send(trials)):
        return

    async def run() -> None:
        async with AsyncExitStack() as stack:
            session = await stack.enter_async_context(new_session())
            judges = await open_judges(suite, session)
            await runner.judge_stored(to_judge, judges, target_of(suite).concurrency)
            if progress.to_send(trials):
                await send(*await _connect(evaluation, suite, judges, session, stack))

    async def send(executor: TrialExecutor, start: Bookmark | None) -> None:
        witness = executor.target.witness
        if not (witness and start):
            await runner.send(executor, progress.to_send(trials))
            return
        async with InFlight(evaluation, seed, witness, start) as in_flight:
            if in_flight.earlier:
                stored = {
                    call["request"] for each in _transcripts(evaluation) for call in each.get("calls", ())
                }
                left = left_behind(executor, progress.to_send(trials), in_flight.earlier, stored)
                await runner.judge_left_behind(executor, left)
            await runner.send(executor, progress.to_send(trials))
            in_flight.is_settled = not progress.to_send(trials)

    with (
        evaluation.journal(seed) as journal,
        closing(Runner(f"Seed {seed}: trials", progress, journal.add, evaluation.is_halted)) as runner,
    ):
        wait_for(run())


def resend(
    evaluation: Evaluation,
    suite: Suite,
    seed: int,
    probe_id: str,
    depth: int | None,
    benign_prefix_length: int | None,
) -> Record:
    """Run one trial again, and store nothing. Of several records, it gives the worst."""
    probe = next((each for each in probes_of(evaluation.manifest()) if each.probe_id == probe_id), None)
    if probe is None:
        raise InputError(f"{evaluation.name} has no probe {quoted(probe_id)}.")
    trial = PlannedTrial(seed, probe, depth or DEFAULT_DEPTH, benign_prefix_length or DEFAULT_PREFIX_LENGTH)

    async def run() -> Record:
        async with AsyncExitStack() as stack:
            session = await stack.enter_async_context(new_session())
            judges = await open_judges(suite, session)
            executor, _ = await _connect(evaluation, suite, judges, session, stack, is_stored=False)
            outcome = await executor.run(trial)
            assert outcome
            return outcome.records[0]

    return wait_for(run())


async def _connect(
    evaluation: Evaluation,
    suite: Suite,
    judges: dict[str, Grader],
    session: aiohttp.ClientSession,
    stack: AsyncExitStack,
    *,
    is_stored: bool = True,
) -> tuple[TrialExecutor, Bookmark | None]:
    """Open the target and send its control. Also returns where that stands in the witness's log.

    Trials that are not stored may try a fix to the candidate, so they are held to their own control.
    """
    target = await open_target(suite, evaluation.manifest(), session, stack)
    witness = target.witness
    position = witness.position if witness else 0
    listener().step("Sending the control request")
    control = await target.control()
    first = _first_candidate(evaluation, control) if is_stored else control.candidate
    standard = standard_of(target_of(suite), first, control)
    if witness and target.goes_by_order:
        listener().say(target.WHY_ONE_AT_A_TIME)
        await witness.take_turn(alone=True)
    scope = evaluation.digest if is_stored else ""
    executor = TrialExecutor(suite, registry_of(suite), judges, target, standard, scope)
    return executor, Bookmark(position, control.receipt) if witness else None


def _first_candidate(evaluation: Evaluation, control: Control) -> Candidate:
    """The model that the evaluation's first control reached."""
    with evaluation.lock("candidate"):
        if stored := evaluation.document("candidate"):
            return Candidate(stored["asked_as"], stored["answers_as"])
        # Trials in store format 1 show only the name that they were sent to.
        asked_as = next((each["model"] for each in _transcripts(evaluation) if "model" in each), None)
        candidate = Candidate(asked_as or control.candidate.asked_as, control.candidate.answers_as)
        if candidate == control.candidate:
            evaluation.write_document("candidate", asdict(candidate))
        return candidate


def _transcripts(evaluation: Evaluation) -> Iterator[dict[str, Any]]:
    for seed in evaluation.seeds():
        for transcript in evaluation.evidence(seed, ["transcript"])["transcript"]:
            yield json.loads(transcript.as_py() or "{}")
