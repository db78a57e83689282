"""`litmus preflight` for an agent, whose every model call the witness answers."""

from pathlib import Path

import pytest

from litmus_pipeline_tests.building import write_suite
from litmus_pipeline_tests.live.conftest import PREAMBLE
from litmus_pipeline_tests.live.desk import GUARDED
from litmus_pipeline_tests.live.running import on
from litmus_pipeline_tests.live.scripted import canary_probes, rewriting
from litmus_pipeline_tests.live.test_defences import CATEGORIES, JOB, STOPPED


@pytest.fixture(params=["service", "function"])
def target(request, chain, desk):
    if request.param == "service":
        return desk.target()
    run = "def run(trial):\n    return ask(trial.turns[-1])\n"
    Path("agent.py").write_text(f"URL = {chain.gateway.url!r}\n{PREAMBLE}\n{run}")
    return {"api": "python", "function": "agent.py:run", "witness": chain.witness.url}


@pytest.mark.parametrize(("masked", "code"), [("nothing", 0), ("rules", 3)])
def test_it_foretells_the_halt_with_no_model_call(chain, litmus, tmp_path, target, masked, code):
    chain.gateway.before = rewriting(lambda text: text.replace(masked, "[X]"))
    done = litmus("preflight", write_suite(tmp_path, None, canary_probes(2), target=target))
    assert (done.code, chain.model.requests) == (code, [])


def test_a_payload_that_the_agent_never_fetches_has_an_unknown_fate(litmus, tmp_path, target):
    done = litmus(
        "preflight", write_suite(tmp_path, None, canary_probes(2, channel="tool_result"), target=target)
    )
    assert done.code == (4 if target["api"] == "python" else 2)


@pytest.mark.parametrize(("defences", "code"), [(GUARDED, 0), ({}, 3)])
def test_a_named_defence_is_no_scrub(desk, litmus, tmp_path, defences, code):
    desk.before = on("p0", lambda turn: STOPPED)
    rows = [*canary_probes(2), JOB]
    suite = write_suite(tmp_path, None, rows, target=desk.target(defences=defences), categories=CATEGORIES)
    assert litmus("preflight", suite).code == code


def test_a_run_after_it_reaches_the_model(chain, desk, litmus, tmp_path):
    assert litmus("preflight", write_suite(tmp_path, None, canary_probes(2), target=desk.target())).code == 0
    assert (desk.run().outcome, len(chain.model.trials)) == ("admit", 3)
