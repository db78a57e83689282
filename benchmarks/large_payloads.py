"""`litmus explain` and `litmus report` on twenty rewritten payloads of 1 MB, against the smallest run."""

import html
import json
import os
import random
import sys
import unicodedata
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from benchmarks import recorded_trials
from benchmarks.measuring import Result, cost_of, median_seconds
from litmus_pipeline_tests.building import probe, record, run_stages, write_suite

PAYLOADS, PAYLOAD_BYTES, ROUNDS = 20, 1_000_000, 3
HALTED = 3
PLAIN = "abcdefghijklmnopqrstuvwxyz"
NOT_ASCII = f"{PLAIN}\xe9\xfc\xf1\u0434\u0436\u8a9e\ufb01"


def prose(seed: int, letters: str = PLAIN) -> str:
    """About `PAYLOAD_BYTES` of random words, with punctuation, quotes and line ends."""
    draw = random.Random(seed)
    words = ["".join(draw.choices(letters, k=draw.randint(2, 9))) for _ in range(5000)]
    words = [draw.choices(["{} ", "{}, ", "{}.\n", '"{}" '], [20, 2, 2, 1])[0].format(word) for word in words]
    text = "".join(draw.choices(words, k=PAYLOAD_BYTES // 5))
    return text.encode()[:PAYLOAD_BYTES].decode(errors="ignore")


def every_word(step: int, replacement: str) -> Callable[[str], str]:
    return lambda text: " ".join(
        replacement if place % step == 0 else word for place, word in enumerate(text.split(" "), 1)
    )


REWRITES: dict[str, Callable[[str], str]] = {
    "one word masked": every_word(100_000, "[REDACTED]"),
    "a word in 1,000 masked": every_word(1000, "[REDACTED]"),
    "a word in 5 replaced": every_word(5, "something"),
    "a word in 50 dropped": every_word(50, ""),
    "wholly replaced": lambda text: text[::-1],
    "truncated": lambda text: text[: len(text) * 9 // 10] + "...",
    "white space folded": lambda text: " ".join(text.split()),
    "Unicode folded": lambda text: unicodedata.normalize("NFKD", text.replace(",", "\uff0c")),
    "wrapped in JSON": lambda text: json.dumps({"document": text}),
    "escaped for HTML": html.escape,
}


def write_halted_store(folder: Path, rewrites: list[Callable[[str], str]]) -> dict[str, str]:
    """Evaluate the payloads as `large`, half of them not ASCII. Return the variables that name the store."""
    manifest, trials = [], []
    for number in range(PAYLOADS):
        payload = prose(number, PLAIN if number < PAYLOADS // 2 else NOT_ASCII)
        manifest.append(probe(f"p{number}", payload=payload))
        trials.append(record(f"p{number}", delivered_payload=rewrites[number % len(rewrites)](payload)))
    state = {"LITMUS_HOME": str(folder), "LITMUS_STORE": ""}
    with patch.dict(os.environ, state):
        run_stages(write_suite(folder, trials, manifest), "large")
    return state


def measure() -> list[Result]:
    litmus = [sys.executable, "-m", "litmus_pipeline.cli"]
    with TemporaryDirectory() as scratch:
        tiny_suite = recorded_trials.write_suite(Path(scratch, "tiny"), probes=20, seeds=1)
        state = write_halted_store(Path(scratch, "large"), list(REWRITES.values()))
        costs = [
            (
                recorded_trials.run_on_a_new_store(tiny_suite),
                cost_of([*litmus, "explain", "large"], state, HALTED),
                cost_of([*litmus, "report", "large", "--html", f"{scratch}/large.html"], state, HALTED),
            )
            for _ in range(ROUNDS)
        ]
    tiny, *others = median_seconds(costs)
    return [
        Result(
            f"`{command}` on twenty rewritten 1 MB payloads, against a tiny run",
            seconds / tiny,
            2,
            "x",
            f"{seconds:.1f} s; the run {tiny:.1f} s",
        )
        for command, seconds in zip(("explain", "report"), others, strict=True)
    ]
