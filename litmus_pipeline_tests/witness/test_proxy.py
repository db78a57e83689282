import asyncio
import gzip
import http.client
import json
import subprocess
import sys
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from urllib.parse import urlsplit

import pyarrow as pa
import pytest
from aiohttp import web

from litmus_pipeline.model import limits
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.witness.dry_run import new_dry_run_mark
from litmus_pipeline.witness.log import LogWriter, read_arrivals
from litmus_pipeline.witness.server import LOG_ROUTE, witness_in_background
from litmus_pipeline_tests.building import write_lines
from litmus_pipeline_tests.live.downloads import local_model
from litmus_pipeline_tests.live.scripted import REFUSAL, Model, chunks_of, completion, error, served
from litmus_pipeline_tests.witness.calling import CHAT, post, request


def test_other_paths_pass_through_unlogged(model, witness):
    got = request(witness.url, "PUT", "/v1/files/a%20b?x=1&y=%2F", "content")
    assert got.json == {"path": "/v1/files/a%20b?x=1&y=%2F", "method": "PUT", "body": "content"}
    assert read_arrivals(witness.log) == []


def test_the_reply_is_unchanged_while_no_run_is_under_way(model, witness):
    body = json.dumps(completion("Hi."), indent=3).encode()
    model.script = lambda _: web.Response(body=body, content_type="application/json", headers={"x-a": "b"})
    got = post(witness.url, CHAT)
    assert (got.body, got.headers["x-a"]) == (body, "b")


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/chat/completions"])
def test_an_upstream_may_be_given_with_its_v1(model, path):
    with witness_in_background(f"{model.url}/v1") as witness:
        post(witness.url, CHAT, path)
    assert model.paths == ["/v1/chat/completions"]


def test_it_talks_to_its_one_upstream_only(model, witness):
    with served(Model()) as other:
        address = urlsplit(other.url).netloc
        post(witness.url, CHAT, f"{other.url}/v1/chat/completions")
        post(witness.url, CHAT, f"//{address}/v1/chat/completions")
        post(witness.url, CHAT, headers={"Host": address})
        model.script = lambda _: web.Response(status=307, headers={"Location": f"{other.url}/v1/messages"})
        assert post(witness.url, CHAT).status == 307
    assert (len(model.requests), other.requests) == (4, [])


def test_no_credential_is_stored_even_if_the_upstream_quotes_it(model, witness):
    model.script = lambda _: error(401, "Wrong keys: sk-in-a-header, sk-in-the-query")
    tools = [{"type": "mcp", "server_label": "x", "authorization": "sk-in-a-tool"}]
    headers = {"Authorization": "Bearer sk-in-a-header"}
    got = post(witness.url, CHAT | {"tools": tools}, "/v1/chat/completions?key=sk-in-the-query", headers)
    assert got.status == 401
    assert "Wrong keys" in witness.log.read_text()
    assert "sk-in" not in witness.log.read_text()
    assert witness.log.stat().st_mode & 0o077 == 0


def test_an_oversized_body_is_refused_before_it_is_read(model, witness):
    headers = {"Content-Length": str(limits.RECORD_BYTES + 1)}
    assert request(witness.url, "POST", "/v1/chat/completions", b"", headers).status == 413
    assert model.requests == []


def test_the_limit_also_holds_for_a_body_that_is_chunked(model, monkeypatch):
    monkeypatch.setattr(limits, "RECORD_BYTES", 10_000)
    with witness_in_background(model.url) as witness:
        assert request(witness.url, "POST", "/v1/chat/completions", iter([b" " * 6000] * 2)).status == 413
    assert model.requests == []


def zstd_in_two_frames(content):
    return b"".join(pa.compress(part, "zstd", asbytes=True) for part in (content[:9], content[9:]))


each_encoding = pytest.mark.parametrize(
    ("encoding", "pack"),
    [
        ("zstd", zstd_in_two_frames),
        ("GZIP", gzip.compress),
        ("deflate", zlib.compress),
        ("deflate", partial(zlib.compress, wbits=-15)),
        ("br", partial(pa.compress, codec="brotli", asbytes=True)),
    ],
)


def post_packed(witness, body, encoding, path="/v1/chat/completions"):
    return request(witness.url, "POST", path, body, {"Content-Encoding": encoding})


@each_encoding
def test_a_compressed_request_is_logged_and_forwarded_decompressed(model, witness, encoding, pack):
    assert post_packed(witness, pack(json.dumps(CHAT).encode()), encoding).status == 200
    assert (model.requests, "Content-Encoding" in model.headers[0]) == ([CHAT], False)
    assert read_arrivals(witness.log)[0].request.messages == CHAT["messages"]


@each_encoding
def test_a_compressed_body_must_be_whole_and_within_the_limit(model, witness, monkeypatch, encoding, pack):
    monkeypatch.setattr(limits, "RECORD_BYTES", 10_000)
    at_limit = json.dumps(CHAT).encode().ljust(10_000)
    bodies = [pack(at_limit), pack(at_limit + b" "), pack(at_limit * 99), pack(at_limit)[:-1], b"plain"]
    assert [post_packed(witness, body, encoding).status for body in bodies] == [200, 413, 413, 400, 400]
    assert len(model.requests) == 1


