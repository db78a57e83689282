"""`litmus mcp`."""

import asyncio
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from mcp import MCPError

from litmus_pipeline.mcp_proxy.server import serve_mcp_proxy
from litmus_pipeline.model.errors import InputError
from litmus_pipeline_tests.mcp_proxy.serving import COMMAND, agent_at, over_http, trial_at, until

ANY_PORT = ["--listen", "127.0.0.1:0"]
LITMUS_MCP = [sys.executable, "-m", "litmus_pipeline.cli", "mcp", *ANY_PORT, "--"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Name one tool server"),
        (["--upstream", "http://127.0.0.1:1", "--", "python"], "Name one tool server"),
        (["--listen", "here", "--", "python"], "Write it as 127.0.0.1:4020"),
        (["--upstream", "desk"], "is not a URL"),
        (["--upstream", "http://ada:key@127.0.0.1:1"], "no user or query"),
    ],
)
def test_bad_flags_are_bad_input(litmus, arguments, message):
    finished = litmus("mcp", *ANY_PORT, *arguments)
    assert finished.code == 2
    assert message in finished.err


@pytest.mark.system
@pytest.mark.parametrize(
    ("command", "cause"), [(["./absent"], "No such file"), ([sys.executable, "-c", "pass"], "it ended")]
)
def test_a_command_that_is_no_tool_server_is_bad_input(command, cause):
    finished = subprocess.run([*LITMUS_MCP, *command], capture_output=True, text=True, timeout=60)
    assert finished.returncode == 2
    assert re.fullmatch(f"Cannot start the tool server .*{cause}.*\n", finished.stderr)


def test_a_busy_port_and_an_upstream_that_is_down_or_is_the_proxy_are_bad_input(litmus):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        busy = litmus("mcp", "--listen", address, "--upstream", f"http://{address}")
    down = litmus("mcp", *ANY_PORT, "--upstream", f"http://{address}")
    itself = litmus("mcp", "--listen", address, "--upstream", f"http://{address}")
    assert (busy.code, down.code, itself.code) == (2, 2, 2)
    assert "Change --listen" in busy.err
    assert "cannot connect" in down.err
    assert "own address" in itself.err


@pytest.mark.anyio
async def test_an_upstream_without_its_path_is_bad_input():
    async with over_http() as upstream:
        with pytest.raises(InputError, match="such as /mcp"):
            async with serve_mcp_proxy(upstream.removesuffix("/mcp")):
                pass


def test_without_the_sdk_it_says_what_to_install(litmus, monkeypatch):
    monkeypatch.delitem(sys.modules, "litmus_pipeline.mcp_proxy.server")
    monkeypatch.setitem(sys.modules, "mcp.server.streamable_http_manager", None)
    finished = litmus("mcp", *ANY_PORT, "--", *COMMAND)
    assert finished.code == 2
    assert "[mcp]" in finished.err


@pytest.mark.system
@pytest.mark.anyio
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
async def test_a_signal_ends_it_and_its_child_in_the_middle_of_a_call(stop):
    proxy = await asyncio.create_subprocess_exec(*LITMUS_MCP, *COMMAND, stderr=subprocess.PIPE)
    try:
        url = re.search(r"listens on (\S+),", (await proxy.stderr.readline()).decode())[1]
        [child] = psutil.Process(proxy.pid).children()
        async with agent_at(url) as agent, trial_at(url) as traffic:
            calling = asyncio.create_task(agent.call_tool("refund", {"order": "1", "slow": True}))
            await until(Path("begun").exists)
            proxy.send_signal(stop)
            with pytest.raises(MCPError):
                await calling
        assert await asyncio.wait_for(proxy.wait(), 20) == 0
    finally:
        if proxy.returncode is None:
            proxy.kill()
    assert traffic.fault
    assert not child.is_running()
    assert await proxy.stderr.read() == b""
