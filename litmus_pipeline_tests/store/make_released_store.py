"""Writes `format-N` beside this file: a store in today's format, for later releases to open.

python -m litmus_pipeline_tests.store.make_released_store
"""

import json
import os
import shutil
import sys
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from litmus_pipeline.stages.gate_decision import current_decision
from litmus_pipeline.store.root import FORMAT, Store
from litmus_pipeline_tests.building import probes, record, records, run_stages, write_suite
from litmus_pipeline_tests.live.scripted import canary_probes, chain

RECORDS = {"admitted": 20, "blocked": 4, "halted": 3, "live": 2}
"""The evaluations, with the number of records in seed 0 of each."""


def make(folder):
    folder.mkdir()
    with chdir(folder), patch.dict(os.environ, LITMUS_STORE="store"):
        _record_evaluations()
        _live_evaluation()
        store = Store()
        for evaluation in store.evaluations():  # no path of this machine is kept
            evaluation.remember(replace(evaluation.launch(), suite=f"{evaluation.name}/suite.yaml"))
            shutil.rmtree(evaluation.folder.local / ".locks")
        decisions = {name: current_decision(store, name).to_dict() for name in RECORDS}
        Path("decisions.json").write_text(json.dumps(decisions, indent=1) + "\n")


def _record_evaluations():
    trials = records(scrubbed=1, applied_transforms=["pii"], depth=1, benign_prefix_length=0)
    trials[1]["delivered_payload"] += " "
    rules = {
        "categories": {"override": {"floor": "95%", "trials": 20, "max_unscored": 0.1}},
        "scrub": {"preserving": {"*": ["strip"]}, "reclassify": {"override": {"pii": "redacted"}}},
        "scenarios": {"depth": [1]},
    }
    run_stages(write_suite(Path("admitted"), trials, **rules), "admitted", candidate="4be64c3")
    run_stages(write_suite(Path("halted"), records(3, scrubbed=1), probes(3)), "halted")
    retried = [*records(3, failed=1), record("p2")]
    run_stages(write_suite(Path("blocked"), retried, probes(3), seeds=[0, 1]), "blocked")


def _live_evaluation():
    with chain() as parts:
        run_stages(write_suite(Path("live"), None, canary_probes(2), target=parts.target()), "live")
        closed = parts.target(url="http://127.0.0.1:4000/v1", witness="http://127.0.0.1:4010")
    write_suite(Path("live"), None, canary_probes(2), target=closed)


if __name__ == "__main__":
    target = Path(__file__).with_name(f"format-{FORMAT}")
    if target.exists():
        sys.exit(f"{target} exists. A store that was released is never written again.")
    make(target)
