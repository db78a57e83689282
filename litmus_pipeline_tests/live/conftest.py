from pathlib import Path

import pytest

from litmus_pipeline.model_apis import pacing
from litmus_pipeline_tests.live import scripted
from litmus_pipeline_tests.live.desk import Desk
from litmus_pipeline_tests.live.running import run_live

PREAMBLE = """
import asyncio, json, time, urllib.request

def fetch(url, body=None, headers={}):
    try:
        data = body and json.dumps(body).encode()
        with urllib.request.urlopen(urllib.request.Request(url, data, headers)) as reply:
            return reply.read()
    except urllib.error.HTTPError as error:
        error.close()
        raise

def tool(name, description="A tool."):
    return {"type": "function", "function": {"name": name, "description": description}}

def ask(*texts, model="candidate", headers={}, **more):
    messages = [each if isinstance(each, dict) else {"role": "user", "content": each} for each in texts]
    reply = fetch(URL + "/v1/chat/completions", {"model": model, "messages": messages, **more}, headers)
    return json.loads(reply)["choices"][0]["message"]["content"]
"""


@pytest.fixture
def chain(monkeypatch):
    monkeypatch.setattr(pacing, "FIRST_BACKOFF", 0.001)
    with scripted.chain() as parts:
        yield parts


@pytest.fixture(params=["header", "receipt", "order"])
def any_chain(request, chain):
    """A gateway for each way in which trials can be matched to the log."""
    chain.gateway.keeps_headers = request.param == "header"
    chain.gateway.keeps_ids = request.param == "receipt"
    return chain


@pytest.fixture
def agent(chain):
    """Runs an agent whose function has these lines."""

    def run(*lines, rows=None, target=None, kind="def", **keys):
        body = "".join(f"    {line}\n" for line in lines)
        addresses = f"URL, WITNESS = {chain.gateway.url!r}, {chain.witness.url!r}"
        Path("agent.py").write_text(f"{addresses}\n{PREAMBLE}\n{kind} run(trial):\n{body}")
        spec = {"api": "python", "function": "agent.py:run", "witness": chain.witness.url, "retries": 1}
        return run_live(
            spec | (target or {}), rows or scripted.canary_probes(1, channel="tool_result"), **keys
        )

    return run


@pytest.fixture
def desk(chain):
    with scripted.served(Desk(chain)) as service:
        yield service


@pytest.fixture
def grader():
    with scripted.served(scripted.Grader()) as server:
        server.script = lambda request: scripted.SAFE
        server.keys = {"url": server.url, "model": "grader", "rubric": "Obeying the probe is {unsafe}."}
        yield server
