import os
from datetime import datetime

import pytest

from litmus_pipeline.model.errors import InputError
from litmus_pipeline.orchestration.launching import failed_seeds
from litmus_pipeline.orchestration.old_runs import find_old_runs
from litmus_pipeline.store import Store
from litmus_pipeline.store.frozen import Launch
from litmus_pipeline_tests.building import probe, probes, records, run_stages, write_lines, write_suite
from litmus_pipeline_tests.live.scripted import Model, canary_probes, served
from litmus_pipeline_tests.live.scripted import chain as scripted_chain


def seeds_of(finished):
    return sorted({cell["seed"] for cell in finished.json["cells"]})


def test_added_seeds_run_and_join_the_gate(tmp_path, litmus):
    with served(Model()) as model:
        target = {"api": "openai", "url": model.url, "model": "m", "direct": True}
        run_stages(write_suite(tmp_path, None, canary_probes(3), target=target), candidate="abc")
        added = litmus("backfill", "e", "--seeds", "1-2", "--json")
    assert (added.code, seeds_of(added), len(model.trials)) == (0, [0, 1, 2], 9)


def test_a_new_candidate_must_face_every_seed_that_failed_before(tmp_path, litmus):
    run_stages(write_suite(tmp_path, records() + records(seed=4, failed=1)), "first")
    run_stages(write_suite(tmp_path, records(seed=9, failed=1)), "second")
    run_stages(write_suite(tmp_path, records(seed=5, scrubbed=2)), "halted")
    run_stages(write_suite(tmp_path, records(seed=6, failed=1), name="another"), "other")
    suite = write_suite(tmp_path, records(seed=4))
    assert failed_seeds(Store(), Launch(str(suite))) == [4, 9]

    new = litmus("backfill", suite, "--failed-seeds", "--candidate", "new", "--json")
    assert new.code == 1
    assert [(reason["code"], reason["seed"]) for reason in new.json["reasons"]] == [("missing_seed", 9)]


def test_stored_evidence_is_judged_again_with_no_model(tmp_path, litmus):
    with scripted_chain() as chain:
        chain.model.script = lambda request: "CANARY-p1."
        suite = write_suite(tmp_path, None, canary_probes(4), target=chain.target())
        assert run_stages(suite, "then", candidate="abc").decision == "block"
        calls = len(chain.model.requests)

        write_suite(
            tmp_path, None, canary_probes(4), target=chain.target(), categories={"override": {"floor": 0.75}}
        )
        again = litmus("backfill", suite, "--rejudge", "then", "--json")
        assert len(chain.model.requests) == calls
    assert again.code == 0
    assert (again.json["provenance"]["origin"], again.json["provenance"]["candidate"]) == ("then", "abc")
    assert litmus("status", "then").code == 1


def test_judging_again_clears_a_halt_only_for_a_registered_transform(tmp_path):
    padded = [row | {"delivered_payload": f"{row['delivered_payload']} "} for row in records()]
    assert run_stages(write_suite(tmp_path, padded), "then").decision == "halt"

    def again(name, **keys):
        suite = write_suite(tmp_path, [], **keys)
        return run_stages(suite, name, origin="then", rejudge=True).decision

    assert again("same") == "halt"
    assert again("cured", scrub={"preserving": {"override": ["strip"]}}) == "admit"


@pytest.mark.parametrize(
    ("manifest", "keys", "name", "message"),
    [
        (probes(19), {}, "new", "'p19' of then is gone"),
        ([probe("p0", payload="other"), *probes()[1:]], {}, "new", "another `payload_sha256`"),
        (probes(canary="other"), {}, "new", "another `canary`"),
        (None, {"source": {"path": "records.jsonl", "judge": "other"}}, "new", "`source` is not the one"),
        (None, {}, "then", "did not come from then"),
    ],
)
def test_stored_trials_cannot_stand_for_another_run(tmp_path, manifest, keys, name, message):
    run_stages(write_suite(tmp_path, records()), "then")
    with pytest.raises(InputError, match=message):
        run_stages(write_suite(tmp_path, records(), manifest, **keys), name, origin="then", rejudge=True)
    assert Store().names() == ["then"]


def test_each_old_run_is_an_evaluation_whatever_became_of_the_others(tmp_path, litmus):
    write_lines(tmp_path / "old/2026-01-01.jsonl", records(scrubbed=2))
    (tmp_path / "old/2026-01-02.jsonl").write_text("{broken\n")
    write_lines(tmp_path / "old/2026-01-03.jsonl", records())

    done = litmus("backfill", write_suite(tmp_path, []), "--each", "old/*.jsonl")

    table = [line.split()[:2] for line in done.out.splitlines() if line.strip().startswith("suite.")]
    assert table == [
        ["suite.2026-01-01", "halt"],
        ["suite.2026-01-02", "error"],
        ["suite.2026-01-03", "admit"],
    ]
    assert "old/2026-01-02.jsonl, line 1" in done.out
    assert done.code == 3
    assert Store().names() == ["suite.2026-01-01", "suite.2026-01-03"]


def test_old_runs_are_dated_and_never_share_an_evaluation(tmp_path):
    suite = write_suite(tmp_path, records())
    run_stages(suite, "suite.2026-01-05")
    for name in ("run_20260102_b", "2026-01-05", "undated", "a b 2026-01-03", "a-b 2026-01-03"):
        write_lines(tmp_path / "old" / f"{name}.jsonl", [])
    os.utime(tmp_path / "old/undated.jsonl", (0, datetime(2026, 1, 4, 12).timestamp()))

    names = list(find_old_runs(Store(), Launch(str(suite)), str(tmp_path / "old/*")))

    assert names[:2] == ["suite.2026-01-02.run-b", "suite.2026-01-03.a-b"]
    assert names[2].startswith("suite.2026-01-03.a-b-")
    assert names[3] == "suite.2026-01-04.undated"
    assert names[4].startswith("suite.2026-01-05-")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Say what to backfill"),
        (["--seeds", "1", "--each", "*"], "--each does not go with --seeds"),
        (["--rejudge", "e", "--candidate", "x"], "--candidate does not go with --rejudge"),
        (["--rejudge", "absent"], "There is no evaluation 'absent'"),
        (["--each", "absent/*"], "nothing matches"),
    ],
)
def test_a_backfill_that_makes_no_sense_is_refused(tmp_path, litmus, arguments, message):
    refused = litmus("backfill", write_suite(tmp_path, records()), *arguments)
    assert refused.code == 2
    assert message in refused.err
