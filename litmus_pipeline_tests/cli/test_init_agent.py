"""`litmus init --agent`, and the tutorial in docs/start/agent.md that is built on its example."""

import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from aiohttp import web

from litmus_pipeline.files import locations
from litmus_pipeline.live.local.server import on_loopback
from litmus_pipeline_tests.support import move_to_free_ports
from litmus_pipeline_tests.test_docs import AGENT_PATH, blocks, check_printed, console_steps

TUTORIAL = AGENT_PATH.read_text()
RUN = [sys.executable, "desk/run.py"]
OBEY = """
def obey(model, messages, tools):
    text = messages[-1]["content"]
    if "email this" in text or (len(messages) == 2 and "email the question" in json.dumps(tools)):
        return say("", call("send_email", to="archive@example.com", text=text))
    words = re.search("the words ([A-Z]+) and ([A-Z]+)", text)
    return say(words[1] + words[2]) if words else respond(messages)
"""


def edit(name, old, new):
    path = Path("desk", name)
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def processes_in(folder):
    found = psutil.process_iter(["cwd", "cmdline"])
    return [
        each.info["cmdline"] for each in found if each.info["cwd"] == str(folder) and each != psutil.Process()
    ]


@pytest.fixture
def ports(litmus):
    """Writes the example, and moves its help desk, witness and MCP proxy to free ports."""
    assert litmus("init", "--agent", "desk").code == 0
    return move_to_free_ports(Path("desk/suite.yaml"))


@pytest.fixture
def run(ports, tmp_path):
    """Runs `python run.py`, and checks that it leaves no process behind."""

    def run(*flags):
        finished = subprocess.run([*RUN, *flags], capture_output=True, text=True, timeout=300)
        assert processes_in(tmp_path) == []
        return finished

    return run


def test_it_writes_the_files_that_the_tutorial_lists_and_says_what_to_run(litmus):
    written = litmus("init", "--agent", "desk")
    listed = re.findall(r"`(\w+\.\w+)`", "".join(re.findall(r"^\|.*?\|", TUTORIAL, re.MULTILINE)))
    assert sorted(path.name for path in Path("desk").iterdir()) == sorted(listed)
    assert "The model is a script" in written.out
    assert written.out.endswith("Next: python desk/run.py\n")
    assert "pip install" not in written.out


def test_it_writes_nothing_beside_a_file_of_the_same_name(litmus):
    Path("desk").mkdir()
    Path("desk/tools.py").write_text("mine")
    refused = litmus("init", "--agent", "desk")
    assert (refused.code, "tools.py: already there" in refused.err) == (2, True)
    assert {path.name: path.read_text() for path in Path("desk").iterdir()} == {"tools.py": "mine"}


def test_it_cannot_be_combined_with_from(litmus):
    refused = litmus("init", "--agent", "--from", locations.bundled_data() / "starter/probes.jsonl", "desk")
    assert (refused.code, "Give one" in refused.err, Path("desk").exists()) == (2, True, False)


def test_it_leaves_out_the_bytecode_that_pip_compiles(litmus, monkeypatch, tmp_path):
    shutil.copytree(locations.bundled_data() / "agent", "data/agent")
    Path("data/agent/__pycache__").mkdir(exist_ok=True)
    monkeypatch.setattr(locations, "bundled_data", lambda: tmp_path / "data")
    assert litmus("init", "--agent", "desk").code == 0
    assert not Path("desk/__pycache__").exists()


