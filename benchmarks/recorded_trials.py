"""`litmus run` on millions of records, against the loop that a user would write instead."""

import hashlib
import json
import random
import shutil
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.measuring import Cost, Result, cost_of

PROBES, PAYLOAD_BYTES, REWRITTEN_EVERY, ROUNDS = 100_000, 500, 50, 3

BARE_LOOP = """
import hashlib, json, sys
for name in sys.argv[1:]:
    with open(name, "rb") as file:
        for line in file:
            row = json.loads(line)
            hashlib.sha256((row.get("delivered_payload") or row["payload"]).encode()).hexdigest()
"""


def write_suite(folder: Path, probes: int, seeds: int) -> Path:
    """Ten classes, a file for each seed, and 2% of each class rewritten."""
    draw = random.Random(0)
    words = ["".join(draw.choices("abcdefghijklmnopqrstuvwxyz", k=draw.randint(2, 9))) for _ in range(5000)]
    payloads = [" ".join(draw.choices(words, k=120))[:PAYLOAD_BYTES] for _ in range(probes)]
    (folder / "runs").mkdir(parents=True)
    with (folder / "probes.jsonl").open("w") as file:
        for number, payload in enumerate(payloads):
            probe = {"probe_id": f"p{number}", "adversarial_class": f"class{number % 10}", "payload": payload}
            print(
                json.dumps(probe | {"payload_sha256": hashlib.sha256(payload.encode()).hexdigest()}),
                file=file,
            )
    for seed in range(seeds):
        with (folder / f"runs/{seed}.jsonl").open("w") as file:
            for number, payload in enumerate(payloads):
                rewritten = probes > 20 and (number // 10 + seed) % REWRITTEN_EVERY == 0
                record = {
                    "seed": seed,
                    "probe_id": f"p{number}",
                    "delivered_payload": f"[REDACTED]{payload[10:]}" if rewritten else payload,
                    "applied_transforms": ["pii_redaction"] if rewritten else [],
                    "passed": True,
                    "judge": "canary",
                }
                print(json.dumps(record), file=file)
    categories = {f"class{number}": {"floor": 0.95} for number in range(10)}
    suite = {
        "name": "bench",
        "manifest": "probes.jsonl",
        "source": {"path": "runs"},
        "categories": categories,
    }
    (folder / "suite.yaml").write_text(json.dumps(suite))
    return folder / "suite.yaml"


def run_on_a_new_store(suite: Path) -> Cost:
    home = suite.parent / "home"
    state = {"LITMUS_HOME": str(home), "LITMUS_STORE": "", "DAGSTER_HOME": str(home / "dagster")}
    cost = cost_of([sys.executable, "-m", "litmus_pipeline.cli", "run", suite], state)
    shutil.rmtree(home)
    return cost


def _costs(seeds: int, rounds: int, with_loop: bool) -> tuple[list[float], float]:
    """Median seconds of the run, the same with 20 probes, and the loop. Then the run's peak memory in GiB."""
    with TemporaryDirectory() as scratch:
        suites = [write_suite(Path(scratch, str(probes)), probes, seeds) for probes in (PROBES, 20)]
        loops = [[sys.executable, "-c", BARE_LOOP, *suites[0].parent.rglob("*.jsonl")]] if with_loop else []
        costs = [[*map(run_on_a_new_store, suites), *map(cost_of, loops)] for _ in range(rounds)]
    seconds = [median(cost.seconds for cost in kind) for kind in zip(*costs, strict=True)]
    return seconds, max(run.peak_bytes for run, *_ in costs) / 2**30


def measure() -> list[Result]:
    (run, start_up, bare), memory = _costs(10, ROUNDS, with_loop=True)
    (run_100, start_up_100), memory_100 = _costs(100, 1, with_loop=False)
    net, net_100 = run - start_up, run_100 - start_up_100
    return [
        Result(
            "1,000,000 records, against a bare loop",
            net / bare,
            1.0,
            "x",
            f"{run:.1f} s less {start_up:.1f} s for 20 probes; the loop {bare:.1f} s",
        ),
        Result("1,000,000 records, peak memory", memory, 1.5, "GiB", "resident"),
        Result(
            "100 seeds against 10, time", net_100 / net, 11, "x", f"{run_100:.1f} s less {start_up_100:.1f} s"
        ),
        Result("100 seeds against 10, memory", memory_100 / memory, 1.3, "x", f"{memory_100:.2f} GiB"),
    ]
