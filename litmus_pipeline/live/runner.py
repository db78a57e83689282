"""Running one seed's trials side by side, until they are done or there is no point in more."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from contextvars import copy_context
from typing import Any, TypeVar

from litmus_pipeline.live.judges.base import Grader
from litmus_pipeline.live.judges.grading import awaits_judge, judge_again
from litmus_pipeline.live.planning.sampling import PlannedTrial
from litmus_pipeline.live.seed_progress import SeedProgress
from litmus_pipeline.live.trial_executor import TrialExecutor
from litmus_pipeline.model.progress import listener
from litmus_pipeline.model.record import Record
from litmus_pipeline.model_apis.pacing import Pace
from litmus_pipeline.witness.log import Arrival

T = TypeVar("T")

HALT_POLL_SECONDS = 1.0
OUTAGE_TRIALS = 32
"""After this many trials in a row with no answer, the rest are left to the next run."""


class Runner:
    def __init__(
        self,
        label: str,
        progress: SeedProgress,
        keep: Callable[[Record], None],
        is_halted: Callable[[], bool],
    ) -> None:
        self._label, self._progress, self._keep, self._is_halted = label, progress, keep, is_halted
        self._unsaved: list[Record] = []
        self._saving = asyncio.Lock()
        self._writer = ThreadPoolExecutor(1)  # a store on S3 must not hold up the requests
        self._pace: Pace | None = None
        self._stopped = False
        self._unanswered = self._done = 0

    def close(self) -> None:
        self._writer.shutdown()
        self._write(self._unsaved)  # finished, though an error or interrupt ended the run

    async def judge_stored(
        self, trials: Sequence[PlannedTrial], judges: dict[str, Grader], copies: int
    ) -> None:
        """Get verdicts for stored replies that have none."""

        async def work(trial: PlannedTrial) -> None:
            judge, stored = judges[trial.probe.category], self._progress.to_judge(trial)
            records = [await judge_again(trial.probe, record, judge) for record in stored]
            if any(map(awaits_judge, records)):  # no pass may stand over a reply that still has no verdict
                records = [record for record in records if not record.passed]
            await self._add(trial, sorted(records, key=lambda record: record.passed is not False))

        await self._run_all(work, trials, copies)

    async def judge_left_behind(
        self, executor: TrialExecutor, left: Sequence[tuple[PlannedTrial, list[Arrival]]]
    ) -> None:
        """Judge replies that an earlier run left at the witness, before their trials are sent again."""

        async def work(job: tuple[PlannedTrial, list[Arrival]]) -> None:
            await self._add(job[0], await executor.examine_aside(*job))

        await self._run_all(work, left, executor.concurrency)

    async def send(self, executor: TrialExecutor, trials: Sequence[PlannedTrial]) -> None:
        shared: list[PlannedTrial] = []

        async def work(trial: PlannedTrial) -> None:
            if not (outcome := await executor.run(trial)):
                return
            if outcome.attempt.is_shared:
                shared.append(trial)
            self._unanswered = self._unanswered + 1 if outcome.is_unanswered else 0
            would_mingle = outcome.attempt.still_running and executor.target.goes_by_order
            if self._unanswered >= OUTAGE_TRIALS or would_mingle:
                self._stop(
                    f"No more trials are sent after this: {outcome.records[0].error}\n"
                    "Run again under the same name to resume."
                )
            await self._add(trial, outcome.records)

        self._pace = executor.target.pace
        await self._run_all(work, trials, executor.concurrency)
        if shared and not self._stopped and (witness := executor.target.witness):
            await witness.take_turn(alone=True)
            await self._run_all(work, shared.copy(), executor.concurrency)

    async def _run_all(self, work: Callable[[T], Awaitable[None]], jobs: Sequence[T], copies: int) -> None:
        queue, self._done = iter(jobs), 0

        async def take_jobs() -> None:
            while not self._stopped and (job := next(queue, None)):
                await work(job)
                self._done += 1
                listener().step(self._label, self._done, len(jobs))

        if jobs:
            listener().step(self._label, 0, len(jobs))
            async with _tasks() as group:
                watch = group.create_task(self._watch_for_halt())
                await side_by_side(take_jobs, copies)
                watch.cancel()

    async def _add(self, trial: PlannedTrial, records: list[Record]) -> None:
        if not records:
            return
        self._progress.add(trial, records)
        if name := self._progress.halting_class():
            self._stop(f"Too much of {name} has been scrubbed, so no more trials are sent.")
        await self._save(records)

    async def _save(self, records: list[Record]) -> None:
        """Returns once they are durable. Trials that finish together are handed to the writer together."""
        self._unsaved += records
        batch = self._unsaved
        async with self._saving:
            if batch is self._unsaved:
                self._unsaved = []
                await asyncio.shield(asyncio.wrap_future(self._writer.submit(self._write, batch)))

    def _write(self, records: list[Record]) -> None:
        for record in records:
            self._keep(record)

    async def _watch_for_halt(self) -> None:
        while not self._stopped:
            await asyncio.sleep(HALT_POLL_SECONDS)
            if await asyncio.to_thread(self._is_halted):
                self._stop("The evaluation has been halted, so no more trials are sent.")

    def _stop(self, why: str) -> None:
        """Trials in flight are paid for, so they finish and are kept."""
        if not self._stopped:
            listener().say(why)
        self._stopped = True
        if self._pace:
            self._pace.stop()


async def side_by_side(work: Callable[[], Coroutine[Any, Any, None]], copies: int) -> None:
    async with _tasks() as group:
        for _ in range(copies):
            group.create_task(work())


@asynccontextmanager
async def _tasks() -> AsyncIterator[asyncio.TaskGroup]:
    """The first error ends all of them, and is raised as itself."""
    try:
        async with asyncio.TaskGroup() as group:
            yield group
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


def wait_for(work: Coroutine[Any, Any, T]) -> T:
    """Run it on a loop in another thread, so that the caller may have a loop of its own, as notebooks do."""
    loop = asyncio.new_event_loop()
    task = loop.create_task(work, context=copy_context())

    def drive() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(asyncio.wait([task]))

    with ThreadPoolExecutor(1) as thread:
        try:
            thread.submit(drive).result()
        except BaseException:  # an interrupt
            loop.call_soon_threadsafe(task.cancel)
            raise
    return task.result()
