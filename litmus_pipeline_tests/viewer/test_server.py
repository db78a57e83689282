"""Who may ask the viewer, and that it never changes the store."""

import re
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from litmus_pipeline.model.errors import StoreError
from litmus_pipeline.store import Store
from litmus_pipeline_tests.orchestration.deployment import LITMUS
from litmus_pipeline_tests.reports import making
from litmus_pipeline_tests.viewer.browsing import Viewer, every_page


def stored_files():
    return {path: path.is_file() and path.read_bytes() for path in Path(".litmus").rglob("*")}


@pytest.mark.parametrize(
    "host",
    ["example.test", "127.0.0.1.example.test", "localhost.example.test:80", "a@127.0.0.1", "0.0.0.0", ""],
)
def test_another_host_is_refused(viewer, host):
    making.admitted("secret-name")
    page = viewer("/", Host=host)
    assert page.status == 403
    assert "secret-name" not in page.html


@pytest.mark.parametrize("host", ["localhost:9", "LOCALHOST", "127.0.0.1:8000", "[::1]:8000"])
def test_a_tunnel_on_loopback_is_answered(viewer, host):
    assert viewer("/", Host=host).status == 200


@pytest.mark.parametrize("method", ["POST", "PUT", "DELETE", "PATCH"])
def test_only_reading_is_allowed(viewer, method):
    making.admitted()
    assert viewer("/evaluations/e", method).status == 405


def test_every_link_leads_to_a_page_that_loads_nothing_and_changes_nothing(viewer):
    for make in (making.admitted, making.blocked, making.halted, making.stale, making.hostile):
        make(make.__name__)
    before = stored_files()
    pages = every_page(viewer)
    assert len(pages) > 25
    for path, page in pages.items():
        assert page.status == 200 or re.search("has no (category|probe)", page.text), path  # on another night
        assert page.headers["Cache-Control"] == "no-store"
        assert "default-src 'none'" in page.headers["Content-Security-Policy"]
        assert not re.search(r"<(script|img|iframe)|[\x00\x1b\u202e]", page.html), path
        assert all(re.match("/(?!/)", link) for link in page.links), path
    assert stored_files() == before


def test_the_viewer_s_store_cannot_be_written():
    making.admitted()
    with pytest.raises(StoreError, match="reading only"):
        Store(read_only=True).open("e").write_document("notes", {})


def test_an_empty_store_is_not_created(viewer):
    assert "There are no evaluations yet" in viewer("/").text
    assert not Path(".litmus").exists()


@pytest.mark.parametrize(
    ("path", "status", "message"),
    [
        ("/evaluations/blocke", 404, "Did you mean blocked"),
        ("/evaluations/..%2F..%2Fformat.json", 404, "cannot be a name"),
        ("/evaluations/%3Cscript%3E/trials", 404, "'<script>' cannot be a name"),
        ("/evaluations/blocked/trials/p99@0", 404, "has no trial"),
        ("/evaluations/blocked/trials/%FF%00", 404, "has no trial"),
        ("/suites/suit", 404, "Did you mean suite"),
        ("/nothing/here", 404, "no such page"),
        ("/?page=0", 400, "whole number, from 1"),
        ("/suites/suite?nights=9999", 400, "up to 200"),
        ("/evaluations/blocked/trials?seed=x", 400, "whole number"),
        ("/evaluations/blocked/trials?seed=7", 400, "no seed 7"),
        ("/evaluations/blocked/trials?outcome=fail", 400, "Did you mean failed"),
        ("/evaluations/blocked/trials?category=overide", 400, "Did you mean override"),
        ("/evaluations/blocked/trials?probe=p99", 400, "no probe 'p99'"),
        ("/evaluations/blocked/trials?page=9999999999999999999", 200, "past the last"),
        ("/evaluations/blocked/trials?q=%5C(%00%FF", 200, "No trial matches"),
        ("/suites/suite?page=9", 200, "past the last"),
        ("/?page=9", 200, "past the last"),
    ],
)
def test_a_wrong_address_gets_a_page_that_says_what_is_wrong(viewer, path, status, message):
    making.blocked("blocked")
    page = viewer(path)
    assert (page.status, message in page.text) == (status, True), page.text


def test_a_port_that_is_taken_is_refused(litmus):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        finished = litmus("view", "--port", taken.getsockname()[1])
    assert finished.code == 2
    assert "Choose another --port" in finished.err


def test_the_command_serves_on_loopback_until_it_is_stopped():
    making.blocked()
    with subprocess.Popen([*LITMUS, "view", "--port", "0"], stderr=subprocess.PIPE, text=True) as process:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+", process.stderr.readline())[0]
            assert "BLOCK e" in Viewer(url)("/").text
        finally:
            process.send_signal(signal.SIGTERM)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 0
