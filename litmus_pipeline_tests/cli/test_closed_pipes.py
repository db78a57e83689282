"""Commands whose stdout and stderr cannot be written, as real processes."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from litmus_pipeline_tests.building import probes, records, run_stages, write_suite
from litmus_pipeline_tests.release.conftest import write_keys

LITMUS = [sys.executable, "-m", "litmus_pipeline.cli"]
WAYS = {
    "stdout's reader has gone": "",
    "both readers have gone": "2>&1",
    "both are closed": ">&- 2>&-",
    "the disk is full": ">/dev/full 2>&1",
}


def run(redirection, *arguments):
    """Run a command whose stdout is a pipe that nobody reads, unless the shell's `redirection` changes it."""
    if "/dev/full" in redirection and not Path("/dev/full").exists():
        pytest.skip("this system has no /dev/full")
    reading, writing = os.pipe()
    os.close(reading)
    line = ["sh", "-c", f'"$@" {redirection}', "sh", *LITMUS, *map(str, arguments)]
    with os.fdopen(writing) as pipe:
        return subprocess.run(line, stdout=pipe, stderr=subprocess.PIPE, text=True, timeout=120)


@pytest.mark.parametrize("redirection", WAYS.values(), ids=WAYS)
def test_help_and_a_mistake_keep_their_codes(redirection):
    helped = run(redirection, "--help")
    assert (helped.returncode, helped.stderr) == (0, "")
    assert run(redirection, "--no-such-option").returncode == 2


@pytest.mark.system
@pytest.mark.parametrize(
    ("redirection", "trials", "code"),
    list(zip(WAYS.values(), [{}, {"scrubbed": 5}, {}, {"failed": 1}], [0, 3, 0, 1], strict=True)),
    ids=WAYS,
)
def test_a_run_keeps_its_code_and_writes_its_reports(tmp_path, redirection, trials, code):
    suite = write_suite(tmp_path, records(**trials))
    finished = run(
        redirection,
        "run",
        suite,
        "--markdown",
        "/dev/stdout" if not redirection else "r.md",
        "--html",
        "r.html",
    )
    assert finished.returncode == code
    assert "Traceback" not in finished.stderr
    assert Path("r.html").read_text().rstrip().endswith("</html>")


@pytest.mark.system
@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ("status e", 0),
        ("status e --json", 0),
        ("status halted", 3),
        ("status absent", 2),
        ("trials e", 0),
        ("explain halted", 3),
        ("verify signed --key key.pub --artifact key.pub --suite suite.yaml", 0),
    ],
)
def test_a_command_that_reads_keeps_its_code(litmus, tmp_path, arguments, code):
    write_keys()
    run_stages(write_suite(tmp_path, records(scrubbed=5)), "halted")
    run_stages(write_suite(tmp_path, records(500), probes(500)), artifact="key.pub")
    assert litmus("attest", "e", "--key", "key.pem", "--out", "signed").code == 0
    assert litmus(*arguments.split()).code == code
    assert run("2>&1", *arguments.split()).returncode == code


def test_a_full_disk_is_reported():
    finished = run(">/dev/full", "--version")
    assert finished.returncode == 0
    assert finished.stderr == "The output is incomplete: No space left on device.\n"
