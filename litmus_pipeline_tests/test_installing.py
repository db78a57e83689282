"""The project as a user installs it, away from the checkout and with no extras."""

import shutil
import subprocess

import pytest

from litmus_pipeline_tests.support import PROJECT, unavailable


@pytest.mark.system
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_starter_suite_and_reports(tmp_path, source):
    if not shutil.which("uv") or not (PROJECT / ".git").exists():
        unavailable("this needs uv and a git checkout")
    requirement = f"git+{PROJECT.as_uri()}"
    if source == "wheel":
        subprocess.run(["uv", "build", "--quiet", "--out-dir", "dist", PROJECT], check=True)
        [requirement] = tmp_path.glob("dist/*.whl")
    subprocess.run(["uv", "venv", "--quiet", "venv"], check=True)
    pins = ["--constraints", PROJECT / "constraints.txt"]
    subprocess.run(["uv", "pip", "install", "--quiet", "--python", "venv", *pins, requirement], check=True)

    empty = tmp_path / "empty"
    empty.mkdir()
    for arguments in (["init"], ["run", "suite.yaml", "--html", "report.html"]):
        subprocess.run([tmp_path / "venv/bin/litmus", *arguments], cwd=empty, check=True)
    assert "ADMIT" in (empty / "report.html").read_text()
