import asyncio
import signal
import subprocess
import sys
import threading
from contextlib import asynccontextmanager

import pytest

from litmus_pipeline.model.progress import Listener, listener, listening
from litmus_pipeline.model_apis.event_loop import in_background, run_blocking, start_daemon_loop


async def fail():
    raise LookupError("canary")


def test_a_coroutine_gives_its_result_or_its_error():
    assert run_blocking(asyncio.sleep(0, "canary")) == "canary"
    with pytest.raises(LookupError, match="canary"):
        run_blocking(fail())


def test_an_exit_in_the_coroutine_is_an_error_and_not_the_exit_code():
    async def leave():
        sys.exit(0)

    with pytest.raises(RuntimeError, match="SystemExit"):
        run_blocking(leave())


def test_the_caller_may_have_a_running_loop():
    async def notebook_cell():
        return run_blocking(asyncio.sleep(0, "canary"))

    assert asyncio.run(notebook_cell()) == "canary"


def test_the_coroutine_sees_the_callers_listener():
    async def current():
        return listener()

    mine = Listener()
    with listening(mine):
        assert run_blocking(current()) is mine


def test_an_interrupt_is_raised_after_the_coroutine_has_cleaned_up():
    cleaned = []

    async def work():
        helper = asyncio.create_task(asyncio.sleep(0.3, "canary"))
        try:
            await asyncio.sleep(0.1)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
            await asyncio.Future()
        finally:
            cleaned.append(await helper)

    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run_blocking(work())
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert cleaned == ["canary"]


@asynccontextmanager
async def server(on_start=None, on_stop=None):
    if on_start:
        await on_start()
    yield asyncio.get_running_loop()
    if on_stop:
        await on_stop()


def test_a_server_runs_for_as_long_as_the_block():
    with in_background(server()) as loop:
        assert asyncio.run_coroutine_threadsafe(asyncio.sleep(0, "canary"), loop).result() == "canary"
    assert loop.is_closed()


@pytest.mark.parametrize("when", ["on_start", "on_stop"])
def test_a_servers_error_reaches_the_caller(when):
    with pytest.raises(LookupError, match="canary"), in_background(server(**{when: fail})):
        pass


def test_the_daemon_loop_outlives_code_that_exits_or_stops_it():
    async def leave():
        sys.exit(0)

    loop = start_daemon_loop()
    assert isinstance(asyncio.run_coroutine_threadsafe(leave(), loop).exception(30), SystemExit)
    loop.call_soon_threadsafe(loop.stop)
    assert asyncio.run_coroutine_threadsafe(asyncio.sleep(0.01, "canary"), loop).result(30) == "canary"


def test_a_blocked_daemon_loop_does_not_keep_the_process_alive():
    script = (
        "import time; from litmus_pipeline.model_apis.event_loop import start_daemon_loop;"
        "start_daemon_loop().call_soon_threadsafe(time.sleep, 600); time.sleep(0.1)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
