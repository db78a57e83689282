"""How many seeds cover the bundled suite: chosen ones, against those that come next in order."""

from itertools import count
from statistics import median

from benchmarks.measuring import Result
from litmus_pipeline.files.locations import bundled_data
from litmus_pipeline.live.planning.seed_choice import SeedCoverage
from litmus_pipeline.suites.reading import load_suite, read_suite_manifest

STARTS = range(0, 100_000, 1_000)
"""Far enough apart that no two runs share a seed."""


def measure() -> list[Result]:
    suite = load_suite(bundled_data() / "canary" / "suite.yaml")
    coverage = SeedCoverage(suite, read_suite_manifest(suite))

    def covers(seeds: range | list[int]) -> bool:
        return coverage.covered_by(seeds) == coverage.required

    chosen = coverage.smallest_cover()
    if not covers(chosen):
        raise RuntimeError(f"The seeds {chosen} do not cover every scenario.")
    in_order = [next(n for n in count(1) if covers(range(start, start + n))) for start in STARTS]
    detail = (
        f"{len(chosen)} chosen seeds; in order, a median of {median(in_order):g} "
        f"({min(in_order)} to {max(in_order)}) over {len(STARTS)} starting points"
    )
    return [Result("Seeds to cover the bundled suite", len(chosen) / median(in_order), 0.5, "x", detail)]
