"""Real Dagster processes on loopback, and ways to ask them for work."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import Request, urlopen

import dagster as dg
import psutil

from litmus_pipeline.stages.gate_decision import current_decision
from litmus_pipeline.store import Store

LITMUS = [sys.executable, "-m", "litmus_pipeline.cli"]
REPOSITORY = {"repositoryLocationName": "litmus", "repositoryName": "__repository__"}
SEED_ASSETS = ["delivered_payloads", "verified_trials", "quarantine", "cells"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def until(condition, seconds=900, pause=0.5):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting after {seconds} s"
        time.sleep(pause)
    return found


def listens(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=1):
        return True
    return False


def environment_for(folder, **more):
    # With bytecode kept, each of the many processes starts sooner.
    dropped = ("LITMUS_", "DAGSTER_", "PYTHONDONTWRITEBYTECODE")
    outside = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
    return outside | {"LITMUS_HOME": str(folder / ".litmus")} | more


def kill_tree(process):
    """The process, and everything that it started."""
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(process.pid)
        for member in [root, *root.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


@contextmanager
def running(command, log, **options):
    with Path(log).open("ab") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, **options)
    try:
        yield process
    finally:
        if process.poll() is None:
            kill_tree(process)


class Deployment:
    def __init__(self, port, instance, store):
        self.url, self.instance, self.store = f"http://127.0.0.1:{port}", instance, store

    def graphql(self, query, **variables):
        body = json.dumps({"query": query, "variables": variables}).encode()
        with urlopen(Request(f"{self.url}/graphql", body, {"Content-Type": "application/json"})) as reply:
            answer = json.load(reply)
        assert "errors" not in answer, answer
        [result] = answer["data"].values()
        assert "message" not in result, result
        return result

    def launch(self, job, partition=None, config=None):
        parameters = {
            "selector": REPOSITORY | {"jobName": job},
            "runConfigData": {"ops": config or {}},
            "executionMetadata": {
                "tags": [{"key": "dagster/partition", "value": partition}] if partition else []
            },
        }
        query = """mutation($p: ExecutionParams!) { launchRun(executionParams: $p) {
            __typename ... on LaunchRunSuccess { run { id } } ... on Error { message } } }"""
        return self.graphql(query, p=parameters)["run"]["id"]

    def start(self, name, **config):
        self.instance.add_dynamic_partitions("evaluation", [name])
        return self.launch("freeze_manifest", name, {"manifest": {"config": config}})

    def backfill(self, name, seeds):
        """What the asset graph's Materialize button asks for."""
        self.instance.add_dynamic_partitions("seed", list(map(str, seeds)))
        parameters = {
            "assetSelection": [{"path": [asset]} for asset in SEED_ASSETS],
            "partitionNames": [f"{name}|{seed}" for seed in seeds],
        }
        query = """mutation($p: LaunchBackfillParams!) { launchPartitionBackfill(backfillParams: $p) {
            __typename ... on LaunchBackfillSuccess { backfillId } ... on Error { message } } }"""
        return self.graphql(query, p=parameters)["backfillId"]

    def runs(self, name):
        """Oldest first."""
        return [
            run
            for run in self.instance.get_runs(ascending=True)
            if run.tags.get("dagster/partition", "").partition("|")[0] == name
        ]

    def gate_runs(self, name):
        return [run for run in self.runs(name) if "litmus/decision" in run.tags and run.is_finished]

    def decision(self, name, number=1):
        """Waits for the evaluation's gate to have decided that many times."""
        until(lambda: len(self.gate_runs(name)) >= number, pause=2)
        return current_decision(self.store, name)

    def green(self, asset, name):
        keys = self.instance.get_materialized_partitions(dg.AssetKey(asset))
        return sorted(key for key in keys if key.partition("|")[0] == name)


@contextmanager
def litmus_ui(folder, *suites, **variables):
    port, log = free_port(), folder / "ui.log"
    command = [*LITMUS, "ui", *suites, "--port", port]
    with running(command, log, cwd=folder, env=environment_for(folder, **variables)) as process:
        until(lambda: listens(port) or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        home = variables.get("DAGSTER_HOME", str(folder / ".litmus" / "dagster"))
        with dg.DagsterInstance.from_config(home) as instance:
            store = Store(variables.get("LITMUS_STORE", str(folder / ".litmus" / "store")))
            yield Deployment(port, instance, store)


def outcome_of(decision):
    """All that two runs of one suite must agree on."""
    return decision.decision, decision.evidence, decision.reasons, decision.scrub, decision.cells
