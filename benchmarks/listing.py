"""`litmus status` without a name, on a store of 2,000 evaluations against one of 200."""

import os
import shutil
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from benchmarks.measuring import Result, cost_of
from litmus_pipeline_tests.building import records, run_stages, write_suite

FEW, MANY, ROUNDS = 200, 2000, 2
SHORT_RUNS_A_ROUND = 3
"""The short runs are repeated more, since an error in them counts ten times in the ratio."""


def add_evaluations(suites: Sequence[Path], first: int = 0) -> None:
    """Evaluate each suite into the environment's store, on every core. Their names count up from `first`."""
    names = [f"e{number}" for number in range(first, first + len(suites))]
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as workers:
        list(workers.map(run_stages, suites, names, chunksize=10))


def _write_stores(folder: Path) -> list[Path]:
    """Stores of 1, `FEW` and `MANY`. All are blocks of one suite, so each has the longest history it can."""
    suite = write_suite(folder / "suite", records(failed=1))
    stores = []
    with patch.dict(os.environ, LITMUS_HOME=str(folder), LITMUS_STORE=str(folder / "store")):
        for has, wanted in ((0, 1), (1, FEW), (FEW, MANY)):
            if stores:
                stores[-1] = shutil.copytree(folder / "store", folder / f"store-{has}")
            add_evaluations([suite] * (wanted - has), has)
            stores.append(folder / "store")
    return stores


def _seconds_to_list(store: Path) -> float:
    command = [sys.executable, "-m", "litmus_pipeline.cli", "status"]
    return cost_of(command, {"LITMUS_STORE": str(store)}).seconds


def measure() -> list[Result]:
    with TemporaryDirectory() as scratch:
        *short, long = _write_stores(Path(scratch))
        seconds: dict[Path, list[float]] = {store: [] for store in (*short, long)}
        for store in [*short * SHORT_RUNS_A_ROUND, long] * ROUNDS:
            seconds[store].append(_seconds_to_list(store))
    one, few, many = map(min, seconds.values())  # noise only ever adds time
    detail = f"{many:.1f} s and {few:.2f} s, each less {one:.2f} s for a store of one"
    return [
        Result(f"Listing {MANY:,} evaluations, against {FEW}", (many - one) / (few - one), 11, "x", detail)
    ]
