"""`litmus run` on ten million records, against one million. It needs 10 GB of scratch space."""

from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.measuring import Result
from benchmarks.recorded_trials import PROBES, run_on_a_new_store, write_suite

ROUNDS = {10: 5, 100: 3}
"""For each number of seeds. The shorter run varies more."""


def measure() -> list[Result]:
    run_10, start_up_10, memory_10 = _costs(10)
    run_100, start_up_100, memory_100 = _costs(100)
    growth = (run_100 - start_up_100) / (run_10 - start_up_10)
    times = f"{run_100:.1f} s less {start_up_100:.1f} s; {run_10:.1f} s less {start_up_10:.1f} s"
    peaks = f"{memory_100:.2f} GiB; {memory_10:.2f} GiB"
    return [
        Result("100 seeds of 100,000 trials, against 10 seeds", growth, 11, "x", times),
        Result("Peak memory for the same", memory_100 / memory_10, 1.3, "x", peaks),
    ]


def _costs(seeds: int) -> tuple[float, float, float]:
    """Return the median seconds of the run and of the same with 20 probes, and the run's peak in GiB."""
    with TemporaryDirectory() as scratch:
        large, small = (write_suite(Path(scratch, str(probes)), probes, seeds) for probes in (PROBES, 20))
        runs = [run_on_a_new_store(large) for _ in range(ROUNDS[seeds])]
        start_up = median(run_on_a_new_store(small).seconds for _ in range(ROUNDS[seeds]))
    return median(run.seconds for run in runs), start_up, max(run.peak_bytes for run in runs) / 2**30
