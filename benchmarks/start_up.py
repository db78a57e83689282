"""The smallest run, against the cost of importing Dagster at all."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measuring import Result, cost_of, median_seconds
from benchmarks.recorded_trials import run_on_a_new_store, write_suite

ROUNDS = 7


def measure() -> list[Result]:
    with TemporaryDirectory() as scratch:
        suite = write_suite(Path(scratch), probes=20, seeds=1)
        costs = [
            (run_on_a_new_store(suite), cost_of([sys.executable, "-c", "import dagster"]))
            for _ in range(ROUNDS)
        ]
    run, imported = median_seconds(costs)
    detail = f"{run:.1f} s; the import {imported:.1f} s"
    return [Result("20 trials on a new store, against `import dagster`", run / imported, 4, "x", detail)]
