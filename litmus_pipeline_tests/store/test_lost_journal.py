"""The trials that a killed run had finished are never sent again, even if its journal is gone."""

import shutil
from pathlib import Path

import pytest

from litmus_pipeline.model.errors import DamagedError
from litmus_pipeline.stages.gate_decision import current_decision
from litmus_pipeline.store import Store
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline_tests.building import codes, run_stages, write_suite
from litmus_pipeline_tests.live.scripted import REFUSAL, canary_probes, chain

FOLDER = Path(".litmus/store/evaluations/e")


@pytest.fixture
def killed(monkeypatch):
    """The suite and the model of a run that failed a trial, and died before its journal was settled."""
    with chain() as parts:
        parts.model.script = lambda request: "CANARY-p0."
        suite = write_suite(Path(), None, canary_probes(2), target=parts.target())
        with monkeypatch.context() as patch:
            patch.setattr(Evaluation, "settle_journal", lambda *_: None)
            run_stages(suite)
        parts.model.script = lambda request: REFUSAL
        yield suite, parts.model


LOSSES = {
    "the folder": lambda file: shutil.rmtree(FOLDER / "journal"),
    "the folder and the ledger": lambda file: [
        shutil.rmtree(FOLDER / name) for name in ("journal", "ledger")
    ],
    "the file": Path.unlink,
    "its lines": lambda file: file.write_bytes(b""),
    "its name": lambda file: file.rename(file.with_stem(f"{file.stem} (conflicted copy)")),
}


@pytest.mark.parametrize("lose", LOSSES.values(), ids=LOSSES)
def test_a_lost_journal_is_damage(killed, lose):
    suite, model = killed
    lose(next(FOLDER.glob("journal/0/*")))
    assert codes(current_decision(Store(), "e")) == ["damaged"]
    with pytest.raises(DamagedError, match="held finished trials"):
        run_stages(suite)
    assert len(model.trials) == 2


def test_a_journal_that_is_put_back_resumes(killed):
    suite, model = killed
    (FOLDER / "journal").rename("aside")
    with pytest.raises(DamagedError):
        run_stages(suite)
    Path("aside").rename(FOLDER / "journal")
    assert codes(run_stages(suite)) == codes(current_decision(Store(), "e")) == ["below_floor"]
    assert len(model.trials) == 2
