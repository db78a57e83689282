"""Running one seed's trials side by side, until they are done or there is no point in more."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import TypeVar

from litmus_pipeline.live.judges.base import Grader
from litmus_pipeline.live.judges.grading import awaits_judge, judge_again
from litmus_pipeline.live.planning.sampling import PlannedTrial
from litmus_pipeline.live.seed_progress import SeedProgress
from litmus_pipeline.live.targets.late_harm import World
from litmus_pipeline.live.trial_executor import TrialExecutor
from litmus_pipeline.model.progress import listener
from litmus_pipeline.model.schemas import Record
from litmus_pipeline.model_apis.pacing import Pacer
from litmus_pipeline.store.journal import Journal
from litmus_pipeline.witness.log import Arrival

T = TypeVar("T")

HALT_POLL_SECONDS = 1.0
OUTAGE_TRIALS = 32
"""After this many trials in a row with no answer, the rest are left to the next run."""


class Runner:
    """Works through a seed's trials, and stores each one's records as it finishes.

    It starts no more trials once a class is certain to halt, another process has halted the evaluation,
    or the target has stopped answering.
    """

    def __init__(self, progress: SeedProgress, journal: Journal, is_halted: Callable[[], bool]) -> None:
        self._progress = progress
        self._writer = _RecordWriter(journal)
        self._is_halted = is_halted
        self._pacer: Pacer | None = None
        self._stopped = False
        self._unanswered_in_a_row = 0

    async def judge_stored_replies(self, judges: dict[str, Grader], workers: int) -> None:
        """Get verdicts for stored replies that have none."""

        async def judge_trial(trial: PlannedTrial) -> None:
            judge = judges[trial.probe.category]
            stored = self._progress.records_to_judge(trial)
            records = [await judge_again(trial.probe, record, judge) for record in stored]
            if any(map(awaits_judge, records)):  # a trial cannot pass while one of its replies has no verdict
                records = [record for record in records if not record.passed]
            failures_first = sorted(records, key=lambda record: record.passed is not False)
            await self._add(trial, failures_first)

        await self._run_all(judge_trial, self._progress.trials_to_judge(), workers)

    async def judge_unstored_replies(
        self, executor: TrialExecutor, unstored: Sequence[tuple[PlannedTrial, list[Arrival]]], world: World
    ) -> None:
        """Judge replies that an earlier run left at the witness, before their trials are sent again."""

        async def judge_trial(job: tuple[PlannedTrial, list[Arrival]]) -> None:
            trial, arrivals = job
            await self._add(trial, await executor.judge_abandoned_requests(trial, arrivals, world))

        await self._run_all(judge_trial, unstored, executor.concurrency)

    async def send_remaining_trials(self, executor: TrialExecutor) -> None:
        """Send each trial that needs it. One whose arrival may be another run's is sent once more, alone."""
        target = executor.target
        ambiguous: list[PlannedTrial] = []

        async def send_trial(trial: PlannedTrial) -> None:
            result = await executor.run(trial)
            if result is None:
                return
            if result.attempt.is_ambiguous:
                ambiguous.append(trial)
            self._unanswered_in_a_row = self._unanswered_in_a_row + 1 if result.is_unanswered else 0
            would_mix_trials = result.attempt.still_running and target.is_one_at_a_time
            if self._unanswered_in_a_row >= OUTAGE_TRIALS or would_mix_trials:
                self._stop(
                    f"No more trials are sent after this: {result.records[0].error}\n"
                    "Run again under the same name to resume."
                )
            await self._add(trial, result.records)

        self._pacer = target.pacer
        await self._run_all(send_trial, self._progress.trials_to_send(), executor.concurrency)
        if ambiguous and not self._stopped and target.witness:
            await target.witness.acquire_lock(alone=True)
            await self._run_all(send_trial, ambiguous.copy(), executor.concurrency)

    def close(self) -> None:
        self._writer.close()

    async def _run_all(self, work: Callable[[T], Awaitable[None]], jobs: Sequence[T], workers: int) -> None:
        if not jobs:
            return
        label = f"Seed {self._progress.seed}: trials"
        listener().step(label, 0, len(jobs))
        async with _task_group() as group:
            watcher = group.create_task(self._watch_for_halt())
            await run_concurrently(work, jobs, workers, label, is_stopped=lambda: self._stopped)
            watcher.cancel()

    async def _add(self, trial: PlannedTrial, records: list[Record]) -> None:
        """Count the trial's new records towards the halt, and store them."""
        if not records:
            return
        self._progress.add(trial, records)
        if name := self._progress.halting_class():
            self._stop(f"Too much of {name} has been scrubbed, so no more trials are sent.")
        await self._writer.save(records)

    async def _watch_for_halt(self) -> None:
        while not self._stopped:
            await asyncio.sleep(HALT_POLL_SECONDS)
            if await asyncio.to_thread(self._is_halted):
                self._stop("The evaluation has been halted, so no more trials are sent.")

    def _stop(self, why: str) -> None:
        """Start no more requests. Trials in flight are paid for, so they finish and are stored."""
        if not self._stopped:
            listener().say(why)
        self._stopped = True
        if self._pacer:
            self._pacer.stop()


class _RecordWriter:
    """Stores records. A write that waits for S3 or a disk is made in a thread, so that requests go on."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._unsaved: list[Record] = []
        self._saving = asyncio.Lock()
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    async def save(self, records: list[Record]) -> None:
        """Return once the records are durable. Trials that finish together are written in one batch."""
        is_thread_idle = self._writing is not None and self._writing.done()
        if is_thread_idle and self._journal.is_quick:  # waking the thread would cost more than the write
            self._write(records)
            return
        self._unsaved += records
        batch = self._unsaved
        async with self._saving:
            if batch is self._unsaved:  # or else another trial has written this batch meanwhile
                self._unsaved = []
                self._writing = self._thread.submit(self._write, batch)
                await asyncio.shield(asyncio.wrap_future(self._writing))

    def close(self) -> None:
        """Write the records of finished trials that an error or an interrupt left unsaved."""
        self._thread.shutdown()
        self._write(self._unsaved)

    def _write(self, records: list[Record]) -> None:
        for record in records:
            self._journal.add(record)


async def run_concurrently(
    work: Callable[[T], Awaitable[None]],
    jobs: Sequence[T],
    workers: int,
    label: str,
    is_stopped: Callable[[], bool] = lambda: False,
) -> None:
    """Do the jobs in order, `workers` at a time, and report their progress under `label`."""
    queue = iter(jobs)
    done = 0

    async def take_jobs() -> None:
        nonlocal done
        for job in queue:
            if is_stopped():
                return
            await work(job)
            done += 1
            listener().step(label, done, len(jobs))
            await asyncio.sleep(0)  # other jobs finish first, so that the next requests go out together

    async with _task_group() as group:
        for _ in range(workers):
            group.create_task(take_jobs())


@asynccontextmanager
async def _task_group() -> AsyncIterator[asyncio.TaskGroup]:
    """Open a TaskGroup that raises its first error as itself, and not in an ExceptionGroup."""
    try:
        async with asyncio.TaskGroup() as group:
            yield group
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
