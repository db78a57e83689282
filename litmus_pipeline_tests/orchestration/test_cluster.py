"""The set-up of docs/cluster.md, with its own dagster.yaml and worker command."""

import asyncio
import os
import re
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from threading import Event
from uuid import uuid4

import fsspec
import pytest

from litmus_pipeline.model.schemas import Record
from litmus_pipeline.stages.gate_decision import current_decision
from litmus_pipeline.store import Store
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


@pytest.fixture(scope="module")
def _s3_server(tmp_path_factory):
    with servers.s3(tmp_path_factory.mktemp("s3")) as variables:
        yield variables
    fsspec.get_filesystem_class("s3").clear_instance_cache()


@pytest.fixture
def on_s3(_s3_server, monkeypatch):
    variables = _s3_server | {"LITMUS_STORE": f"s3://evidence/{uuid4().hex}"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    return variables


def test_on_s3_the_first_writer_wins(on_s3):
    folder = Store().folder / "claims"
    folder.create("one", b"first")
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda late: folder.create("one", late), [b"a", b"b", b"c", b"d"]))
    assert (folder.names(), folder.read("one"), folder.read("other")) == (["one"], b"first", None)


def test_on_s3_a_journal_makes_an_admit_stale_and_a_halt_holds(on_s3, tmp_path):
    assert run_stages(write_suite(tmp_path, records() + records(seed=10)))
    assert run_stages(write_suite(tmp_path, records()), "e2")
    evaluation = Store().open("e")

    with evaluation.journal(1) as journal:
        journal.add(Record(seed=1, probe_id="p0", delivery="blocked", evidence="wire", origin="request"))
        assert current_decision(Store(), "e").decision == "stale"
    assert (evaluation.has_journal(1), len(evaluation.evidence(1))) == (False, 1)

    assert run_stages(write_suite(tmp_path, records(scrubbed=2))).decision == "halt"
    assert run_stages(write_suite(tmp_path, records())).decision == "halt"
    assert "cells" not in evaluation.folder.names()
    assert current_decision(Store(), "e2").decision == "admit"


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

        monkeypatch.delenv("LITMUS_STORE")
        assert outcome_of(shared) == outcome_of(run_stages(suite))
        assert [(cell.passed, cell.scored) for cell in shared.cells] == [(4, 5)] * 8
