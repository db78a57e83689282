"""The store on a real MinIO, with the permissions that docs/cluster.md gives, and without each of them."""

import json
import logging
import re
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest

from litmus_pipeline.model.errors import DamagedError, StoreError
from litmus_pipeline.model.schemas import Record
from litmus_pipeline.stages.gate_decision import current_decision
from litmus_pipeline.store import Store
from litmus_pipeline.store.journal import Journal, check_journal, journal_files
from litmus_pipeline.store.ledger import SeedLedger
from litmus_pipeline_tests.building import records, run_stages, write_suite
from litmus_pipeline_tests.orchestration.servers import aws_client
from litmus_pipeline_tests.support import PROJECT

pytestmark = [pytest.mark.system, pytest.mark.usefixtures("on_s3")]
PRUNE = ("prune", "--older-than", "0s", "--yes")
TRIAL = Record(seed=1, probe_id="p0", delivery="blocked", evidence="wire", origin="request")


@pytest.fixture
def allow(on_s3, monkeypatch):
    """Switches to credentials with the documented policy, less some actions."""
    documented = re.search(r"(?s)```json\n(.*?)```", (PROJECT / "docs/cluster.md").read_text())[1]

    def switch(*, without=()):
        policy = json.loads(
            documented.replace("evidence/litmus", on_s3["LITMUS_STORE"].removeprefix("s3://"))
        )
        for statement in policy["Statement"]:
            statement["Action"] = [action for action in statement["Action"] if action not in without]
        policy["Statement"] = [statement for statement in policy["Statement"] if statement["Action"]]
        granted = aws_client("sts", on_s3).assume_role(
            RoleArn="arn:minio:iam:::role/litmus", RoleSessionName="litmus", Policy=json.dumps(policy)
        )["Credentials"]
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", granted["AccessKeyId"])
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", granted["SecretAccessKey"])
        monkeypatch.setenv("AWS_SESSION_TOKEN", granted["SessionToken"])
        fsspec.get_filesystem_class("s3").clear_instance_cache()

    return switch


def test_the_first_writer_wins():
    folder = Store().folder / "claims"

    def claim(content):
        folder.create("one", content)
        return folder.read("one")

    with ThreadPoolExecutor(4) as threads:
        winners = set(threads.map(claim, [b"a", b"b", b"c", b"d"]))
    assert winners == {claim(b"late")} != {b"late"}
    assert (folder.names(), folder.read("other")) == (["one"], None)


def test_with_the_documented_policy_a_journal_makes_an_admit_stale_and_a_halt_holds(allow, tmp_path):
    allow()
    assert run_stages(write_suite(tmp_path, records() + records(seed=10)))
    assert run_stages(write_suite(tmp_path, records()), "e2")
    evaluation = Store().open("e")

    with evaluation.journal(1) as journal:
        journal.add(TRIAL)
        assert current_decision(Store(), "e").decision == "stale"
    assert (evaluation.has_journal(1), len(evaluation.evidence(1))) == (False, 1)

    assert run_stages(write_suite(tmp_path, records(scrubbed=2))).decision == "halt"
    assert run_stages(write_suite(tmp_path, records())).decision == "halt"
    assert "cells" not in evaluation.folder.names()
    assert current_decision(Store(), "e2").decision == "admit"


@pytest.mark.parametrize("action", ["s3:ListBucket", "s3:GetObject", "s3:PutObject"])
def test_a_missing_permission_is_named_and_admits_nothing(allow, tmp_path, action):
    allow(without=[action])
    with pytest.raises(StoreError, match=action):
        run_stages(write_suite(tmp_path, records()))


def test_reading_needs_no_permission_to_write(allow, evaluation, litmus):
    evaluation(records())
    allow(without=["s3:PutObject", "s3:DeleteObject"])
    assert litmus("status", "e").code == litmus("report", "e").code == litmus(*PRUNE[:-1]).code == 0


def test_a_denied_delete_is_reported_and_hides_no_halt(allow, evaluation, caplog):
    allow(without=["s3:DeleteObject"])
    assert evaluation(records())
    with pytest.raises(StoreError, match="s3:DeleteObject"), Store().open("e").journal(1) as journal:
        journal.add(TRIAL)
    assert evaluation(records(scrubbed=2)).decision == "halt"
    assert "cells/0.parquet was not deleted" in caplog.text


def test_a_prune_that_is_denied_its_deletes_says_so_and_the_next_finishes(allow, evaluation, litmus):
    evaluation(records(failed=1), name="e")
    last = evaluation(records(), name="e2")
    allow(without=["s3:DeleteObject"])
    denied = litmus(*PRUNE)
    assert (denied.code, "s3:DeleteObject" in denied.out) == (4, True)
    assert "e was pruned" in litmus("status", "e").err

    allow()
    assert litmus(*PRUNE).code == 0
    assert (Store().folder / "evaluations").names() == ["e2"]
    assert current_decision(Store(), "e2") == last


def test_a_folder_of_more_than_one_page_is_listed_and_removed_whole():
    root = Store().folder
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda number: (root / "many").write(str(number), b""), range(1001)))
    root.write("many-more", b"")
    assert len((root / "many").names()) == len((root / "many").files()) == 1001
    root.remove("many")
    assert root.names() == ["format.json", "many-more"]


def test_a_read_or_a_listing_is_one_request_whether_or_not_it_finds_anything(caplog):
    folder = Store().folder / "full"
    folder.write("file", b"content")
    with caplog.at_level(logging.DEBUG, "botocore.endpoint"):
        found = folder.read("file"), folder.read("none"), folder.names(), (folder / "none").names()
    assert found == (b"content", None, ["file"], [])
    assert caplog.text.count("Sending http request") == 4


@pytest.mark.parametrize("lost", range(3))
def test_the_loss_of_any_trial_of_a_journal_shows(lost):
    bucket = Store().folder
    ledger = SeedLedger(bucket / "ledger", bucket / "copy")
    journal = Journal(bucket / "journal", ledger)
    for number in range(3):
        journal.add(Record(seed=0, probe_id=f"p{number}", origin="request"))
    check_journal(bucket / "journal", ledger)
    (bucket / "journal").remove(journal_files(bucket / "journal")[lost])
    with pytest.raises(DamagedError):
        check_journal(bucket / "journal", ledger)
