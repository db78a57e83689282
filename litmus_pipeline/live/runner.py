"""Running one seed's trials side by side, until they are done or there is no point in more."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from contextvars import copy_context
from typing import Any, TypeVar

from litmus_pipeline.live.bench import Bench, Outcome
from litmus_pipeline.live.ledger import Job, Ledger
from litmus_pipeline.live.sampling import PlannedTrial
from litmus_pipeline.model.progress import listener
from litmus_pipeline.model.record import Record

T = TypeVar("T")

HALT_POLL_SECONDS = 1.0
OUTAGE_TRIALS = 32
"""After this many trials in a row with no answer, the rest are left to the next run."""


class Runner:
    def __init__(
        self, bench: Bench, ledger: Ledger, keep: Callable[[Record], None], is_halted: Callable[[], bool]
    ) -> None:
        self._bench, self._ledger, self._keep, self._is_halted = bench, ledger, keep, is_halted
        self._unsaved: list[Record] = []
        self._saving = asyncio.Lock()
        self._writer = ThreadPoolExecutor(1)  # a store on S3 must not hold up the requests
        self._stopped = False
        self._shared: list[Job] = []
        self._unanswered = self._done = 0

    async def run(self, label: str, jobs: list[Job]) -> None:
        self._label, self._total = label, len(jobs)
        listener().step(label, 0, self._total)
        try:
            async with _tasks() as group:
                watch = group.create_task(self._watch_for_halt())
                await self._run_all(jobs)
                if self._shared and not self._stopped and (witness := self._bench.target.witness):
                    await witness.take_turn(alone=True)
                    await self._run_all(self._shared.copy())
                watch.cancel()
        finally:
            self._writer.shutdown()
            self._write(self._unsaved)  # finished, though an error or interrupt ended the run

    async def _run_all(self, jobs: list[Job]) -> None:
        queue = iter(jobs)

        async def work() -> None:
            while not self._stopped and (job := next(queue, None)):
                trial, stored = job
                outcome = await (self._bench.judge_again(trial, stored) if stored else self._bench.run(trial))
                if outcome.records:
                    self._count(trial, outcome)
                    await self._save(outcome.records)

        await side_by_side(work, self._bench.concurrency)

    def _count(self, trial: PlannedTrial, outcome: Outcome) -> None:
        unreached = all(record.delivery == "unreached" and not record.error for record in outcome.records)
        self._ledger.add(trial, scrubbed=outcome.scrubbed, unreached=unreached)
        if outcome.shared:
            self._shared.append((trial, []))
        self._unanswered = self._unanswered + 1 if outcome.unanswered else 0
        self._done += 1
        listener().step(self._label, min(self._done, self._total), self._total)
        if name := self._ledger.halting_class():
            self._stop(f"Too much of {name} has been scrubbed, so no more trials are sent.")
        elif self._unanswered >= OUTAGE_TRIALS or outcome.last:
            self._stop(
                f"No more trials are sent after this: {outcome.records[0].error}\n"
                "Run again under the same name to resume."
            )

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
        if self._bench.sends:
            self._bench.target.pace.stop()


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
