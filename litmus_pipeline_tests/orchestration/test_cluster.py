"""The set-up of docs/cluster.md, with its own dagster.yaml and worker command."""

import asyncio
import os
import re
import shlex
import sys
from contextlib import ExitStack
from threading import Event

import pytest

from litmus_pipeline.stages.gate_decision import current_decision
from litmus_pipeline_tests.building import records, run_stages, write_suite
from litmus_pipeline_tests.live.scripted import Model, canary_probes, served, text_in
from litmus_pipeline_tests.orchestration import servers
from litmus_pipeline_tests.orchestration.deployment import (
    environment_for,
    kill_tree,
    litmus_ui,
    outcome_of,
    running,
    until,
)
from litmus_pipeline_tests.support import PROJECT

pytestmark = pytest.mark.system
PAGE = (PROJECT / "docs" / "cluster.md").read_text()


def test_two_workers_share_eight_seeds_and_killing_one_loses_no_finished_trial(on_s3, tmp_path, monkeypatch):
    stuck = Event()

    async def script(request):
        if "CANARY-p3." in text_in(request) and not stuck.is_set():
            stuck.set()
            await asyncio.sleep(30)
        return "CANARY-p1."

    with ExitStack() as stack:
        model = stack.enter_context(served(Model()))
        model.script = script
        target = {"api": "openai", "url": model.url, "model": "m", "direct": True, "concurrency": 1}
        suite = write_suite(tmp_path, None, canary_probes(5), target=target, seeds=list(range(8)))
        variables = on_s3 | {
            "DAGSTER_HOME": str(tmp_path),
            "LITMUS_SUITES": str(suite),
            "DATABASE_URL": stack.enter_context(servers.postgres(tmp_path)),
            "REDIS_URL": stack.enter_context(servers.redis(tmp_path)),
        }
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        (tmp_path / "dagster.yaml").write_text(re.search(r"(?s)# dagster.yaml\n(.*?)```", PAGE)[1])
        documented = re.search(r"(?s)\ncelery .*?(?=```)", PAGE)[0].replace("\\\n", "")
        command = [sys.executable, "-m", *shlex.split(os.path.expandvars(documented)), "--concurrency", 1]

        def worker(name):
            own = environment_for(tmp_path / name, **variables)  # its own locks, as on another machine
            started = running([*command, "-n", name, "-l", "info"], tmp_path / f"{name}.log", env=own)
            return stack.enter_context(started)

        doomed = worker("doomed")
        dagster = stack.enter_context(litmus_ui(tmp_path, **variables))
        dagster.start("suite.shared")
        until(stuck.is_set, pause=0.1)
        kill_tree(doomed)
        assert current_decision(dagster.store, "suite.shared").decision == "stale"
        worker("first"), worker("second")

        shared = dagster.decision("suite.shared")
        assert len(model.trials) == 8 * 5 + 1  # the one that was in flight
        assert all("succeeded" in (tmp_path / f"{name}.log").read_text() for name in ("first", "second"))
        assert len(dagster.green("cells", "suite.shared")) == 8

        recorded = write_suite(tmp_path / "recorded", records(), name="recorded")
        dagster.start("recorded.second", suite=str(recorded))
        assert dagster.decision("recorded.second").decision == "admit"
        assert dagster.store.names() == ["recorded.second", "suite.shared"]

        monkeypatch.delenv("LITMUS_STORE")
        assert outcome_of(shared) == outcome_of(run_stages(suite))
        assert [(cell.passed, cell.scored) for cell in shared.cells] == [(4, 5)] * 8
