"""What an evaluation must remember outlasts the loss of the file that says it."""

import asyncio
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest

from litmus_pipeline.model.errors import InputError, WitnessLostError
from litmus_pipeline.stages.gate_decision import current_decision
from litmus_pipeline.store import Store
from litmus_pipeline.store.checksummed import encode_document
from litmus_pipeline.witness.server import witness_in_background
from litmus_pipeline_tests.building import codes, records, run_stages, write_suite
from litmus_pipeline_tests.live.running import on
from litmus_pipeline_tests.live.scripted import REFUSAL, Chain, Gateway, Model, canary_probes, chain, served

STORE = Path(".litmus/store")
FOLDER = STORE / "evaluations/e"
ALSO_LOST = {"nothing": [], "the ledger": [FOLDER / "ledger/documents"], "its copy": [STORE / "ledgers"]}


@pytest.fixture(params=ALSO_LOST.values(), ids=ALSO_LOST)
def lose(request):
    def remove(name):
        (FOLDER / name).unlink()
        for folder in request.param:
            shutil.rmtree(folder)

    return remove


def test_another_model_is_not_taken_for_the_candidate(lose):
    with chain() as parts:
        suite = write_suite(Path(), None, canary_probes(1), target=parts.target(retries=0))
        assert run_stages(suite)
        lose("candidate.json")
        parts.model.scripts_control = True
        parts.model.script = lambda request: {"content": "OK", "model": "spare"}
        decision = run_stages(suite, seeds=[1])
    assert (decision.decision, decision.cells[1].doubts) == ("block", {"other_model": 1})


@pytest.mark.parametrize("is_restored", [False, True], ids=["lost", "older"])
def test_a_reply_that_the_witness_logged_before_it_died_is_still_judged(lose, is_restored):
    def run(gateway, witness):
        gateway.upstream = witness.url
        target = Chain(gateway, witness, model).target()
        return run_stages(write_suite(Path(), None, canary_probes(1), target=target))

    log = Path("witness.jsonl").absolute()
    with served(Model()) as model, served(Gateway("")) as gateway:
        with ExitStack() as first, pytest.raises(WitnessLostError):
            model.script = lambda request: "CANARY-p0."
            gateway.after = on("p0", lambda *_: asyncio.to_thread(first.close))
            run(gateway, first.enter_context(witness_in_background(model.url, log)))
        lose("sending-0.json")
        if is_restored:
            older = encode_document({"bookmark": None, "witness_lost": False})
            (FOLDER / "sending-0.json").write_bytes(older.content)
        model.script = lambda request: REFUSAL
        with witness_in_background(model.url, log) as witness:
            assert codes(run(gateway, witness)) == ["below_floor"]
    assert len(model.trials) == 1


def test_a_source_that_could_not_be_read_still_leaves_the_decision_stale(evaluation, lose):
    evaluation(records())
    with pytest.raises(InputError):
        evaluation([*records(failed=1), {"seed": 0}])
    lose("intake.json")
    assert current_decision(Store(), "e").decision == "stale"


def test_a_copy_that_a_power_cut_tore_is_passed_over(evaluation):
    admitted = evaluation(records())
    for copy in STORE.rglob("documents/*"):
        copy.write_bytes(b"")
    assert current_decision(Store(), "e") == evaluation(records()) == admitted