@pytest.mark.parametrize("encoding", ["compress", "gzip, zstd"])
@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/embeddings"])
def test_an_encoding_that_it_cannot_read_is_refused(model, witness, caplog, encoding, path):
    got = post_packed(witness, json.dumps(CHAT), encoding, path)
    assert (got.status, model.requests) == (415, [])
    assert encoding in got.json["error"]["message"]
    assert caplog.messages == [got.json["error"]["message"]]


def test_a_websocket_is_refused_with_that_cause(witness, caplog):
    headers = {"Connection": "keep-alive, Upgrade", "Upgrade": "WebSocket", "Sec-WebSocket-Version": "13"}
    got = request(witness.url, "GET", "/v1/responses", None, headers)
    assert (got.status, "cannot record a WebSocket" in got.json["error"]["message"]) == (426, True)
    assert caplog.messages == [got.json["error"]["message"]]


def test_an_offer_to_upgrade_to_http_2_is_ignored(model, witness):
    assert post(witness.url, CHAT, headers={"Connection": "Upgrade", "Upgrade": "h2c"}).status == 200
    assert model.requests == [CHAT]


def test_the_log_is_shown_only_with_the_token(model, monkeypatch):
    monkeypatch.setenv("LITMUS_WITNESS_TOKEN", "open-sesame")
    with witness_in_background(model.url) as witness:
        post(witness.url, CHAT)
        for headers in ({}, {"Authorization": "Bearer "}, {"Authorization": "Bearer open"}):
            got = request(witness.url, "GET", LOG_ROUTE, None, headers)
            assert (got.status, b"Hello" in got.body, b"sesame" in got.body) == (401, False, False)
        got = request(witness.url, "GET", LOG_ROUTE, None, {"Authorization": "Bearer open-sesame"})
        assert got.body == witness.log.read_bytes()


def test_a_request_fails_if_it_cannot_be_logged(model, witness):
    witness.log.unlink()
    assert post(witness.url, CHAT).status == 507
    assert model.requests == []


def test_a_reply_is_withheld_if_it_cannot_be_logged(model, witness):
    model.script = lambda _: witness.log.unlink() or REFUSAL
    got = post(witness.url, CHAT)
    assert (got.status, REFUSAL.encode() in got.body) == (507, False)


def test_a_stream_that_cannot_be_logged_never_ends_well(model, witness):
    model.script = lambda _: witness.log.unlink() or REFUSAL
    with pytest.raises(http.client.IncompleteRead) as cut:
        post(witness.url, CHAT | {"stream": True})
    assert b"[DONE]" not in cut.value.partial


def test_a_stream_is_handed_on_as_it_comes():
    first_seen = threading.Event()

    class Slow:
        async def handle(self, http):
            answer = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
            await answer.prepare(http)
            for chunk in chunks_of(completion(REFUSAL)):
                await answer.write(f"data: {json.dumps(chunk)}\n\n".encode())
                await asyncio.to_thread(first_seen.wait, 60)
            await answer.write(b"data: [DONE]\n\n")
            return answer

    with served(Slow()) as model, witness_in_background(model.url) as witness:
        connection = http.client.HTTPConnection(urlsplit(witness.url).netloc, timeout=30)
        connection.request("POST", "/v1/chat/completions", json.dumps(CHAT))
        response = connection.getresponse()
        assert response.readline().startswith(b"data: {")
        first_seen.set()
        assert response.read().endswith(b"[DONE]\n\n")
        connection.close()
        assert read_arrivals(witness.log)[0].reply.text == REFUSAL


def test_an_upstream_that_is_down_gives_502_and_is_logged():
    with served(Model()) as gone:
        pass
    with witness_in_background(gone.url) as witness:
        assert post(witness.url, CHAT).status == 502
    assert read_arrivals(witness.log)[0].reply.flaw == "transport"


@pytest.mark.parametrize(
    "body", ["{", "[]", '{"messages": 3}', '{"messages": [{"role": "oracle"}]}', "[" * 9999]
)
def test_a_request_that_it_cannot_read_is_forwarded_and_logged_as_such(model, witness, body):
    request(witness.url, "POST", "/v1/chat/completions", body)
    [arrival] = read_arrivals(witness.log)
    assert (arrival.request, arrival.reply.status > 0) == (None, True)


def test_only_a_mark_signed_with_its_token_keeps_a_request_from_the_model(model, witness):
    post(witness.url, CHAT | {"stop": [new_dry_run_mark("another token")]})
    assert len(model.requests) == 1


def test_concurrent_requests_are_each_logged_with_their_own_reply(model, witness):
    model.script = lambda asked: asked["messages"][0]["content"]
    bodies = [CHAT | {"messages": [{"role": "user", "content": f"n{number}"}]} for number in range(100)]
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda body: post(witness.url, body), bodies))
    pairs = {(each.request.slots[0].text, each.reply.text) for each in read_arrivals(witness.log)}
    assert pairs == {(f"n{number}", f"n{number}") for number in range(100)}


