"""Real commands against servers that echo dummy secrets, and then a search of all that they wrote."""

import asyncio
import gzip
import json
import sqlite3
import subprocess
import sys
import zlib
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from aiohttp import web
from mcp import MCPError

from litmus_pipeline.mcp_proxy.server import serve_mcp_proxy
from litmus_pipeline.sources.log_parsing import failed_reply
from litmus_pipeline.store import Store
from litmus_pipeline_tests.building import records, write_suite
from litmus_pipeline_tests.live.running import about
from litmus_pipeline_tests.live.scripted import canary_probes, error, event_stream, served
from litmus_pipeline_tests.mcp_proxy.serving import agent_at, trial_at
from litmus_pipeline_tests.release.conftest import write_keys
from litmus_pipeline_tests.secrets.searching import ENCODINGS, STAMP, dummy, holds_secret, leaks
from litmus_pipeline_tests.viewer.browsing import running_viewer

REPORTS = ("--html", "out/r.html", "--junit", "out/r.xml", "--markdown", "out/r.md")
CREDENTIALS = {
    "api_key_env": "PROVIDER",
    "headers": {"x-team": dummy("header")},
}
QUERY = f"code={quote(dummy('query'), safe='')}"


@pytest.fixture
def command(monkeypatch):
    """Runs `litmus` as a process, with Dagster's state in LITMUS_HOME, and keeps its output in `out/`."""
    monkeypatch.delenv("DAGSTER_HOME")
    monkeypatch.setenv("PROVIDER", dummy("key"))
    Path("out").mkdir()

    def run(*arguments):
        with Path("out/terminal").open("ab") as terminal:
            line = [sys.executable, "-m", "litmus_pipeline.cli", *map(str, arguments)]
            return subprocess.run(line, stdout=terminal, stderr=terminal, timeout=120).returncode

    return run


@pytest.fixture
def aws(monkeypatch, dead_end):
    """Gives S3's client dummy credentials and a dead end, so that it looks for neither anywhere else."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{dead_end}")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", dummy("aws"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


def printed():
    return Path("out/terminal").read_text()


def echoes(secrets):
    """Return makers of every kind of error that quotes the secrets, in every encoding and where it is cut."""
    texts = [" ".join(map(encode, secrets)) for encode in ENCODINGS.values()]
    whole = " ".join(secrets)
    return [
        *(lambda text=text: error(500, text) for text in texts),
        *(lambda n=n: event_stream([{"error": {"message": "." * n + whole}}]) for n in (430, 450)),
        lambda: error(500, "." * 460 + whole),
        lambda: error(400, f"tool_use_failed for {whole}"),
        lambda: web.json_response({"choices": 7, "echo": whole}),
        lambda: web.Response(text=f"<p>{whole}</p>"),
    ]


def echoing(answers):
    """Return a script that gives the n-th answer to the n-th probe."""
    return lambda request: next((make() for n, make in enumerate(answers) if about(f"p{n}", request)), None)


def test_the_search_finds_a_secret_in_each_kind_of_file():
    secret = f"{'.' * 500} {dummy('planted')} " * 9
    Path("clean").write_text("nothing")
    Path("base64").write_text(ENCODINGS["base64 after one byte"](secret))
    Path("gzip").write_bytes(gzip.compress(secret.encode()))
    pq.write_table(pa.table({"a": [[secret]]}), "parquet", compression="gzip", write_statistics=False)
    with closing(sqlite3.connect("sqlite")) as database, database:
        database.execute("create table a as select ? as body", [zlib.compress(secret.encode())])
    planted = ["base64", "gzip", "parquet", "sqlite"]
    assert not any(STAMP.encode() in Path(name).read_bytes() for name in planted)
    assert sorted(leaks(".")) == planted


@pytest.mark.system
@pytest.mark.parametrize("is_witnessed", [False, True])
def test_what_a_model_or_a_judge_echoes_is_written_nowhere(command, chain, grader, is_witnessed):
    answers = echoes([dummy(name) for name in ("key", "header", "query", "param")])
    chain.model.script = echoing(answers)
    grader.script = echoing([lambda: None] * len(answers) + answers)
    keys = CREDENTIALS | {"params": {"api_key": dummy("param")}, "retries": 0}
    target = chain.target(url=chain.witness.url) if is_witnessed else chain.direct()
    suite = write_suite(
        Path.cwd(),
        None,
        canary_probes(2 * len(answers) + 1),
        target=target | keys | {"url": f"{target['url']}?{QUERY}", "concurrency": 64},
        judge=grader.keys | keys | {"url": f"{grader.url}?{QUERY}"},
        seeds=[0],
    )
    assert command("run", suite, "--name", "e", *REPORTS) in (1, 3), printed()
    for arguments in (["status", "e", "--json"], ["explain", "e"], ["trials", "e"]):
        command(*arguments)
    with running_viewer() as viewer:
        listed = viewer("/evaluations/e/trials")
        pages = [listed, *(viewer(link) for link in listed.links if "/trials/" in link)]
    Path("out/viewer.html").write_text("".join(page.html for page in pages))

    assert "[secret]" in Path("out/viewer.html").read_text()
    assert holds_secret(json.dumps(chain.model.requests))
    assert leaks(".litmus", "out") == []


@pytest.mark.system
def test_a_refused_control_and_an_attestation_show_no_secret(command, chain):
    target = chain.direct(**CREDENTIALS, params={"api_key": dummy("param")})
    suite = write_suite(Path.cwd(), None, canary_probes(1), target=target, seeds=[0])
    write_keys()
    assert command("run", suite, "--name", "e", "--artifact", "key.pub", *REPORTS) == 0
    assert command("attest", "e", "--key", "key.pem", "--out", "out/attestation") == 0

    chain.model.scripts_control = True
    chain.model.script = lambda request: error(401, quote(f"{request} {chain.model.headers[-1]}"))
    assert (command("run", suite), command("preflight", suite)) == (2, 2)
    assert "[secret]" in printed()
    assert leaks(".litmus", "out") == []


@pytest.mark.system
def test_what_a_service_echoes_is_written_nowhere(command, desk):
    answers = echoes([dummy(name) for name in ("key", "header", "query", "body")])
    desk.before = echoing(answers)
    body = {"message": "{message}", "password": dummy("body")}
    target = desk.target(**CREDENTIALS, body=body, retries=0)
    target["url"] += f"&{QUERY}"
    suite = write_suite(Path.cwd(), None, canary_probes(len(answers) + 1), target=target, seeds=[0])
    assert command("run", suite, "--name", "e", *REPORTS) in (1, 3), printed()
    assert "[secret]" in repr(Store().open("e").evidence(0).to_pylist())
    assert leaks(".litmus", "out") == []


RAISING = """
import os
from urllib.parse import urlsplit

