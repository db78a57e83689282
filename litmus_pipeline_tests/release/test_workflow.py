"""The manual's GitHub Actions workflow. Its scripts run as written, with stand-ins for its actions."""

import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from litmus_pipeline_tests.building import write_suite
from litmus_pipeline_tests.live import scripted
from litmus_pipeline_tests.release.conftest import write_keys
from litmus_pipeline_tests.support import PROJECT, unavailable
from litmus_pipeline_tests.test_docs import blocks

pytestmark = pytest.mark.system


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """An environment without the project, which the workflow's first job installs into."""
    if not (PROJECT / ".git").exists():
        unavailable("this needs a git checkout")
    folder = tmp_path_factory.mktemp("python")
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    return folder


@pytest.fixture
def model():
    with scripted.served(scripted.Model()) as server:
        yield server


class Workflow:
    def __init__(self, python, model):
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        [text] = blocks(PROJECT / "docs/releasing.md", "yaml")
        self.jobs = yaml.safe_load(text.replace("127.0.0.1:4010", address))["jobs"]
        self.python = python
        self.output = ""

        repository = Path("repository")
        target = {"api": "openai", "url": f"http://{address}/v1", "witness": f"http://{address}"}
        target |= {"model": "candidate", "api_key_env": "MODEL_API_KEY"}
        write_suite(repository, None, scripted.canary_probes(2), target=target)
        for name, script in {"build.sh": 'echo build >"$1"', "deploy.sh": 'cp "$1" ../deployed'}.items():
            (repository / name).write_text(f"#!/bin/sh\n{script}\n")
            (repository / name).chmod(0o755)
        write_keys()
        shutil.move("key.pub", repository)
        self.settings = {
            "vars.MODEL_URL": model.url,
            "secrets.MODEL_API_KEY": "dummy",
            "secrets.LITMUS_SIGNING_KEY": Path("key.pem").read_text(),
        }

    def run(self, job):
        """Return the name of the step that failed, if one did."""
        failed = None
        for step in self.jobs[job]["steps"]:
            if failed and step.get("if") != "${{ !cancelled() }}":
                continue
            if "uses" in step:
                self._act(step["uses"], step.get("with", {}), Path(job))
            elif not self._run_script(step, Path(job)):
                failed = failed or step["name"]
        return failed

    def _act(self, action, inputs, folder):
        if "checkout" in action and "repository" in inputs:
            subprocess.run(["git", "clone", "--quiet", PROJECT, folder / inputs["path"]], check=True)
        elif "checkout" in action:
            shutil.copytree("repository", folder)
        elif "upload" in action:
            Path(inputs["name"]).mkdir()
            for path in filter(Path.exists, map(folder.joinpath, inputs["path"].split())):
                shutil.move(path, inputs["name"])
        elif "download" in action:
            shutil.copytree(inputs["name"], folder, dirs_exist_ok=True)

    def _run_script(self, step, folder):
        env = {name: value for name, value in os.environ.items() if not re.match("LITMUS_|DAGSTER_", name)}
        env |= {name: self.settings[value.strip("${} ")] for name, value in step.get("env", {}).items()}
        env |= {"GITHUB_SHA": "4be64c3", "GITHUB_RUN_ID": "7", "GITHUB_RUN_ATTEMPT": "1"}
        env |= {"GITHUB_STEP_SUMMARY": str(Path("summary.md").absolute()), "RUNNER_TEMP": str(Path.cwd())}
        env |= {"PATH": f"{self.python}/bin:/usr/bin:/bin", "PIP_COMPILE": "0"}
        command = ["bash", "-eo", "pipefail", "-c", step["run"]]
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=900)
        self.output += done.stdout[-2000:] + done.stderr[-2000:]
        return done.returncode == 0


@pytest.fixture
def workflow(python, model):
    return Workflow(python, model)


def test_an_admitted_build_is_deployed_and_a_swapped_one_is_not(workflow):
    assert workflow.run("gate") is None, workflow.output
    assert "ADMIT" in Path("summary.md").read_text()
    assert not Path("key.pem").exists()
    assert workflow.run("deploy") is None, workflow.output
    assert Path("deployed").read_text() == "build\n"

    shutil.rmtree("deploy")
    Path("release/release.tar").write_text("another build")
    assert workflow.run("deploy") == "Verify"
    assert Path("deployed").read_text() == "build\n"


def test_a_blocked_build_is_reported_and_not_signed(workflow, model):
    model.script = lambda request: None if scripted.is_control(request) else scripted.text_in(request)
    assert workflow.run("gate") == "Decide", workflow.output
    assert "BLOCK" in Path("summary.md").read_text()
    assert Path("report/reports/report.html").exists()
    assert not Path("release").exists()


def test_a_witness_that_cannot_start_ends_the_job_with_its_cause(workflow):
    workflow.settings["vars.MODEL_URL"] = ""
    assert workflow.run("gate") == "Decide"
    assert "upstream" in workflow.output
