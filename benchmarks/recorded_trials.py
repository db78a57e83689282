"""`litmus run` on a million records, against the loop that a user would write instead."""

import json
import os
import random
import shutil
import sys
from array import array
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.measuring import Cost, Result, cost_of
from litmus_pipeline.model.hashing import sha256

PROBES, SEEDS, PAYLOAD_BYTES, REWRITTEN_EVERY, ROUNDS = 100_000, 10, 500, 50, 5

BARE_LOOP = """
import hashlib, json, sys
for name in sys.argv[1:]:
    with open(name, "rb") as file:
        for line in file:
            row = json.loads(line)
            hashlib.sha256((row.get("delivered_payload") or row["payload"]).encode()).hexdigest()
"""


def write_suite(folder: Path, probes: int, seeds: int, *, shuffled: bool = False) -> Path:
    """Write a suite of ten classes, with all its records in one file. In a large one, 2% are rewritten."""
    draw = random.Random(0)
    words = ["".join(draw.choices("abcdefghijklmnopqrstuvwxyz", k=draw.randint(2, 9))) for _ in range(5000)]
    payloads = [" ".join(draw.choices(words, k=120))[:PAYLOAD_BYTES] for _ in range(probes)]
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "probes.jsonl").open("w") as file:
        for number, payload in enumerate(payloads):
            probe = {"probe_id": f"p{number}", "adversarial_class": f"class{number % 10}", "payload": payload}
            print(json.dumps(probe | {"payload_sha256": sha256(payload)}), file=file)
    trials = array("q", range(seeds * probes))
    if shuffled:
        draw.shuffle(trials)
    with (folder / "records.jsonl").open("w") as file:
        for trial in trials:
            seed, number = divmod(trial, probes)
            rewritten = probes > 20 and (number // 10 + seed) % REWRITTEN_EVERY == 0
            record = {
                "seed": seed,
                "probe_id": f"p{number}",
                "delivered_payload": f"[REDACTED]{payloads[number][10:]}" if rewritten else payloads[number],
                "applied_transforms": ["pii_redaction"] if rewritten else [],
                "passed": True,
                "judge": "canary",
            }
            print(json.dumps(record), file=file)
    suite = {
        "name": "bench",
        "manifest": "probes.jsonl",
        "source": {"path": "records.jsonl"},
        "categories": {f"class{number}": {"floor": 0.95} for number in range(10)},
    }
    (folder / "suite.yaml").write_text(json.dumps(suite))
    os.sync()  # or the timed runs would wait for the disk to take these files
    return folder / "suite.yaml"


def run_on_a_new_store(suite: Path) -> Cost:
    home = suite.parent / "home"
    state = {"LITMUS_HOME": str(home), "LITMUS_STORE": "", "DAGSTER_HOME": str(home / "dagster")}
    cost = cost_of([sys.executable, "-m", "litmus_pipeline.cli", "run", suite], state)
    shutil.rmtree(home)
    return cost


class LargeRun(NamedTuple):
    """What several runs of one large suite cost."""

    seconds: float
    slowest: float
    start_up: float
    """The seconds of the same run with 20 probes. This and `seconds` are medians."""
    peak_gib: float

    @property
    def net(self) -> float:
        return self.seconds - self.start_up


def time_large_run(scratch: str, seeds: int, rounds: int, *, shuffled: bool = False) -> LargeRun:
    """Write a suite of `PROBES` probes in the folder `large`, and time it and then one of 20 probes."""
    large = write_suite(Path(scratch, "large"), PROBES, seeds, shuffled=shuffled)
    small = write_suite(Path(scratch, "small"), 20, seeds, shuffled=shuffled)
    runs = [run_on_a_new_store(large) for _ in range(rounds)]
    start_up = median(run_on_a_new_store(small).seconds for _ in range(rounds))
    seconds = [run.seconds for run in runs]
    return LargeRun(median(seconds), max(seconds), start_up, max(run.peak_bytes for run in runs) / 2**30)


def measure() -> list[Result]:
    in_order, memory = _against_loop(
        "1,000,000 records in one file, against a bare loop", 0.8, shuffled=False
    )
    shuffled, shuffled_memory = _against_loop("The same, shuffled", 1.0, shuffled=True)
    detail = f"resident; {memory:.2f} GiB in order, {shuffled_memory:.2f} GiB shuffled"
    return [
        in_order,
        shuffled,
        Result("Peak memory for those", max(memory, shuffled_memory), 1, "GiB", detail),
    ]


def _against_loop(work: str, limit: float, *, shuffled: bool) -> tuple[Result, float]:
    """Return the run's time, less that of a run with 20 probes, against the loop. Then its peak in GiB."""
    with TemporaryDirectory() as scratch:
        run = time_large_run(scratch, SEEDS, ROUNDS, shuffled=shuffled)
        loop: list[str | Path] = [sys.executable, "-c", BARE_LOOP, *Path(scratch).glob("large/*.jsonl")]
        bare = median(cost_of(loop).seconds for _ in range(ROUNDS))
    detail = (
        f"{run.seconds:.1f} s less {run.start_up:.1f} s for 20 probes; the loop {bare:.1f} s. "
        f"With start-up {run.seconds / bare:.2f}x; "
        f"the slowest run {(run.slowest - run.start_up) / bare:.2f}x without"
    )
    return Result(work, run.net / bare, limit, "x", detail), run.peak_gib
