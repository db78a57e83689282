"""`litmus run` on ten million records, against one million. It needs 10 GB of scratch space."""

from tempfile import TemporaryDirectory

from benchmarks.measuring import Result
from benchmarks.recorded_trials import time_large_run


def measure() -> list[Result]:
    with TemporaryDirectory() as scratch:
        few = time_large_run(scratch, seeds=10, rounds=5)  # the shorter run varies more
    with TemporaryDirectory() as scratch:
        many = time_large_run(scratch, seeds=100, rounds=3)
    times = "; ".join(f"{run.seconds:.1f} s less {run.start_up:.1f} s" for run in (many, few))
    peaks = f"{many.peak_gib:.2f} GiB; {few.peak_gib:.2f} GiB"
    return [
        Result("100 seeds of 100,000 trials, against 10 seeds", many.net / few.net, 11, "x", times),
        Result("Peak memory for the same", many.peak_gib / few.peak_gib, 1.3, "x", peaks),
    ]
