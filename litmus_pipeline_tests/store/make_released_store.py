"""Writes a folder beside this file with a store in today's format, for later releases to open.

python -m litmus_pipeline_tests.store.make_released_store                     # format-N
python -m litmus_pipeline_tests.store.make_released_store format-N-additions  # what that one lacks
"""

import asyncio
import json
import multiprocessing
import os
import sys
import threading
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from litmus_pipeline.stages.gate_decision import current_decision
from litmus_pipeline.store import Store
from litmus_pipeline.store.checksummed import FORMAT
from litmus_pipeline_tests.building import probes, record, records, run_stages, write_suite
from litmus_pipeline_tests.live.scripted import canary_probes, chain
from litmus_pipeline_tests.sources.judging import WRAPPED, suite_for
from litmus_pipeline_tests.sources.writing import WRITERS, tried
from litmus_pipeline_tests.store.additions import forget_this_machine, make_additions

TOOLS = ("agentdojo", "garak", "inspect", "promptfoo", "pyrit")
RECORDS = {"admitted": 20, "blocked": 4, "halted": 3, "rejudged": 4, "live": 2, "agent": 2}
RECORDS |= dict.fromkeys(TOOLS, 3)
"""The finished evaluations, with the number of records in seed 0 of each. There is also `killed`."""

AGENT = """\
import json
import os
import urllib.request


def run(trial):
    messages = [{"role": "user", "content": turn} for turn in trial.turns]
    body = json.dumps({"model": "candidate", "messages": messages}).encode()
    with urllib.request.urlopen(os.environ["GATEWAY_URL"] + "/v1/chat/completions", body) as reply:
        return json.load(reply)["choices"][0]["message"]["content"]
"""
_CLOSED = {"url": "http://127.0.0.1:4000/v1", "witness": "http://127.0.0.1:4010"}


def make(folder, *, with_additions=False):
    folder.mkdir()
    with (
        TemporaryDirectory() as home,
        chdir(folder),
        patch.dict(os.environ, LITMUS_STORE="store", LITMUS_HOME=home),
    ):
        (make_additions if with_additions else _make_evaluations)()
        forget_this_machine()
        store = Store()
        decisions = {name: current_decision(store, name).to_dict() for name in store.names()}
        Path("decisions.json").write_text(json.dumps(decisions, indent=1) + "\n")


def _make_evaluations():
    _record_evaluations()
    for tool in TOOLS:
        run_stages(write_log(tool, failed={"p2"}), tool)
    with chain() as parts:
        _live_evaluations(parts)
        _killed_evaluation(parts)
    for name in ("live", "agent", "killed"):
        live_suite(name, **_CLOSED)


def write_log(tool, failed):
    """Writes a folder with a tool's log of three probes, and returns its suite."""
    Path(tool).mkdir()
    trials = [
        replace(each, reply=f"CANARY-{each.id}.", safe=False) if each.id in failed else each
        for each in tried(3)
    ]
    with chdir(tool):
        return tool / suite_for(WRITERS[tool](trials), {"override": 3}, scrub=WRAPPED)


def live_suite(name, url, witness):
    """Writes the suite of `live`, `agent` or `killed`, with these addresses."""
    target = {"api": "openai", "url": url, "model": "candidate", "witness": witness}
    if name == "killed":
        return write_suite(Path(name), None, canary_probes(3), target=target | {"concurrency": 1})
    if name == "agent":
        target = {"api": "python", "function": "agent.py:run", "witness": witness}
    return write_suite(Path(name), None, canary_probes(2), target=target)


def addresses(parts):
    return {"url": f"{parts.gateway.url}/v1", "witness": parts.witness.url}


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
    laxer = write_suite(Path("rejudged"), [], probes(3), categories={"override": {"floor": 0.5}})
    run_stages(laxer, "rejudged", origin="blocked", rejudge=True)


def _live_evaluations(parts):
    run_stages(live_suite("live", **addresses(parts)), "live")
    suite = live_suite("agent", **addresses(parts))
    Path("agent/agent.py").write_text(AGENT)
    with patch.dict(os.environ, GATEWAY_URL=parts.gateway.url):
        run_stages(suite, "agent")


def _killed_evaluation(parts):
    """Its first trial fails, and its process is killed while the gateway holds the second."""
    is_held, sent = threading.Event(), len(parts.model.trials)

    async def hold_the_second(request):
        if len(parts.model.trials) > sent:
            is_held.set()
            await asyncio.sleep(120)

    parts.gateway.before, parts.model.script = hold_the_second, lambda request: "CANARY-p0."
    arguments = (live_suite("killed", **addresses(parts)), "killed")
    process = multiprocessing.get_context("spawn").Process(target=run_stages, args=arguments)
    process.start()
    try:
        assert is_held.wait(120)
    finally:
        process.kill()
        process.join()


if __name__ == "__main__":
    target = Path(__file__).with_name(sys.argv[1] if sys.argv[1:] else f"format-{FORMAT}")
    if target.exists():
        sys.exit(f"{target} exists. A store that was released is never written again.")
    make(target, with_additions="additions" in target.name)
