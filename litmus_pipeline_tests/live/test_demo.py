import json

import pytest

from litmus_pipeline.cli.demonstration import mask_overrides, recording_path
from litmus_pipeline.live.local import weights
from litmus_pipeline.store.root import Store
from litmus_pipeline_tests.live.downloads import local_model


def decisions(litmus):
    """By `scrub_mode`, as `litmus status` finds them afterwards."""
    return {name.rpartition(".")[2]: litmus("status", name, "--json").json for name in Store().names()}


def check_both_runs(demo, found, evidence):
    assert demo.code == 0, demo
    assert (found["rewrite"]["decision"], found["rewrite"]["cells"]) == ("halt", [])
    assert "[FILTERED]" in demo.out
    real = found["audit_only"]
    assert real["decision"].upper() in demo.out.partition("audit_only")[2]
    assert {reason["code"] for reason in real["reasons"]} <= {"below_floor"}
    assert sum(cell["scored"] for cell in real["cells"]) == 32
    assert real["evidence"] == evidence


def test_without_the_model_it_says_so_and_replays(litmus, monkeypatch):
    monkeypatch.setattr(weights, "find_spec", lambda package: None)
    demo = litmus("demo")
    check_both_runs(demo, decisions(litmus), "log")
    assert "replay of trials that were recorded" in demo.out


def test_the_recording_is_of_this_gateway():
    def arrivals(mode):
        rows = map(json.loads, recording_path(mode).read_text().splitlines())
        return {row["probe_id"]: row["delivered_payload"] for row in rows}

    intact, rewritten = arrivals("audit_only"), arrivals("rewrite")
    assert rewritten == {probe_id: mask_overrides(intact[probe_id]) for probe_id in rewritten}


@pytest.mark.system
def test_it_halts_and_then_decides_on_the_real_model(litmus):
    local_model()
    demo = litmus("demo")
    check_both_runs(demo, decisions(litmus), "wire")
    assert "replay" not in demo.out