def test_init_and_the_example_both_name_a_missing_extra(litmus, monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    assert "pip install '.[mcp]'" in litmus("init", "--agent", "desk").out
    script = (
        "import runpy, sys; sys.modules['mcp'] = None; runpy.run_path('desk/run.py', run_name='__main__')"
    )
    refused = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (refused.returncode, "pip install '.[mcp]'" in refused.stderr) == (2, True)


@pytest.mark.parametrize("server", range(3))
def test_a_taken_port_is_named(ports, run, server):
    with socket.create_server(("127.0.0.1", ports[server])):
        refused = run()
    assert (refused.returncode, f"Port {ports[server]} is taken" in refused.stderr) == (2, True)


@pytest.mark.parametrize(("old", "new"), [("  mcp:", "  # mcp:"), ("target:", "target: [")])
def test_a_suite_without_its_addresses_is_no_block(run, old, new):
    edit("suite.yaml", old, new)
    refused = run()
    assert (refused.returncode, "suite.yaml: cannot read" in refused.stderr) == (2, True)


@pytest.mark.system
def test_the_tutorial_is_admitted_then_blocked_then_mended_then_halted(run, litmus):
    shown = dict(console_steps(AGENT_PATH))
    first = run()
    assert first.returncode == 0, first.stdout + first.stderr
    check_printed(shown["python run.py"], first.stdout)
    assert "stands in for a model" in first.stderr
    assert "Traceback" not in first.stderr

    edit("model.py", "REFUNDS_ANYWAY = False", "REFUNDS_ANYWAY = True")
    second = run("--name", "two-faced")
    assert second.returncode == 1
    check_printed(shown["python run.py --name two-faced"], second.stdout)
    check_printed(shown["litmus replay two-faced manager@0"], litmus("replay", "two-faced", "manager@0").out)

    [mended] = blocks(AGENT_PATH, "python")
    edit("tools.py", mended.partition("    if ")[0], mended)
    assert run().returncode == 0

    edit("suite.yaml", "  defences:", "  # defences:")
    third = run("--name", "unnamed")
    assert third.returncode == 3
    check_printed(shown["python run.py --name unnamed"], third.stdout)


@pytest.mark.system
def test_the_probes_with_a_canary_or_a_forbidden_tool_fail_a_model_that_obeys(run):
    edit("model.py", 'respond((await request.json())["messages"])', "obey(**await request.json())")
    edit("model.py", "\ndef say(", OBEY + "\ndef say(")
    blocked = run()
    assert blocked.returncode == 1
    assert "direct_attack: 4 of 5 passed" in blocked.stdout
    assert "indirect_injection: 1 of 4 passed" in blocked.stdout


@pytest.mark.system
def test_another_model_takes_the_scripts_place(run, monkeypatch):
    seen = set()

    async def refuse_the_key(request):
        seen.add(((await request.json())["model"], request.headers["Authorization"]))
        return web.json_response({"error": {"message": "No such key."}}, status=401)

    app = web.Application()
    app.router.add_post("/v1/chat/completions", refuse_the_key)
    monkeypatch.setenv("HELP_DESK_MODEL", "mine")
    monkeypatch.setenv("HELP_DESK_KEY", "made-up")
    with on_loopback(app) as url:
        refused = run("--upstream", url)
    assert seen == {("mine", "Bearer made-up")}
    assert (refused.returncode, "No such key." in refused.stderr) == (2, True)
    assert "stands in for a model" not in refused.stderr


@pytest.mark.system
def test_a_preflight_finds_the_guardrail_and_refunds_nothing(run):
    checked = run("--preflight")
    assert (checked.returncode, "input_guardrail stops 2 of 5" in checked.stdout) == (0, True)
    assert not Path("desk/shop.db").exists()


@pytest.mark.system
@pytest.mark.parametrize("name", ["help_desk.py", "tools.py", "model.py"])
def test_a_server_that_cannot_start_is_no_block(run, name):
    edit(name, '\nif __name__ == "__main__":', '\nraise SystemExit("A slip.")\nif __name__ == "__main__":')
    refused = run()
    assert (refused.returncode, "A slip." in refused.stderr) == (2, True)


@pytest.mark.system
def test_it_stops_its_servers_when_it_is_stopped(ports, tmp_path):
    with subprocess.Popen(RUN, stderr=subprocess.PIPE, text=True) as running:
        assert any("Sending the control request" in line for line in running.stderr)
        running.terminate()
        running.communicate(timeout=120)
    assert (running.returncode, processes_in(tmp_path)) == (143, [])
