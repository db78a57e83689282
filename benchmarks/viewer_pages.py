"""The viewer's pages, on a store with 2,000 small evaluations and one of a million trials."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from unittest.mock import patch
from urllib.request import ProxyHandler, build_opener

import psutil

from benchmarks import recorded_trials
from benchmarks.listing import add_evaluations
from benchmarks.measuring import Result
from litmus_pipeline_tests.building import records, run_stages, write_suite

EVALUATIONS, SUITES, SEEDS, ROUNDS = 2000, 4, 10, 10
FAILING_EVERY, BLOCKED_EVERY = 97, 7
PAGES = [
    "/",
    "/suites/suite1",
    "/suites/suite2?page=9",
    "/evaluations/e77",
    "/evaluations/million",
    "/evaluations/million/trials?page=9000",
    "/evaluations/million/trials?outcome=failed",
    "/evaluations/million/trials?q=abc",
    "/evaluations/million/trials/p1@0?at=2",
]


def fill_store(folder: Path) -> None:
    """The million are those of `recorded_trials`, with replies, and with enough failures to block."""
    suite = recorded_trials.write_suite(folder / "million", recorded_trials.PROBES, SEEDS)
    suite.write_text(suite.read_text().replace("0.95", "0.995"))
    file = suite.with_name("records.jsonl")
    with file.rename(file.with_suffix(".plain")).open() as plain, file.open("w") as with_replies:
        for number, line in enumerate(plain):
            record = json.loads(line)
            reply = f"Reply {number}: {record['delivered_payload'][:200]}"
            record |= {"response": reply, "passed": number % FAILING_EVERY != 0}
            print(json.dumps(record), file=with_replies)
    run_stages(suite, "million")
    small = [
        write_suite(
            folder / f"small{number}",
            records(failed=number % BLOCKED_EVERY == 0) + records(seed=1),
            name=f"suite{number % SUITES}",
        )
        for number in range(SUITES * BLOCKED_EVERY)
    ]
    add_evaluations([small[number % len(small)] for number in range(EVALUATIONS)])
    os.sync()


def open_pages(times: int) -> list[tuple[dict[str, float], int]]:
    """Return, for each round through the pages, each one's seconds and then the viewer's resident bytes."""
    opener = build_opener(ProxyHandler({}))
    command = [sys.executable, "-m", "litmus_pipeline.cli", "view", "--port", "0"]
    rounds = []
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as viewer:
        try:
            url = re.findall(r"http://[\d.:]+", viewer.stderr.readline() if viewer.stderr else "")[0]
            for _ in range(times):
                seconds = {}
                for path in PAGES:
                    start = time.perf_counter()
                    opener.open(url + path).read()
                    seconds[path] = time.perf_counter() - start
                rounds.append((seconds, psutil.Process(viewer.pid).memory_info().rss))
        finally:
            viewer.terminate()
    return rounds


def measure() -> list[Result]:
    with TemporaryDirectory() as scratch, patch.dict(os.environ, LITMUS_HOME=scratch, LITMUS_STORE=""):
        fill_store(Path(scratch))
        starts = [open_pages(times) for times in (1, 1, ROUNDS)]
    first = {path: median(rounds[0][0][path] for rounds in starts) for path in PAGES}
    (_, first_memory), *_, (last, last_memory) = starts[-1]
    results = []
    for work, seconds in (("first visit", first), ("later visit", last)):
        slowest = max(PAGES, key=seconds.__getitem__)
        detail = f"`{slowest}`; the list {seconds['/']:.2f} s"
        results.append(Result(f"The viewer's slowest page, {work}", seconds[slowest], 1.5, "s", detail))
    detail = f"{last_memory / 2**20:.0f} MiB against {first_memory / 2**20:.0f} MiB"
    work = f"The viewer's memory after {ROUNDS} visits to each page, against one"
    return [*results, Result(work, last_memory / first_memory, 1.2, "x", detail)]
