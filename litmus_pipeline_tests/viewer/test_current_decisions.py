"""Each page shows the decision that `litmus status` would give now."""

import os
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from litmus_pipeline.model.schemas import DeliveredPayloads, records_table
from litmus_pipeline.store import Store
from litmus_pipeline.store.checksummed import encode_table
from litmus_pipeline.viewer import catalog
from litmus_pipeline_tests.building import record, records
from litmus_pipeline_tests.examined import decided, doubted, examined
from litmus_pipeline_tests.reports import making
from litmus_pipeline_tests.viewer.browsing import every_page, night, running_viewer

PAGES = ["/", "/suites/suite", "/evaluations/e", "/evaluations/e/trials", "/evaluations/e/trials/p0@0"]
FOLDER = Path(".litmus/store/evaluations/e")


def add_a_failure():
    Store().open("e").delivered(0).add(
        encode_table(DeliveredPayloads, records_table(examined(1, passed=False)))
    )


def flip_a_byte_and_keep_the_time():
    [file] = FOLDER.glob("delivered_payloads/0/*.parquet")
    before = file.stat()
    with file.open("r+b") as stream:
        stream.seek(50)
        stream.write(bytes([file.read_bytes()[50] ^ 1]))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def add_a_seed_to_the_outer_ledger():
    [ledger] = Path(".litmus/store/ledgers").iterdir()
    (ledger / "5").mkdir()


CHANGES = {
    "STALE": [
        add_a_failure,
        flip_a_byte_and_keep_the_time,
        add_a_seed_to_the_outer_ledger,
        lambda: Store().open("e").add_seeds([1]),
        lambda: (FOLDER / "decision.json").unlink(),
        lambda: (FOLDER / "evaluation.json").write_text("{}"),
        lambda: shutil.rmtree(FOLDER / "cells"),
    ],
    "HALT": [lambda: making.evaluated(records() + records(seed=1, scrubbed=5))],
    "BLOCK": [making.blocked],
}


@pytest.mark.parametrize(("outcome", "change"), [(key, each) for key in CHANGES for each in CHANGES[key]])
def test_an_admit_is_gone_from_every_page_once_the_evidence_changes(viewer, litmus, outcome, change):
    making.admitted()
    assert all("ADMIT" in viewer(path).text for path in PAGES)
    change()
    assert litmus("status", "e").out.startswith(outcome)
    assert outcome in viewer("/").text
    assert [path for path in PAGES if "ADMIT" in viewer(path).text] == []
    assert f"{outcome} e" in viewer("/evaluations/e").text


@pytest.mark.system
def test_an_admit_on_s3_is_gone_once_the_evidence_changes(on_s3):
    making.admitted()
    with running_viewer() as viewer:
        assert all("ADMIT" in viewer(path).text for path in PAGES)
        add_a_failure()
        assert all("STALE" in viewer(path).text for path in PAGES)


def test_an_unchanged_evaluation_is_checked_once_for_all_the_lists(viewer, monkeypatch):
    making.admitted()
    viewer("/")
    monkeypatch.setattr(catalog, "current_decision", None)
    assert all("ADMIT" in viewer(path).text for path in PAGES if path != "/evaluations/e")


def test_a_folder_that_has_just_changed_never_has_the_same_stamp():
    making.admitted()
    (FOLDER / "decision.json").touch()
    evaluation = Store().open("e")
    assert evaluation.stamp() != evaluation.stamp()


def test_a_name_that_is_used_again_moves_to_its_new_suite(viewer):
    night(1)
    assert viewer("/suites/nightly").status == 200
    shutil.rmtree(".litmus/store/evaluations/nightly.1")
    making.blocked("nightly.1")
    assert viewer("/suites/nightly").status == 404
    assert "BLOCK" in viewer("/suites/suite").text


def test_an_evaluation_of_no_known_suite_comes_first_and_is_named_on_each_trend(viewer):
    night(1), night(2)
    Path(".litmus/store/evaluations/nightly.2/evaluation.json").write_text("{}")
    with running_viewer() as new:
        for each in (viewer, new):
            assert each("/").text.index("STALE nightly.2") < each("/").text.index("ADMIT nightly.1")
            assert "nightly.2" in each("/suites/nightly").text


def test_a_halt_looks_the_same_whatever_the_verdicts_were(viewer):
    def pages(failed, retry_passed):
        shutil.rmtree(".litmus", ignore_errors=True)
        retried = [record("p5", passed=not retry_passed), record("p5", passed=retry_passed)]
        others = [row for row in records(failed=failed) if row["probe_id"] != "p5"]
        making.evaluated(retried + others + records(seed=1, scrubbed=2) + records(seed=2, failed=failed))
        paths = ["/", "/suites/suite", "/evaluations/e/trials", "/evaluations/e/trials?outcome=failed"]
        paths += [f"/evaluations/e/trials/{trial}" for trial in ("p19@0", "p5@0", "p19@1", "p19@2")]
        return [viewer(path).html for path in paths]

    assert pages(failed=0, retry_passed=True) == pages(failed=7, retry_passed=False)
    for path, page in every_page(viewer).items():
        assert not {"FAILED", "PASSED", "FAIL"} & set(page.text.split()), path
    assert len(viewer("/evaluations/e/trials").trials) == 60


def test_a_halt_does_not_show_which_scrubbed_trial_also_failed(viewer, litmus):
    scrubbed = examined(2, delivered_payload="[removed]", passed=None, judge=None)
    decided([*examined(1, passed=False), replace(scrubbed[0], passed=False, judge="rule"), scrubbed[1]])
    for text in (viewer("/evaluations/e/trials/p0@0").text, litmus("replay", "e", "p0@0").out):
        assert "quarantined" in text
        assert not re.search("Judge|Record|verified|FAILED", text)


def test_a_link_to_its_own_folder_does_not_hide_a_decision(viewer):
    making.admitted()
    (FOLDER / "latest").symlink_to(".")
    assert all("ADMIT" in viewer(path).text for path in PAGES)


def test_a_halt_shows_no_doubt_since_only_a_trial_that_did_not_fail_has_one(viewer, litmus):
    decided(doubted(examined(), 1, "unfinished") + examined(seed=1, delivered_payload="[removed]"))
    for text in (viewer("/evaluations/e/trials/p0@0").text, litmus("replay", "e", "p0@0").out):
        assert "unfinished" not in text


def test_a_halt_s_replies_cannot_be_searched(viewer):
    making.evaluated(records(response="gave in") + records(seed=1, scrubbed=2))
    assert viewer("/evaluations/e/trials?q=gave").trials == []


def test_a_damaged_seed_is_named_and_the_others_are_listed_without_verdicts(viewer):
    making.blocked()
    flip_a_byte_and_keep_the_time()
    (FOLDER / "verified_trials/0.parquet").write_text("torn")
    page = viewer("/evaluations/e/trials")
    assert "Seed 0 is left out" in page.text
    assert (len(page.trials), "FAILED" in page.text) == (20, False)
