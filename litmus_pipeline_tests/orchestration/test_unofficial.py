"""What we ask of Dagster beyond its public API, tried on a real instance."""

import re

import dagster as dg
import pytest

from litmus_pipeline.orchestration.unofficial import cancel_run, end_lost_run, is_backfill_running, tag_run
from litmus_pipeline_tests.support import PROJECT

STATUS = dg.DagsterRunStatus
PUBLIC_METHODS = {
    "add_dynamic_partitions",
    "delete_dynamic_partition",
    "fetch_materializations",
    "get_asset_keys",
    "get_dynamic_partitions",
    "get_run_records",
    "local_temp",
    "report_runless_asset_event",
}
"""Those of DagsterInstance that we use, and that its API reference lists."""


def test_only_one_file_goes_beyond_the_public_api():
    used = set()
    for file in (PROJECT / "litmus_pipeline").rglob("*.py"):
        text = file.read_text()
        assert not re.search(r"\b(dagster|dg)\._", text), file
        if file.parent.name in ("orchestration", "sensors") and file.name != "unofficial.py":
            used.update(re.findall(r"(?<!orchestration\.)[iI]nstance\.(\w+)", text))
    assert used == PUBLIC_METHODS


def test_a_run_can_be_tagged(instance):
    run = instance.add_run(dg.DagsterRun("job", tags={"a": "1"}))
    tag_run(instance, run.run_id, {"b": "2"})
    assert instance.get_run_by_id(run.run_id).tags == {"a": "1", "b": "2"}


@pytest.mark.parametrize(
    ("status", "ended"), [(STATUS.STARTED, STATUS.FAILURE), (STATUS.CANCELING, STATUS.CANCELED)]
)
def test_a_lost_run_can_be_ended(instance, status, ended):
    run = instance.add_run(dg.DagsterRun("job", status=status))
    end_lost_run(instance, run)
    assert instance.get_run_by_id(run.run_id).status == ended


def test_a_running_run_is_asked_to_stop_and_is_not_retried(instance):
    run = instance.add_run(dg.DagsterRun("job", status=STATUS.STARTED))
    cancel_run(instance, run.run_id)
    cancelled = instance.get_run_by_id(run.run_id)
    assert (cancelled.status, cancelled.tags["dagster/max_retries"]) == (STATUS.CANCELING, "0")


def test_an_unknown_backfill_is_not_running(instance):
    """test_daemon.py has one that is."""
    assert not is_backfill_running(instance, "unknown")
