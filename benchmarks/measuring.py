"""What a benchmark reports, and how it times a process."""

import os
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median


@dataclass(frozen=True)
class Result:
    """One row of the table. The target holds if `value` is at most `limit`."""

    work: str
    value: float
    limit: float
    unit: str
    """`x` for a ratio."""
    detail: str
    """The measurements that the value comes from."""

    @property
    def holds(self) -> bool:
        return self.value <= self.limit


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    peak_bytes: int


def median_seconds(rounds: Sequence[Sequence[Cost]]) -> list[float]:
    """Return the median time of each command, from rounds that each ran all of them once."""
    return [median(cost.seconds for cost in costs) for costs in zip(*rounds, strict=True)]


def cost_of(
    command: Sequence[str | Path], environment: Mapping[str, str] | None = None, exit_code: int = 0
) -> Cost:
    start = time.perf_counter()
    process = subprocess.Popen(
        command, env={**os.environ, **(environment or {})}, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )
    with process:
        errors = process.stderr.read() if process.stderr else b""
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != exit_code:
        raise RuntimeError(f"{command} exited with {process.returncode}:\n{errors.decode()}")
    return Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)
