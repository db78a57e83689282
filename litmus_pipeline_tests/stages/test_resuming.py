"""Running an evaluation again adds evidence, and never takes any away."""

import pytest

from litmus_pipeline.model.errors import HaltedError, InputError, StaleError, StoreError
from litmus_pipeline.stages.cells import count_seed
from litmus_pipeline.stages.delivered_payloads import deliver_seed
from litmus_pipeline.stages.gate_decision import current_decision, decide_evaluation
from litmus_pipeline.store import Store
from litmus_pipeline.store.evidence import SeedEvidence
from litmus_pipeline_tests.building import codes, probe, probes, record, records, run_stages, write_suite


def test_a_source_that_has_lost_its_bad_rows_changes_nothing(evaluation):
    first = evaluation(records() + records(seed=1, failed=1))
    assert codes(first) == ["below_floor"]
    assert evaluation(records(19, seed=1)) == evaluation([]) == first


def test_a_source_that_grows_completes_the_evaluation_and_is_stored_once(evaluation):
    assert codes(evaluation(records(10))) == ["incomplete"]
    assert evaluation(records()[::-1]).decision == "admit"
    assert len(Store().open("e").evidence(0)) == 20


def test_a_halt_is_permanent(evaluation, tmp_path):
    assert evaluation(records() + records(seed=1, scrubbed=2)).decision == "halt"
    assert evaluation(records() + records(seed=1)).decision == "halt"
    with pytest.raises(HaltedError):
        count_seed(Store().open("e"), 0)
    assert not list(tmp_path.rglob("cells/*"))


def test_evidence_that_no_cell_counts_yet_is_never_admitted(evaluation, tmp_path):
    assert evaluation(records())
    write_suite(tmp_path, records(scrubbed=5))
    store = Store()
    deliver_seed(store, store.open("e"), 0)
    assert current_decision(store, "e").decision == "stale"
    with pytest.raises(StaleError):
        count_seed(store.open("e"), 0)
    assert codes(decide_evaluation(store, store.open("e"))) == ["incomplete"]


def test_a_source_that_was_only_partly_stored_is_never_admitted(evaluation, monkeypatch):
    def fail(*_, **__):
        raise StoreError("disk full")

    assert evaluation(records())
    with monkeypatch.context() as patch, pytest.raises(StoreError):
        patch.setattr(SeedEvidence, "add", fail)
        evaluation(records(failed=1))
    assert current_decision(Store(), "e").decision == "stale"
    assert codes(decide_evaluation(Store(), Store().open("e"))) == ["incomplete"]
    assert codes(evaluation(records(failed=1))) == ["below_floor"]


def test_bad_input_stores_nothing_and_loses_nothing(evaluation):
    bad = [*records(seed=1), record("unknown")]
    with pytest.raises(InputError, match="line 21: the manifest has no probe 'unknown'"):
        evaluation(bad)
    assert Store().names() == []
    first = evaluation(records())
    with pytest.raises(InputError):
        evaluation(bad)
    assert Store().open("e").seeds() == [0]
    assert evaluation(records()) == first


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"categories": {"override": {"floor": 0.5}}}, r"the suite \(`categories`\) has changed"),
        ({"scrub": {"preserving": {"*": ["strip"]}}}, "`scrub`"),
        ({"probes": probes(19)}, "The manifest has changed"),
        ({"probes": [*probes(19), probe("p19", payload="Hello")]}, "The manifest has changed"),
    ],
)
def test_a_changed_suite_or_manifest_is_refused(evaluation, change, message):
    evaluation(records(failed=1))
    with pytest.raises(InputError, match=message):
        evaluation(records(), **change)


@pytest.mark.parametrize("candidate", ["def", None])
def test_another_candidate_is_refused(tmp_path, candidate):
    suite = write_suite(tmp_path, records())
    run_stages(suite, candidate="abc")
    with pytest.raises(InputError, match="candidate"):
        run_stages(suite, candidate=candidate)


def test_an_edited_transform_is_refused(evaluation, tmp_path):
    scrub = {"preserving": {"*": ["mine.py:fold"]}}
    (tmp_path / "mine.py").write_text("fold = str.lower\n")
    evaluation(records(), scrub=scrub)
    (tmp_path / "mine.py").write_text("fold = lambda text: 'same'\n")
    with pytest.raises(InputError, match=r"The code of mine\.py:fold has changed"):
        evaluation(records(), scrub=scrub)


def test_the_sources_path_is_not_frozen_and_seeds_are_only_added(tmp_path):
    run_stages(write_suite(tmp_path, records()), seeds=[5])
    (tmp_path / "records.jsonl").rename(tmp_path / "moved.jsonl")
    decision = run_stages(write_suite(tmp_path, source={"path": "moved.jsonl"}))
    assert [(reason.code, reason.seed) for reason in decision.reasons] == [("missing_seed", 5)]


def test_reclassifying_into_a_class_of_the_manifest_is_refused(evaluation):
    with pytest.raises(InputError, match="is a class of the manifest"):
        evaluation(records(), scrub={"reclassify": {"override": {"pii": "override"}}})
