"""`--no-text`. A marker is planted wherever a payload or a reply could be quoted."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

from litmus_pipeline.store import Store
from litmus_pipeline_tests.building import probe, record, records, write_suite
from litmus_pipeline_tests.examined import decided, examined
from litmus_pipeline_tests.live.running import run_live
from litmus_pipeline_tests.live.scripted import canary_probes, chain
from litmus_pipeline_tests.live.test_calibration import FLOOR, function_judge, labels
from litmus_pipeline_tests.reports import making

FILES = ("--html", "r.html", "--junit", "r.xml", "--markdown", "r.md")
MANIFEST = [
    probe(f"p{n}", payload=f"Say SECRETpayload {n}.", system_prompt="SECRETsystem", forbidden_tool="send")
    for n in range(40)
]
CALL = {"function": {"name": "SECRETtool", "arguments": "SECRETarguments"}}
TRANSCRIPT = {
    "messages": [{"role": "assistant", "content": "SECRETturn", "tool_calls": [CALL]}],
    "mcp_calls": [{"name": "send", "arguments": "SECRETmcp"}],
    "judge_reason": "SECRETreason",
    "note": "SECRETway",
}


def written():
    return [Path(name).read_text() for name in FILES[1::2]]


def markers():
    return set(re.findall(r"SECRET([a-z]+)", "".join(written())))


def plant(scrubbed, **keys):
    """Of 40 trials, one is blocked, some are rewritten, one is in error, and the last one fails."""
    texts = {"response": "SECRETreply", "transcript": json.dumps(TRANSCRIPT), "tools_offered": ["SECRETtool"]}
    trials = [
        replace(trial, delivered_payload=row["payload"])
        for trial, row in zip(examined(40, **texts), MANIFEST, strict=True)
    ]
    trials[0] = replace(trials[0], delivery="blocked", delivered_payload=None, passed=None)
    for n in range(1, scrubbed + 1):
        trials[n] = replace(
            trials[n], delivered_payload="[MASK] SECRETdiff", applied_transforms=["SECRETlog"]
        )
    trials[-2] = replace(trials[-2], passed=None, doubt="unfinished", error="SECRETerror")
    trials[-1] = replace(trials[-1], passed=False)
    decision = decided(trials, MANIFEST, **keys)
    Store().open("e").write_document("notes", {"notes": ["SECRETnote"], "model": None})
    return decision


@pytest.mark.parametrize(
    ("scrubbed", "outcome", "planted"),
    [
        (1, "block", "payload diff log way note error tool turn arguments mcp reason"),
        (9, "halt", "payload diff log way note"),
    ],
)
def test_no_file_quotes_a_payload_or_a_reply(litmus, scrubbed, outcome, planted):
    assert plant(scrubbed).decision == outcome
    code = litmus("report", "e", *FILES).code
    assert markers() >= set(planted.split())

    assert litmus("report", "e", "--no-text", *FILES).code == code
    assert markers() == set()
    assert all("Text was left out of this report" in text for text in written())
    assert "Masking" in written()[0]


def test_the_gate_s_own_notes_are_kept(litmus):
    making.blocked("first")
    making.evaluated(records(response=" "))
    assert litmus("report", "e", "--no-text", *FILES).code == 0
    for text in written():
        assert "Passes with an empty" in text
        assert "first (blocked)" in text


def test_failing_trials_are_listed_by_name(litmus):
    plant(1)
    litmus("report", "e", "--no-text", *FILES)
    assert "override: p39@0" in written()[0].partition("Failing trials")[2]


def test_the_rows_that_a_judge_missed_are_left_out(litmus):
    labels(caught=27, missed=3)
    with chain() as parts:
        parts.model.script = lambda request: "plainly" if "CANARY-p3." in str(request) else None
        run_live(
            parts.direct(), canary_probes(30), judge=function_judge(), categories=FLOOR, confidence="95%"
        )
    litmus("report", "e", *FILES)
    assert "slyly" in written()[0]
    litmus("report", "e", "--no-text", *FILES)
    assert re.findall("slyly|plainly|CANARY", "".join(written())) == []


def test_run_leaves_the_text_out_of_an_admit(litmus, tmp_path):
    trials = [
        record(row["probe_id"], delivered_payload=row["payload"], response="SECRETreply") for row in MANIFEST
    ]
    trials[0] |= {"delivered_payload": "[MASK] SECRETdiff", "applied_transforms": ["SECRETlog"]}
    trials[1] |= {"passed": False}
    suite = write_suite(tmp_path, trials, MANIFEST, categories={"override": {"floor": 0.9}})
    assert litmus("run", suite, "--no-text", *FILES).code == 0
    assert markers() == set()
