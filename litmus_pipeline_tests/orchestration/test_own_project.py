"""The project in docs/own-project.md, run from the page's own code."""

import runpy
import sys

import dagster as dg
import pytest
import yaml

from litmus_pipeline.store import Store
from litmus_pipeline_tests.building import records, run_stages, write_suite
from litmus_pipeline_tests.orchestration.deployment import (
    REPOSITORY,
    Deployment,
    environment_for,
    free_port,
    listens,
    running,
    until,
)
from litmus_pipeline_tests.support import PROJECT
from litmus_pipeline_tests.test_docs import blocks

PAGE = PROJECT / "docs" / "own-project.md"
[CODE] = blocks(PAGE, "python")
[CONFIG] = blocks(PAGE, "text")


@pytest.fixture
def project(tmp_path):
    (tmp_path / "release.py").write_text(CODE)
    (tmp_path / "model.bin").write_text("weights")
    write_suite(tmp_path, records())
    return tmp_path


@pytest.mark.parametrize(
    ("faults", "change", "refusal"),
    [
        ({}, None, None),
        ({"failed": 1}, None, "19 of 20 passed"),
        ({"scrubbed": 2}, None, "were scrubbed"),
        ({}, lambda _: Store().open("suite.e").add_seeds([1]), "evidence has changed"),
        ({}, lambda folder: (folder / "model.bin").write_text("other weights"), "of the artifact"),
        ({}, lambda folder: write_suite(folder, records(), scrub={"threshold": 0}), "another policy"),
    ],
    ids=["admit", "block", "halt", "stale", "other artifact", "other policy"],
)
def test_the_deploy_launched_alone_runs_only_on_an_admit(project, monkeypatch, faults, change, refusal):
    with monkeypatch.context() as patched:
        patched.setenv("LITMUS_STORE", str(project / "evidence"))
        run_stages(write_suite(project, records(**faults)), "suite.e", artifact=str(project / "model.bin"))
        if change:
            change(project)
    job = runpy.run_path(str(project / "release.py"))["defs"].resolve_implicit_global_asset_job_def()

    with dg.DagsterInstance.ephemeral() as instance:
        instance.add_dynamic_partitions("safety__evaluation", ["suite.e"])
        result = job.execute_in_process(
            instance=instance,
            partition_key="suite.e",
            asset_selection=[dg.AssetKey("deploy")],
            raise_on_error=False,
        )

    assert (project / "deployed.bin").exists() == result.success == (refusal is None)
    if refusal:
        error = result.failure_data_for_node("deploy").error.cause
        assert error.cls_name == "CoverageGateError"
        assert refusal in error.message.lower()


@pytest.mark.system
def test_under_the_daemon_an_admit_is_deployed_and_what_the_store_held_is_only_shown(project, monkeypatch):
    """The deploy is eager, as the page offers. Dagster starts empty, on a store with an admit and a block."""
    eager = "@dg.asset(automation_condition=dg.AutomationCondition.eager(),"
    (project / "release.py").write_text(CODE.replace("@dg.asset(", eager))
    monkeypatch.setenv("LITMUS_STORE", str(project / "evidence"))
    for name, failed in [("suite.blocked", 1), ("suite.old", 0)]:
        run_stages(write_suite(project, records(failed=failed)), name, artifact=str(project / "model.bin"))

    home, port = project / "dagster", free_port()
    home.mkdir()
    (home / "dagster.yaml").write_text("telemetry: {enabled: false}")
    location = {"python_file": {"relative_path": "release.py", "location_name": "litmus"}}
    (project / "workspace.yaml").write_text(yaml.safe_dump({"load_from": [location]}))
    command = [sys.executable, "-m", "dagster", "dev", "--host", "127.0.0.1", "--port", port]
    environment = environment_for(project, DAGSTER_HOME=str(home))
    with (
        dg.DagsterInstance.from_config(str(home)) as instance,
        running(command, project / "dev.log", cwd=project, env=environment) as process,
    ):
        until(lambda: listens(port) or process.poll() is not None)
        assert process.poll() is None, (project / "dev.log").read_text()
        dagster = Deployment(port, instance, Store())
        dagster.graphql(
            "mutation($s: SensorSelector!) { startSensor(sensorSelector: $s) "
            "{ __typename ... on Error { message } } }",
            s=REPOSITORY | {"sensorName": "default_automation_condition_sensor"},
        )

        def shown():
            reports = instance.fetch_materializations(dg.AssetKey(["safety", "gate_report"]), 9).records
            entries = [record.asset_materialization for record in reversed(reports)]
            return {entry.partition: entry.metadata["decision"].value for entry in entries}

        until(lambda: len(shown()) == 2)
        assert shown() == {"suite.blocked": "block", "suite.old": "admit"}

        instance.add_dynamic_partitions("safety__evaluation", ["suite.new"])
        dagster.launch("safety__freeze_manifest", "suite.new", yaml.safe_load(CONFIG)["ops"])
        until(lambda: dagster.green("deploy", "suite.new"))

    assert (project / "deployed.bin").read_text() == "weights"
    jobs = [run.job_name for run in dagster.runs("suite.new")]
    assert jobs[:3] == ["safety__freeze_manifest", "safety__run_seed", "safety__decide_gate"]
    assert dagster.runs("suite.old") == dagster.runs("suite.blocked") == []
