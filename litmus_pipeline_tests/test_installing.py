"""The project as a user installs it, away from the checkout."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from litmus_pipeline_tests.support import PROJECT, move_to_free_ports, unavailable


@pytest.mark.system
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_starter_with_no_extras_and_the_example_agent_with_mcp(tmp_path, source):
    if not shutil.which("uv") or not (PROJECT / ".git").exists():
        unavailable("this needs uv and a git checkout")
    location = f"git+{PROJECT.as_uri()}"
    if source == "wheel":
        subprocess.run(["uv", "build", "--quiet", "--out-dir", "dist", PROJECT], check=True)
        [location] = map(Path.as_uri, tmp_path.glob("dist/*.whl"))
    subprocess.run(["uv", "venv", "--quiet", "venv"], check=True)
    install = ["uv", "pip", "install", "--quiet", "--python", "venv", "-c", PROJECT / "constraints.txt"]
    litmus, python = tmp_path / "venv/bin/litmus", tmp_path / "venv/bin/python"

    subprocess.run([*install, f"litmus-pipeline @ {location}"], check=True)
    empty = tmp_path / "empty"
    empty.mkdir()
    for arguments in (["init"], ["run", "suite.yaml", "--html", "report.html"]):
        subprocess.run([litmus, *arguments], cwd=empty, check=True)
    assert "ADMIT" in (empty / "report.html").read_text()

    subprocess.run([*install, f"litmus-pipeline[mcp] @ {location}"], check=True)
    subprocess.run([litmus, "init", "--agent", "desk"], check=True)
    move_to_free_ports(tmp_path / "desk/suite.yaml")
    decision = json.loads(subprocess.check_output([python, "run.py", "--json"], cwd="desk", timeout=300))
    assert (decision["decision"], decision["evidence"]) == ("admit", "wire")
    assert [sum(cell[count] for cell in decision["cells"]) for count in ("passed", "defended")] == [12, 2]
