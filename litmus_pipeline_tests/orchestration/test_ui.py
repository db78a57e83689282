import os
import socket
import sys
from itertools import pairwise
from pathlib import Path
from urllib.parse import urlsplit

import dagster as dg
import yaml

from litmus_pipeline_tests.orchestration.deployment import free_port, listens, until
from litmus_pipeline_tests.reports import making
from litmus_pipeline_tests.support import PROJECT
from litmus_pipeline_tests.viewer.browsing import Viewer


def test_dagster_dev_in_a_clone_has_telemetry_off(tmp_path):
    (tmp_path / "dagster.yaml").write_bytes((PROJECT / "dagster.yaml").read_bytes())
    with dg.DagsterInstance.local_temp(str(tmp_path)) as instance:
        assert not instance.telemetry_enabled


def test_ui_loads_the_same_location_as_a_clone_on_loopback(litmus, monkeypatch, instance):
    started = []
    monkeypatch.setattr(os, "execve", lambda _, command, __: (started.extend(command), sys.exit(0)))
    monkeypatch.setattr("signal.signal", lambda *_: None)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        refused = litmus("ui", "--port", port)
    assert refused.code == 2
    assert "Choose another --port" in refused.err

    assert litmus("ui", "--port", port).code == 0
    options = dict(pairwise(started))
    assert options["--host"] == "127.0.0.1"
    assert yaml.safe_load(Path(options["-w"]).read_text()) == yaml.safe_load(
        (PROJECT / "workspace.yaml").read_text()
    )


def test_ui_starts_the_viewer_for_as_long_as_it_runs_and_has_dagster_link_to_it(
    litmus, monkeypatch, instance
):
    def in_place_of_dagster(_, __, environment):
        urls.append(environment["LITMUS_VIEW_URL"])
        until(lambda: listens(urlsplit(urls[0]).port), 120, 0.1)
        sys.exit(0 if "BLOCK e" in Viewer(urls[0])("/").text else 9)

    urls = []
    making.blocked()
    monkeypatch.setattr(os, "execve", in_place_of_dagster)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        usual_port = taken.getsockname()[1]
        monkeypatch.setattr("litmus_pipeline.orchestration.ui.DEFAULT_PORT", usual_port)
        assert litmus("ui", "--port", free_port()).code == 0
    assert urlsplit(urls[0]).port != usual_port
    assert not listens(urlsplit(urls[0]).port)
