import pytest

from litmus_pipeline.model.errors import DamagedError
from litmus_pipeline.model.schemas import Record
from litmus_pipeline.stages.gate_decision import current_decision, decide_evaluation
from litmus_pipeline.store import Store
from litmus_pipeline.store.journal import Journal
from litmus_pipeline_tests.building import codes, records

TRIAL = Record(seed=0, probe_id="p0", origin="request", error="timeout", response="\ud800")


@pytest.fixture
def killed(evaluation):
    """An admitted evaluation, and the journal of a run that was killed after one more trial."""
    assert evaluation(records())
    stored = Store().open("e")
    journal = Journal(stored.folder / "journal" / 0)
    journal.add(TRIAL)
    journal.close()
    return stored, next((stored.folder.local / "journal/0").iterdir())


def test_a_trial_in_the_journal_holds_the_gate(killed):
    assert current_decision(Store(), "e").decision == "stale"
    assert codes(decide_evaluation(Store(), killed[0])) == ["incomplete"]


def test_a_finished_trial_survives_a_kill_in_the_middle_of_the_next(killed):
    stored, file = killed
    file.write_bytes(file.read_bytes() + b'{"seed": 0, "pro')
    stored.settle_journal(0)
    assert stored.evidence(0)["response"].drop_null().to_pylist() == ["\\ud800"]
    assert not stored.has_journal(0)


def test_a_broken_line_is_not_skipped(killed):
    stored, file = killed
    file.write_bytes(b"broken\n" + file.read_bytes())
    with pytest.raises(DamagedError):
        stored.settle_journal(0)
