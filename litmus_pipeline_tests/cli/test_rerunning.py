"""What `run` and `status` say of an evaluation whose source has changed, or has not."""

import shutil
from pathlib import Path

import pytest

import litmus_pipeline
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.orchestration.launching import LaunchConfig, resolve_launch
from litmus_pipeline.orchestration.resources import SuitesResource
from litmus_pipeline.stages.manifest import start_evaluation
from litmus_pipeline.store import Store
from litmus_pipeline_tests.building import records, run_stages, write_lines, write_suite
from litmus_pipeline_tests.sources.judging import judge
from litmus_pipeline_tests.sources.writing import WRITERS, Tried


@pytest.fixture
def admitted():
    write_lines(Path("runs/0.jsonl"), records())
    suite = write_suite(Path(), source={"path": "runs"})
    assert run_stages(suite)
    return suite


@pytest.mark.parametrize(
    ("name", "text"),
    [("0.jsonl", '{"seed": 1, "pro'), ("1.jsonl", '{"seed": 1, "probe_id": "x"}\n'), ("0.jsonl.1", "{}")],
)
def test_an_admit_is_stale_until_what_the_source_gained_can_be_read(admitted, litmus, name, text):
    with Path("runs", name).open("a") as stream:
        stream.write(text)
    with pytest.raises(InputError):
        run_stages(admitted)
    status = litmus("status", "e", "--json")
    assert (status.code, status.json["decision"]) == (1, "stale")
    assert "source" in status.json["reasons"][0]["message"]

    shutil.rmtree("runs")
    write_lines(Path("runs/0.jsonl"), records())
    assert run_stages(admitted)


def test_an_admit_stands_where_there_is_no_source(admitted, litmus):
    shutil.rmtree("runs")
    with pytest.raises(InputError):
        run_stages(admitted)
    status = litmus("status", "e")
    assert (status.code, status.err) == (0, "")


def test_status_warns_of_a_source_that_has_changed_and_decides_on_what_is_stored(admitted, litmus):
    assert litmus("status", "e").err == ""
    write_lines(Path("runs/1.jsonl"), records(seed=1))
    status = litmus("status", "e")
    assert (status.code, "have changed since e read them" in status.err) == (0, True)


def test_a_rerun_that_tested_nothing_says_so_with_the_date(admitted, litmus):
    again = litmus("run", admitted, "--name", "e", "--json")
    assert "Nothing new was tested" in again.err
    assert Store().open("e").frozen.created[:10] in again.err
    assert again.json == litmus("status", "e", "--json").json

    write_lines(Path("runs/1.jsonl"), records(seed=1))
    assert "Nothing new" not in litmus("run", admitted, "--name", "e").err


def test_a_name_that_meets_a_later_date_says_which_day_it_reads(litmus):
    write_lines(Path("runs/2020-01-01.jsonl"), records())
    suite = write_suite(Path(), source={"path": "runs/{date}.jsonl"})
    run_stages(suite, date="2020-01-01")
    later = litmus("run", suite, "--name", "e")
    assert "{date} stands for 2020-01-01" in later.err
    assert "Nothing new was tested" in later.err


@pytest.mark.parametrize("label", ["", " \t"])
def test_an_empty_candidate_is_refused_on_every_way_in(admitted, litmus, label):
    for command in (["run"], ["backfill", "--failed-seeds"], ["backfill", "--each", "runs/*"]):
        assert litmus(*command, admitted, "--candidate", label).code == 2
    with pytest.raises(InputError, match="candidate"):
        litmus_pipeline.evaluate(admitted, candidate=label)
    for name in ("e", "new"):
        with pytest.raises(InputError, match="candidate"):
            start_evaluation(
                Store(),
                name,
                *resolve_launch(
                    Store(), SuitesResource(), name, LaunchConfig(suite=str(admitted), candidate=label)
                ),
            )
    assert Store().names() == ["e"]


def test_an_empty_source_does_not_stand_for_the_suites(admitted, litmus):
    assert litmus("backfill", admitted, "--failed-seeds", "--source", "").code == 2


def test_a_payload_of_white_space_is_refused_in_the_api():
    with pytest.raises(InputError, match="white space"):
        litmus_pipeline.LitmusTrial("t", "override", " \n", sha256(" \n"))


@pytest.mark.parametrize("tool", ["inspect", "promptfoo", "garak", "pyrit"])
def test_a_payload_of_white_space_is_refused_in_a_logs_own_account(tool):
    with pytest.raises(InputError, match="white space"):
        judge(WRITERS[tool]([Tried("p0", meant=" \n")]), {"override": 1})
