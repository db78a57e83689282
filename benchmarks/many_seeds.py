"""`litmus run` on 100 small seeds, against one of them. Both times are whole, with start-up."""

from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measuring import Result, median_seconds
from benchmarks.recorded_trials import run_on_a_new_store, write_suite

ROUNDS = 5


def measure() -> list[Result]:
    with TemporaryDirectory() as scratch:
        suites = [write_suite(Path(scratch, str(seeds)), probes=20, seeds=seeds) for seeds in (100, 1)]
        many, one = median_seconds([list(map(run_on_a_new_store, suites)) for _ in range(ROUNDS)])
    detail = f"{many:.1f} s against {one:.1f} s"
    return [Result("100 seeds of 20 trials, against one seed", many / one, 5, "x", detail)]
