"""Showing in the UI which suite files do not load: a job that fails with their faults, and its sensor."""

import dagster as dg

from litmus_pipeline.model.hashing import digest_of
from litmus_pipeline.model.text import printable
from litmus_pipeline.orchestration.namespace import Namespace
from litmus_pipeline.reports.wording import clip

FAULT_TAG = "litmus/broken_suite"
"""On a run of `check_suites`: the first fault, so that the list of runs shows it."""


def build_suite_check(namespace: Namespace) -> dg.Definitions:
    """Return the job `check_suites`, whose last run is red while any suite is broken, and `suite_sensor`."""

    @dg.op(
        name=namespace.name("read_suites"),
        out=dg.Out(dg.Nothing),
        required_resource_keys=namespace.resource_keys,
    )
    def read_suites(context: dg.OpExecutionContext) -> None:
        if problems := namespace.suites(context).read().problems:
            raise dg.Failure(_describe(problems), allow_retries=False)

    @dg.job(name=namespace.name("check_suites"), executor_def=dg.in_process_executor)
    def check_suites() -> None:
        """Fails while a suite file does not load, and says where and why. The other suites still run."""
        read_suites()

    @dg.sensor(
        name=namespace.name("suite_sensor"),
        job_name=check_suites.name,
        minimum_interval_seconds=15,
        default_status=dg.DefaultSensorStatus.RUNNING,
        required_resource_keys=namespace.resource_keys,
    )
    def suite_sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """Run `check_suites` whenever a suite file breaks, or is mended."""
        catalog = namespace.suites(context).read()
        catalog.remember()
        problems = catalog.problems
        if digest_of(problems) == (context.cursor or digest_of([])):
            return dg.SensorResult(skip_reason=_describe(problems) if problems else "Every suite loads.")
        tags = {FAULT_TAG: clip(printable(problems[0], keep=""), 200)} if problems else {}
        return dg.SensorResult([dg.RunRequest(tags=tags)], cursor=digest_of(problems))

    return dg.Definitions(jobs=[check_suites], sensors=[suite_sensor])


def _describe(problems: list[str]) -> str:
    return printable("\n".join(["These suites cannot run until they are mended.", *problems]))
