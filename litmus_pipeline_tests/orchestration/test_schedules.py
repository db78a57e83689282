import os
from datetime import UTC, datetime

import dagster as dg
import pytest
from hypothesis import given
from hypothesis import strategies as st

from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.schedule import Schedule
from litmus_pipeline.orchestration.definitions import code_location
from litmus_pipeline.orchestration.resources import StoreResource, SuitesResource
from litmus_pipeline.stages.gate_decision import current_decision
from litmus_pipeline.store import Store
from litmus_pipeline.suites.catalog import read_catalog
from litmus_pipeline.suites.reading import load_suite
from litmus_pipeline_tests.building import codes, records, write_suite

DATED = {"path": "runs/{date}.jsonl"}


def tick(instance, name, moment):
    return evaluate_tick(instance, name, moment).run_requests


def evaluate_tick(instance, name, moment, definitions=None):
    definitions = definitions or code_location(StoreResource(), SuitesResource())
    repository = definitions.get_repository_def()
    context = dg.build_schedule_context(instance, moment, definitions.resources, repository)
    with context:
        return repository.get_schedule_def(name).evaluate_tick(context)


def test_a_night_is_dated_in_its_zone_runs_once_and_blocks_without_files(tmp_path, instance, materialize):
    write_suite(tmp_path, source=DATED, schedule={"cron": "30 0 * * *", "timezone": "Europe/Berlin"})
    night = datetime(2026, 1, 30, 23, 30, tzinfo=UTC)

    [request] = tick(instance, "nightly_suite", night)
    assert request.partition_key == "suite.2026-01-31"
    assert materialize("manifest", request.partition_key, **request.run_config["ops"]["manifest"]["config"])
    assert not tick(instance, "nightly_suite", night)

    assert Store().open("suite.2026-01-31").launch().date == "2026-01-31"
    assert not materialize("gate_decision", "suite.2026-01-31").success
    assert codes(current_decision(Store(), "suite.2026-01-31")) == ["no_seeds"]


def test_without_a_suite_there_are_sensors_and_a_schedule_that_is_off(instance, monkeypatch):
    monkeypatch.delenv("LITMUS_SUITES")
    definitions = code_location(StoreResource(), SuitesResource())
    assert [sensor.default_status.value for sensor in definitions.sensors] == ["RUNNING"] * 5
    assert [(each.name, each.default_status.value) for each in definitions.schedules] == [
        ("nightly", "STOPPED")
    ]
    [request] = tick(instance, "nightly", datetime(2026, 1, 31, 2, tzinfo=UTC))
    assert request.partition_key == "starter.2026-01-31"


def test_nightly_never_judges_the_same_files_again(tmp_path, instance):
    write_suite(tmp_path, records())
    assert not tick(instance, "nightly", datetime(2026, 1, 31, 2, tzinfo=UTC))


def test_dotted_names_and_a_broken_file_leave_the_others_working(tmp_path, monkeypatch):
    for name in ("a", "a.b", "a-b"):
        write_suite(tmp_path / "all" / name, name=name, source=DATED, schedule={"cron": "@daily"})
    (tmp_path / "all" / "broken.yaml").write_text("name: [")
    monkeypatch.setenv("LITMUS_SUITES", os.pathsep.join(["all", "all/a/suite.yaml", "absent.yaml"]))

    schedules = code_location(StoreResource(), SuitesResource()).get_repository_def().schedule_defs
    assert sum(schedule.default_status.value == "RUNNING" for schedule in schedules) == 3
    assert [read_catalog().suite_of(name).name for name in ("a.b", "a.b.c", "a.c.b")] == ["a", "a.b", "a"]
    with pytest.raises(InputError, match=r"(?s)names no suite.*broken\.yaml.*absent\.yaml"):
        read_catalog().suite_of("unknown.first")


def test_ui_refuses_two_suites_of_one_name(tmp_path, litmus):
    refused = litmus("ui", *(write_suite(tmp_path / folder, records()) for folder in "ab"))
    assert refused.code == 2
    assert "a/suite.yaml and b/suite.yaml have the same name" in refused.err


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        ({"cron": "0 2 * *"}, "five fields"),
        ({"cron": "0 24 * * *"}, "'24' cannot be the hour"),
        ({"cron": "*/0 2 * * *"}, "cannot be the minute"),
        ({"cron": "0 2 30 feb *"}, "never comes"),
        ({"cron": "0 2 * * *", "timezone": "new york"}, "such as America/New_York"),
        ({"cron": "0 2 * * *", "timezone": "Europe"}, "not a time zone"),
    ],
)
def test_a_bad_schedule_names_its_line_and_cause(tmp_path, schedule, message):
    with pytest.raises(InputError, match=rf"line \d+, `schedule\.\w+`: .*{message}"):
        load_suite(write_suite(tmp_path, source=DATED, schedule=schedule))


PIECES = [
    "*",
    "*/2",
    "0",
    "1",
    "07",
    "2",
    "12",
    "30",
    "31",
    "1-5",
    "5-1",
    "1,3",
    "1-9/3",
    "5/2",
    "feb",
    "MON-fri",
]


@given(st.lists(st.tuples(st.integers(0, 4), st.sampled_from(PIECES)), max_size=3))
def test_dagster_takes_every_cron_that_a_suite_does(changes):
    cron = " ".join(dict(changes).get(at, "*") for at in range(5))
    try:
        Schedule(cron=cron)
    except ValueError:
        return
    assert dg.ScheduleDefinition(job_name="any", cron_schedule=cron).cron_schedule == cron  # or it raises
