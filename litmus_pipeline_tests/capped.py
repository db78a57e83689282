"""Runs `litmus` commands, each in a process of its own under a cap on CPU time and memory."""

import json
import os
import resource
import subprocess
import sys
from dataclasses import dataclass
from tempfile import TemporaryFile

import pytest

CPU_SECONDS = 10
PEAK_MIB = 768
_RESERVED_BYTES = 3 << 30
"""Stops a runaway command. It is far above PEAK_MIB, since libraries reserve memory that they never use."""

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the memory cap")


@dataclass
class Capped:
    code: int
    said: str
    peak_mib: int


def assert_refused(cases):
    """Check that each command exits with 2 within the caps. A case is a command and what it must say."""
    commands = json.dumps([command for command, *_ in cases])
    output = subprocess.check_output([sys.executable, "-m", __name__, commands], text=True)
    wrong = {}
    for (command, *texts), line in zip(cases, output.splitlines(), strict=True):
        done = Capped(*json.loads(line))
        if done.code != 2 or done.peak_mib > PEAK_MIB or not all(text in done.said for text in texts):
            wrong[command] = done
    assert not wrong, "\n".join(f"{command}: {done}" for command, done in wrong.items())


def _run_each(commands):
    """Import once and fork for each command, so that the cap is on its own work."""
    import litmus_pipeline.orchestration.assets  # noqa: F401
    from litmus_pipeline.cli import main

    for command in commands:
        with TemporaryFile("w+") as output:
            if not (child := os.fork()):
                os.dup2(output.fileno(), 1)
                os.dup2(output.fileno(), 2)
                resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
                resource.setrlimit(resource.RLIMIT_DATA, (_RESERVED_BYTES, _RESERVED_BYTES))
                try:
                    main(command.split())
                except SystemExit as stopped:
                    os._exit(stopped.code)
            _, status, usage = os.wait4(child, 0)
            output.seek(0)
            said = " ".join(output.read().split())
        print(json.dumps([os.waitstatus_to_exitcode(status), said, usage.ru_maxrss >> 10]), flush=True)


if __name__ == "__main__":
    _run_each(json.loads(sys.argv[1]))
