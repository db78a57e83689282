import os
import socket
import sys
from itertools import pairwise
from pathlib import Path

import dagster as dg
import yaml

from litmus_pipeline_tests.support import PROJECT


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
