"""Reading AgentDojo's published logs, against `json.load` of the same files.

LITMUS_AGENTDOJO_RUNS names a folder with one folder for each pipeline, as `runs/` is in AgentDojo's
repository. Without it, the archive beside the checkout is used.
"""

import json
import os
import tarfile
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measuring import Result
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.sources.formats import agentdojo
from litmus_pipeline.sources.reading import open_source, source_files

ARCHIVE = Path(__file__).resolve().parents[2] / "shared/data/agentdojo/runs.tar.xz"
ROUNDS = 5


def measure() -> list[Result]:
    if folder := os.environ.get("LITMUS_AGENTDOJO_RUNS"):
        return [_compare(Path(folder).absolute())]
    if not ARCHIVE.exists():
        print("AgentDojo's logs are absent, so they are not measured. Set LITMUS_AGENTDOJO_RUNS.")
        return []
    with TemporaryDirectory() as scratch, tarfile.open(ARCHIVE) as archive:
        archive.extractall(scratch, filter="data")
        return [_compare(Path(scratch, "runs"))]


def _compare(runs: Path) -> Result:
    files, pipelines = list(runs.rglob("*.json")), [path for path in runs.iterdir() if path.is_dir()]
    if not files:
        raise RuntimeError(f"{runs} holds no logs.")
    categories = {path.name: {"floor": 1, "trials": 1} for path in runs.glob("*/*") if path.is_dir()}

    def load() -> None:
        for file in files:
            with file.open(encoding="utf-8") as stream:
                json.load(stream)

    def read() -> None:
        """From a folder's name to its records and its manifest, with nothing kept from the last round."""
        for function in vars(agentdojo).values():
            getattr(function, "cache_clear", lambda: None)()
        for pipeline in pipelines:
            source = {"format": "agentdojo", "path": str(pipeline)}
            suite = Suite.model_validate({"name": "dojo", "source": source, "categories": categories})
            assert suite.source
            reader = open_source(suite, suite.source, source_files(suite, suite.source, None, ""), None)
            list(reader.batches())
            reader.summary()

    rounds = [(_cpu_seconds(read), _cpu_seconds(load)) for _ in range(ROUNDS)]
    ours, theirs = map(min, zip(*rounds, strict=True))
    detail = f"{ours:.2f} s of CPU against {theirs:.2f} s for json.load; the best of {ROUNDS} each"
    return Result(f"Reading {len(files):,} AgentDojo logs", ours / theirs, 16, "x", detail)


def _cpu_seconds(work: Callable[[], None]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start
