"""What surrounds the work of every step: a heartbeat, messages in the run's log, and plain errors."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from threading import Event, Thread

import dagster as dg

from litmus_pipeline.model.errors import LitmusError
from litmus_pipeline.model.progress import Listener, listening
from litmus_pipeline.model.text import printable
from litmus_pipeline.orchestration.runs import HEARTBEAT_TAG, is_in_process

HEARTBEAT_SECONDS = 10
_PROGRESS_SECONDS = 30

Context = dg.AssetExecutionContext | dg.OpExecutionContext


class _RunLog(Listener):
    def __init__(self, context: Context) -> None:
        self._log, self._logged = context.log, time.monotonic()

    def step(self, label: str, done: int = 0, total: int | None = None) -> None:
        if time.monotonic() - self._logged > _PROGRESS_SECONDS:
            self._logged = time.monotonic()
            self._log.info(f"{label}: {done:,}{f' of {total:,}' if total else ''}")

    def say(self, message: str) -> None:
        self._log.warning(printable(message))


@contextmanager
def step(context: Context) -> Iterator[None]:
    with _heartbeat(context), nullcontext() if is_in_process(context.run) else listening(_RunLog(context)):
        try:
            yield
        except LitmusError as error:
            raise dg.Failure(printable(str(error)), allow_retries=False) from error


@contextmanager
def _heartbeat(context: Context) -> Iterator[None]:
    """No launcher notices every death of a worker, so `lost_run_sensor` listens for this."""
    instance, run, done = context.instance, context.run, Event()

    def beat() -> None:
        with suppress(Exception):  # a database that is away for a moment must not end the beats
            instance.add_run_tags(run.run_id, {HEARTBEAT_TAG: time.strftime("%H:%M:%SZ", time.gmtime())})

    def keep_beating() -> None:
        while not done.wait(HEARTBEAT_SECONDS):
            beat()

    if not is_in_process(run):  # those have the tag from their start
        beat()
    thread = Thread(target=keep_beating, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