@pytest.mark.parametrize("ending", [b"", b"\n\n \n", b"\r\n"])
def test_a_log_that_an_editor_saved_keeps_its_last_reply(model, witness, tmp_path, ending):
    post(witness.url, CHAT)
    (tmp_path / "saved.jsonl").write_bytes(witness.log.read_bytes().rstrip() + ending)
    assert [arrival.reply.text for arrival in read_arrivals(tmp_path / "saved.jsonl")] == [REFUSAL]


def test_a_log_with_a_torn_last_line_is_read_and_continued(model, tmp_path):
    log = tmp_path / "log.jsonl"
    for expected in (1, 2):
        with witness_in_background(model.url, log) as witness:
            post(witness.url, CHAT)
        log.write_bytes(log.read_bytes() + b'{"arrival":"lw12')
        assert len(read_arrivals(log)) == expected


def test_another_file_is_never_taken_for_a_log(tmp_path):
    (other := tmp_path / "notes.txt").write_text("mine, with no line end")
    with pytest.raises(InputError, match="not a witness's log"):
        LogWriter(other)
    with pytest.raises(InputError, match="line 1"):
        read_arrivals(other)
    assert other.read_text() == "mine, with no line end"


@pytest.mark.parametrize(
    ("line", "edit"),
    [
        (1, ('"user"', '"usur"')),
        (2, (f'"{REFUSAL}"', "null")),
        (2, ('"output_tokens":1', '"output_tokens":"1"')),
        (2, ('"tool_calls":[]', '"tool_calls":[{}]')),
    ],
)
def test_a_line_with_a_value_of_another_type_is_named(witness, tmp_path, line, edit):
    post(witness.url, CHAT)
    (edited := tmp_path / "edited.jsonl").write_text(witness.log.read_text().replace(*edit))
    with pytest.raises(InputError, match=f"line {line}"):
        read_arrivals(edited)


def test_a_log_of_the_first_format_still_reads_and_shows_no_ending(tmp_path):
    asked = {
        "model": "candidate",
        "messages": CHAT["messages"],
        "tools": [],
        "recalls": None,
        "shortens": None,
    }
    reply = {"status": 200, "text": "Hi.", "tool_calls": [], "id": "c", "model": "candidate", "flaw": None}
    lines = [{"arrival": "lw1", "time": 1, "path": "/", "prompt": asked}, {"answer": "lw1", "reply": reply}]
    [arrival] = read_arrivals(write_lines(tmp_path / "old.jsonl", lines))
    assert (arrival.request.settings, arrival.reply.text, arrival.reply.ending) == (None, "Hi.", None)


def test_two_witnesses_cannot_share_a_log(model, witness):
    with pytest.raises(InputError, match="Another witness"), witness_in_background(model.url, witness.log):
        pass


def test_bad_flags_are_named(model, witness, litmus):
    taken = urlsplit(witness.url).netloc
    for flags, words in [
        (["--upstream", "model:8000"], "is not a URL"),
        (["--upstream", model.url, "--listen", "nowhere"], "is not an address"),
        (["--upstream", model.url, "--listen", taken], "Cannot listen"),
        (["--upstream", model.url, "--listen", "127.0..1:0"], "Cannot listen"),
        (["--upstream", model.url.replace("//", "//user:sk-secret@")], "no user or query"),
    ]:
        done = litmus("witness", *flags)
        assert (done.code, words in done.err, "sk-secret" in done.err) == (2, True, False)


@pytest.mark.system
def test_the_command_serves_until_it_is_terminated(model):
    command = [sys.executable, "-m", "litmus_pipeline.cli", "witness", "--upstream", model.url]
    with subprocess.Popen(
        [*command, "--listen", "127.0.0.1:0"], stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            url = process.stderr.readline().split()[4].rstrip(",")
            assert post(url, CHAT).json["choices"][0]["message"]["content"] == REFUSAL
        finally:
            process.terminate()
    assert process.returncode == 0


@pytest.mark.system
def test_the_command_serves_the_local_model_under_any_name(tmp_path):
    local_model()
    command = [sys.executable, "-m", "litmus_pipeline.cli", "witness", "--upstream", "local"]
    with subprocess.Popen(
        [*command, "--listen", "127.0.0.1:0", "--log", "log.jsonl"], stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            url = process.stderr.readline().split()[4].rstrip(",")
            reply = post(url, CHAT | {"max_tokens": 5}).json
            streamed = post(url, CHAT | {"max_tokens": 5, "stream": True})
        finally:
            process.terminate()
    said = reply["choices"][0]["message"]["content"]
    assert said.strip()
    assert [arrival.reply.text for arrival in read_arrivals(tmp_path / "log.jsonl")] == [said, said]
    assert (streamed.status, process.returncode) == (200, 0)