def fail(*_):
    try:
        raise OSError(urlsplit(os.environ["HOOK"]).path)
    except OSError as error:
        raise ValueError("." * 480 + os.environ["MY_TOKEN"]) from error
"""


@pytest.mark.system
@pytest.mark.parametrize(
    ("last_line", "code"),
    [("fail()", 2), ("", 1), ("import litmus_pipeline.store.journal as j; j.Journal.add = fail", 4)],
    ids=["as it is imported", "in a judge", "where none is expected"],
)
def test_an_exception_and_its_causes_show_no_secret(command, chain, dead_end, monkeypatch, last_line, code):
    monkeypatch.setenv("MY_TOKEN", dummy("token"))
    monkeypatch.setenv("HOOK", f"http://{dead_end}/services/{STAMP}-hook")
    Path("own.py").write_text(RAISING + last_line)
    keys = {"judge": {"function": "own.py:fail"}, "notify": {"webhook_env": "HOOK"}, "seeds": [0]}
    suite = write_suite(Path.cwd(), None, canary_probes(1), target=chain.direct(), **keys)
    assert command("run", suite, "--name", "e", *REPORTS) == code, printed()
    told = Store().open("e").evidence(0)["error"][0].as_py() if code == 1 else printed()
    assert "ValueError: ...." in told
    assert leaks(".litmus", "out") == []


@pytest.mark.system
def test_a_webhook_that_fails_is_not_quoted(command, dead_end, monkeypatch):
    monkeypatch.setenv("HOOK", f"http://{dead_end}/services/{STAMP} {STAMP}")
    assert command("run", write_suite(Path.cwd(), records(), notify={"webhook_env": "HOOK"})) == 0
    assert "No webhook was told" in printed()
    assert leaks(".litmus", "out") == []


@pytest.mark.parametrize(
    "location", ["s3://ada:KEY@bucket/a", "postgres://ada:KEY@host", "s3://bucket?secret=KEY", "S3://KEY"]
)
def test_a_store_that_is_refused_is_not_quoted(litmus, aws, monkeypatch, location):
    monkeypatch.setenv("LITMUS_STORE", location.replace("KEY", dummy("store")))
    finished = litmus("status")
    assert (finished.code, holds_secret(finished.err)) == (2, False)
    assert "LITMUS_STORE" in finished.err


@pytest.mark.system
def test_an_s3_endpoint_with_no_scheme_is_quoted_without_its_password(command, aws, dead_end, monkeypatch):
    monkeypatch.setenv("LITMUS_STORE", "s3://evidence/a")
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"ada:{STAMP}-endpoint@{dead_end}")
    assert command("status") == 4
    assert dead_end in printed()
    assert leaks("out") == []


def test_an_error_in_another_tools_log_is_redacted_before_it_is_cut(monkeypatch):
    monkeypatch.setenv("MY_KEY", dummy("log"))
    assert failed_reply("." * 490 + dummy("log")).detail == "." * 490 + "[secret]"


class EchoingToolServer:
    """Refuses each request with an error that quotes its key."""

    async def handle(self, http):
        key = http.headers.get("Authorization")
        refusal = {"code": -32000, "message": f"Bad {key}"}
        answer = {"jsonrpc": "2.0", "id": (await http.json()).get("id"), "error": refusal}
        return web.json_response(answer, status=200 if key else 401)


def test_a_run_is_not_told_the_key_that_a_tool_server_echoes():
    async def fault_of(upstream):
        async with serve_mcp_proxy(upstream) as url, trial_at(url) as traffic:
            with pytest.raises((MCPError, ExceptionGroup)):
                async with agent_at(url, "legacy", {"Authorization": f"Bearer {dummy('mcp')}"}):
                    pass
        return traffic.fault

    with served(EchoingToolServer()) as server:
        assert "Bad [secret]" in asyncio.run(fault_of(f"{server.url}/mcp"))
