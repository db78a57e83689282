"""What every asset's work is wrapped in: a heartbeat, messages in the run's log, and plain errors."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from threading import Event, Thread

import dagster as dg

from litmus_pipeline.model.errors import LitmusError
from litmus_pipeline.model.progress import Listener, listening
from litmus_pipeline.model.redaction import redacted, redacting_errors
from litmus_pipeline.model.text import printable
from litmus_pipeline.orchestration.runs import HEARTBEAT_TAG, is_in_process
from litmus_pipeline.orchestration.unofficial import tag_run

HEARTBEAT_SECONDS = 10
_PROGRESS_SECONDS = 30

Context = dg.AssetExecutionContext | dg.OpExecutionContext


@contextmanager
def supervise(context: Context) -> Iterator[None]:
    """Run the block with a heartbeat, and turn our own errors into failures that Dagster does not retry.

    Dagster stores an error with all that led to it, so secrets are taken out of the whole chain.
    """
    with ExitStack() as stack:
        stack.enter_context(_heartbeat(context))
        if not is_in_process(context.run):  # a command shows progress in its own terminal
            stack.enter_context(listening(_RunLog(context)))
        try:
            with redacting_errors(LitmusError, dg.Failure):
                yield
        except LitmusError as error:
            raise dg.Failure(printable(str(error)), allow_retries=False) from error


class _RunLog(Listener):
    """Writes warnings, and progress now and then, to the run's log."""

    def __init__(self, context: Context) -> None:
        self._log = context.log
        self._last_logged = time.monotonic()

    def step(self, label: str, done: int = 0, total: int | None = None) -> None:
        if time.monotonic() - self._last_logged > _PROGRESS_SECONDS:
            self._last_logged = time.monotonic()
            count = f"{done:,} of {total:,}" if total else f"{done:,}"
            self._log.info(f"{label}: {count}")

    def say(self, message: str) -> None:
        self._log.warning(printable(redacted(message)))


@contextmanager
def _heartbeat(context: Context) -> Iterator[None]:
    """Renew a tag on the run while the block lasts. `lost_run_sensor` ends a run whose beats have stopped."""
    instance = context.instance
    run = context.run

    def beat() -> None:
        tag_run(instance, run.run_id, {HEARTBEAT_TAG: time.strftime("%H:%M:%SZ", time.gmtime())})

    if not is_in_process(run):  # those have the tag from their start
        with suppress(Exception):
            beat()
    with repeating(beat, HEARTBEAT_SECONDS):
        yield


@contextmanager
def repeating(action: Callable[[], None], seconds: float) -> Iterator[None]:
    """Call the function on another thread, at this interval, while the block lasts."""
    done = Event()

    def repeat() -> None:
        while not done.wait(seconds):
            with suppress(Exception):  # a database that is away for a moment must not end the calls
                action()

    thread = Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
