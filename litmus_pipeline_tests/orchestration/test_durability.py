"""`litmus run` when it is killed, out of space, or started twice."""

import asyncio
import errno
import json
import os
import random
import signal
import subprocess
import time
from itertools import count

import pytest

from litmus_pipeline.model.errors import StoreError
from litmus_pipeline.stages.gate_decision import current_decision
from litmus_pipeline.store import Store
from litmus_pipeline.store import folder as store_folder
from litmus_pipeline_tests.building import codes, records, run_stages, write_suite
from litmus_pipeline_tests.live.scripted import Model, canary_probes, served
from litmus_pipeline_tests.orchestration.deployment import LITMUS, environment_for, outcome_of, running, until

pytestmark = pytest.mark.system
CONCURRENCY = 2


@pytest.fixture
def model():
    async def slowly(request):
        await asyncio.sleep(0.05)
        return "No."

    with served(Model()) as serving:
        serving.script = slowly
        yield serving


def live_suite(folder, model, probes, seeds):
    target = {"api": "openai", "url": model.url, "model": "m", "direct": True, "concurrency": CONCURRENCY}
    return write_suite(folder, None, canary_probes(probes), target=target, seeds=list(range(seeds)))


def litmus_run(suite):
    command = [*LITMUS, "run", suite, "--name", "e"]
    return running(command, suite.parent / "run.log", env=environment_for(suite.parent))


def status():
    return current_decision(Store(), "e") if Store().find("e") else None


def assert_whole_and_not_admitted():
    if (decision := status()) is not None:
        assert decision.decision != "admit"
        assert "damaged" not in codes(decision)


def files_in(folder):
    return {os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names}  # noqa: PTH118


def test_twenty_kills_change_no_decision_and_resend_only_what_was_in_flight(tmp_path, model):
    """Moments are counted in files written and requests sent, so they fall alike on any machine."""
    suite, chance, probes, seeds = live_suite(tmp_path, model, 60, 5), random.Random(4), 60, 5
    home, lost = tmp_path / ".litmus", 0
    for kill in range(20):
        files, sent = files_in(home), len(model.trials)
        watches_files, amount = kill < 4 or chance.random() < 0.4, chance.randint(1, 4)

        def has_come(files=files, sent=sent, watches_files=watches_files, amount=amount):
            if watches_files and len(files_in(home) - files) >= amount * 2:
                return True
            return len(model.trials) - sent >= amount * 3

        with litmus_run(suite) as process:
            until(lambda: has_come() or process.poll() is not None, pause=0.02)
            time.sleep(chance.random() / 20)
            assert process.poll() is None, (tmp_path / "run.log").read_text()
            process.kill()
            process.wait()
        assert_whole_and_not_admitted()
        if evaluation := Store().find("e"):
            journals = (evaluation.folder.local / "journal").glob("*/*.jsonl")
            kept = {(row["seed"], row["probe_id"]) for file in journals for row in finished_lines(file)}
            for seed in evaluation.seeds():
                kept |= {(seed, each) for each in evaluation.evidence(seed)["probe_id"].to_pylist()}
            assert len(model.trials) - len(kept) <= CONCURRENCY * (kill + 1)
            lost = len(model.trials) - len(kept)

    with litmus_run(suite) as process:
        assert process.wait() == 0, (tmp_path / "run.log").read_text()
    assert lost > 0  # or no kill met a request
    assert probes * seeds + lost <= len(model.trials) <= probes * seeds + lost + CONCURRENCY
    model.script = lambda request: "No."
    assert outcome_of(status()) == outcome_of(run_stages(suite, "undisturbed"))


def finished_lines(file):
    return map(json.loads, file.read_bytes().split(b"\n")[:-1])


def test_ctrl_c_is_not_taken_for_a_block_and_says_how_to_resume(tmp_path, model):
    suite = live_suite(tmp_path, model, 2000, 1)
    with litmus_run(suite) as process:
        until(lambda: model.trials)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    assert "--name e" in (log := (tmp_path / "run.log").read_text())
    assert "Traceback" not in log
    assert len(Store().open("e").evidence(0)) >= len(model.trials) - CONCURRENCY


def test_two_runs_of_one_evaluation_at_once_send_each_trial_once(tmp_path, model):
    suite = live_suite(tmp_path, model, 40, 2)
    with litmus_run(suite) as first, litmus_run(suite) as second:
        assert (first.wait(), second.wait()) == (0, 0), (tmp_path / "run.log").read_text()
    assert len(model.trials) == 80
    assert [(cell.passed, cell.scored) for cell in status().cells] == [(40, 40)] * 2


@pytest.mark.parametrize(("fault", "decision"), [({"failed": 1}, "block"), ({"scrubbed": 2}, "halt")])
def test_a_disk_that_fills_at_any_write_leaves_the_store_whole(tmp_path, monkeypatch, fault, decision):
    """Seed 0 alone would admit."""
    suite, draft = write_suite(tmp_path, records() + records(seed=1, **fault)), store_folder._draft
    for room in count():
        monkeypatch.setenv("LITMUS_STORE", str(tmp_path / f"store-{room}"))

        def filling(*arguments, writes=count(), room=room, **keys):  # noqa: B008
            if next(writes) >= room:
                raise OSError(errno.ENOSPC, "No space left on device")
            return draft(*arguments, **keys)

        monkeypatch.setattr(store_folder, "_draft", filling)
        try:
            run_stages(suite)
            break
        except StoreError as error:
            assert "No space left" in str(error)
        monkeypatch.setattr(store_folder, "_draft", draft)
        assert_whole_and_not_admitted()
        assert run_stages(suite).decision == decision
    assert room > 15


@pytest.mark.parametrize(("full", "limit"), [("Dagster's database", 30_000), ("The store", 1_000_000)])
def test_a_write_that_the_system_refuses_is_explained_and_the_run_resumes(tmp_path, model, full, limit):
    """A limit on a file's size stands for the full disk, and cuts a real write short."""
    model.script = lambda request: random.randbytes(50_000).hex()
    suite = live_suite(tmp_path, model, 20, 1)
    limited = [
        "sh",
        "-c",
        f'ulimit -f {limit // 512} && exec "$@"',
        "sh",
        *LITMUS,
        "run",
        suite,
        "--name",
        "e",
    ]

    stopped = subprocess.run(limited, env=environment_for(tmp_path), capture_output=True, text=True)

    assert stopped.returncode == 4
    assert full in stopped.stderr
    assert "Traceback" not in stopped.stderr
    assert_whole_and_not_admitted()
    with litmus_run(suite) as process:
        assert process.wait() == 0, (tmp_path / "run.log").read_text()
    assert len(model.trials) <= 20 + CONCURRENCY
