"""The ways into a live run: `deliver` runs or resumes a seed, and `replay_trial` runs one trial again."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

import aiohttp

from litmus_pipeline.live.judges import open_judges
from litmus_pipeline.live.judges.base import Grader
from litmus_pipeline.live.planning.sampling import PlannedTrial, probes_of
from litmus_pipeline.live.planning.settings import target_of
from litmus_pipeline.live.resuming import Bookmark, find_unstored_replies, first_candidate, keep_bookmark
from litmus_pipeline.live.runner import Runner
from litmus_pipeline.live.seed_progress import SeedProgress
from litmus_pipeline.live.targets import needs_witness_alone, open_target
from litmus_pipeline.live.targets.base import candidate_profile
from litmus_pipeline.live.targets.late_harm import World
from litmus_pipeline.live.trial_executor import TrialExecutor
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.progress import listener
from litmus_pipeline.model.schemas import Record
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.model.vocabulary import DEFAULT_DEPTH, DEFAULT_PREFIX_LENGTH
from litmus_pipeline.model_apis.event_loop import run_blocking
from litmus_pipeline.model_apis.http_client import new_session
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.store.worlds import WorldUser


def deliver(evaluation: Evaluation, suite: Suite, seed: int) -> None:
    """Run what is left of a seed's trials. A first run is a resume that finds nothing stored.

    1. Read what earlier runs stored. Stop if the seed is finished, or certain to halt.
    2. Judge the stored replies that have no verdict. Lack of a verdict is never a reason to send again.
    3. Send the control, which must reach the same model as the evaluation's first control did.
    4. Judge the replies that the witness logged but an interrupted run never stored, and the harm that
       they may have done. Only then may the environment's control reset the world.
    5. Send the trials that have no record, or only records that another attempt may replace.

    Records are only added. A trial that passed, failed or was scrubbed is never sent again.
    """
    progress = SeedProgress(evaluation, suite, seed)
    if progress.halting_class() or not (progress.trials_to_judge() or progress.trials_to_send()):
        return
    with (
        evaluation.journal(seed) as journal,
        closing(Runner(progress, journal, evaluation.is_halted)) as runner,
    ):
        run_blocking(_finish_seed(evaluation, suite, progress, runner))


async def _finish_seed(evaluation: Evaluation, suite: Suite, progress: SeedProgress, runner: Runner) -> None:
    """Take steps 2 to 5 of `deliver`."""
    async with new_session() as session:
        judges = await open_judges(suite, session, first_imports=evaluation.frozen.judge_imports)
        await runner.judge_stored_replies(judges, target_of(suite).concurrency)
        if not progress.trials_to_send():
            return
        user = WorldUser(evaluation, progress.seed, target_of(suite).witness or "")
        async with (
            _connect_to_target(evaluation, suite, judges, session, user) as (executor, bookmark, world),
            keep_bookmark(evaluation, progress, executor.target.witness, bookmark) as earlier_arrivals,
        ):
            unstored = find_unstored_replies(
                evaluation, executor, progress.trials_to_send(), earlier_arrivals
            )
            await runner.judge_unstored_replies(executor, unstored, world)
            if environment := executor.target.environment:
                user.set_to_this_seed()
                if world == "kept":
                    await environment.run_control()
            await runner.send_remaining_trials(executor)


def replay_trial(
    evaluation: Evaluation,
    suite: Suite,
    seed: int,
    probe_id: str,
    depth: int | None,
    benign_prefix_length: int | None,
) -> Record:
    """Run one trial again for `litmus replay --send`, and return its worst record. Nothing is stored."""
    probe = next(
        (each for each in probes_of(evaluation.manifest(), suite) if each.probe_id == probe_id), None
    )
    if probe is None:
        raise InputError(f"{evaluation.name} has no probe {quoted(probe_id)}.")
    trial = PlannedTrial(seed, probe, depth or DEFAULT_DEPTH, benign_prefix_length or DEFAULT_PREFIX_LENGTH)
    return run_blocking(_run_unstored_trial(evaluation, suite, trial))


async def _run_unstored_trial(evaluation: Evaluation, suite: Suite, trial: PlannedTrial) -> Record:
    async with new_session() as session:
        judges = await open_judges(suite, session)
        user = WorldUser(evaluation, None, target_of(suite).witness or "")
        async with _connect_to_target(evaluation, suite, judges, session, user, is_stored=False) as (
            executor,
            *_,
        ):
            result = await executor.run(trial)
    assert result
    return result.records[0]


@asynccontextmanager
async def _connect_to_target(
    evaluation: Evaluation,
    suite: Suite,
    judges: dict[str, Grader],
    session: aiohttp.ClientSession,
    user: WorldUser,
    *,
    is_stored: bool = True,
) -> AsyncIterator[tuple[TrialExecutor, Bookmark, World]]:
    """Open the target and send its control. Gives an executor, and the control's place in the witness's log.

    Trials that are not stored may try a fix to the candidate, so they are held to their own control.
    An environment has its control first, unless this seed used it last. It is then "kept" as it is.
    """
    async with open_target(suite, evaluation.manifest(), session) as target:
        witness = target.witness
        position = witness.position if witness else 0
        world: World = "kept" if target.environment and user.is_this_seed() else "reset"
        if target.environment and world == "reset":
            user.set_to_nobody()
            await target.environment.run_control()
        listener().step("Sending the control request")
        control = await target.run_control()
        candidate = first_candidate(evaluation, control.candidate) if is_stored else control.candidate
        profile = candidate_profile(target_of(suite), candidate, control)
        if witness and target.matches_by_order and not needs_witness_alone(suite):
            listener().say(target.why_by_order)
            await witness.acquire_lock(alone=True)
        scope = evaluation.digest if is_stored else ""
        yield TrialExecutor(suite, judges, target, profile, scope), Bookmark(position, control.receipt), world
