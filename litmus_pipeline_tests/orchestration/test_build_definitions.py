"""`build_definitions`, merged with a project's own definitions."""

import subprocess
import sys
from datetime import UTC, datetime

import dagster as dg
import pytest

from litmus_pipeline.definitions import build_definitions
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.store import Store
from litmus_pipeline_tests.building import records, run_stages, write_lines, write_suite


class Warehouse(dg.IOManager):
    def handle_output(self, context, obj):
        pytest.fail("the project's IO manager was given an output")

    def load_input(self, context):
        pytest.fail("the project's IO manager was asked for an input")


def own_definitions():
    @dg.asset
    def manifest(litmus_store: dg.ResourceParam[str]) -> None:
        pass

    @dg.op
    def judge_old_runs() -> None:
        pass

    @dg.job
    def run_seed() -> None:
        judge_old_runs()

    return dg.Definitions(
        assets=[manifest],
        jobs=[run_seed],
        schedules=[dg.ScheduleDefinition("nightly", job=run_seed, cron_schedule="@daily")],
        sensors=[dg.SensorDefinition("gate_sensor", evaluation_fn=lambda: None)],
        resources={"litmus_store": "theirs", "io_manager": Warehouse()},
        executor=dg.multiprocess_executor,
    )


def test_two_copies_and_a_project_with_the_same_names_each_keep_to_their_own(tmp_path, instance):
    """Both copies have an evaluation of one name. Only the schedules and sensors start anything."""
    for folder, failed in [("a", 0), ("b", 1)]:
        write_suite(tmp_path / folder, source={"path": "{date}.jsonl"})
        write_lines(tmp_path / folder / "2026-01-31.jsonl", records(failed=failed))
    merged = dg.Definitions.merge(
        own_definitions(),
        build_definitions(suites="a", store="store-a", key_prefix="a"),
        build_definitions(suites=[tmp_path / "b"], store=tmp_path / "store-b", key_prefix=["ml", "b"]),
    )
    dg.Definitions.validate_loadable(merged)
    repository = merged.get_repository_def()
    started = []

    def run(job, request):
        started.append(job)
        repository.get_job(job).execute_in_process(
            request.run_config, instance, request.partition_key, raise_on_error=False, tags=request.tags
        )

    cursors = {}
    for prefix in ("a", "ml__b"):
        night = datetime(2026, 1, 31, 2, tzinfo=UTC)
        with dg.build_schedule_context(instance, night, merged.resources, repository) as context:
            [request] = repository.get_schedule_def(f"{prefix}__nightly").evaluate_tick(context).run_requests
        run(f"{prefix}__freeze_manifest", request)
    for name in ["a__gate_sensor", "ml__b__gate_sensor"] * 4:
        with dg.build_sensor_context(
            instance,
            cursors.get(name),
            definitions=merged,
            resources=merged.resources,
            instance_ref=instance.get_ref(),
        ) as context:
            tick = repository.get_sensor_def(name).evaluate_tick(context)
        cursors[name] = tick.cursor
        for request in tick.run_requests:
            run(request.job_name, request)

    jobs = ("freeze_manifest", "run_seed", "decide_gate")
    assert started == [f"{prefix}__{job}" for job in jobs for prefix in ("a", "ml__b")]
    for prefix, store, decision in [(["a"], "store-a", "admit"), (["ml", "b"], "store-b", "block")]:
        assert Store(store).open("suite.2026-01-31").document("decision")["decision"] == decision
        report = instance.get_latest_materialization_event(dg.AssetKey([*prefix, "gate_report"]))
        assert report.asset_materialization.metadata["decision"].value == decision
    assert instance.get_dynamic_partitions("evaluation") == Store().names() == []


def test_without_a_prefix_the_keys_are_plain_and_the_executor_is_the_projects():
    merged = dg.Definitions.merge(build_definitions(), dg.Definitions(executor=dg.multiprocess_executor))
    assert dg.AssetKey("gate_decision") in merged.resolve_all_asset_keys()
    assert merged.resolve_job_def("run_seed").executor_def.name == "in_process"


@pytest.mark.parametrize(
    "arguments", [{"suites": []}, {"suites": ""}, {"store": ""}, {"key_prefix": "a/b"}, {"key_prefix": [""]}]
)
def test_an_argument_that_names_nothing_is_refused(arguments):
    with pytest.raises(InputError, match=f"`{next(iter(arguments))}`"):
        build_definitions(**arguments)


def test_the_environments_suites_are_read_only_for_defs(monkeypatch):
    monkeypatch.setenv("LITMUS_SUITES", "absent.yaml")
    script = (
        "import sys; from litmus_pipeline.definitions import build_definitions; "
        "print('imported', file=sys.stderr); from litmus_pipeline.definitions import defs"
    )
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stderr
    assert output.startswith("imported\nA suite is left out.")


def test_the_report_alone_shows_a_stale_decision_and_does_not_decide(tmp_path, materialize):
    run_stages(write_suite(tmp_path, records()), "suite.e")
    Store().open("suite.e").add_seeds([5])
    for assets, decision in [("gate_report", "stale"), ("gate_decision gate_report", "block")]:
        result = materialize(assets, "suite.e")
        [event] = result.get_asset_materialization_events()
        assert event.asset_key == dg.AssetKey("gate_report")
        assert event.materialization.metadata["decision"].value == decision
        assert result.success == (decision == "stale")
