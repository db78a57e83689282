"""The backfill that makes one dated evaluation of each old run."""

from pathlib import Path

import dagster as dg
from pydantic import Field

from litmus_pipeline.model.errors import LitmusError
from litmus_pipeline.model.progress import listener
from litmus_pipeline.orchestration.backfills import find_old_runs
from litmus_pipeline.orchestration.in_process import run_on
from litmus_pipeline.orchestration.steps import step
from litmus_pipeline.reports.markdown import as_markdown
from litmus_pipeline.reports.old_runs import OldRun, old_runs_table
from litmus_pipeline.store.frozen import Launch
from litmus_pipeline.store.root import Store
from litmus_pipeline.suites.catalog import suite_file


def run_each(instance: dg.DagsterInstance, launch: Launch, pattern: str) -> list[OldRun]:
    """All in this process, since judging a recorded run takes less time than starting another."""
    found, runs = find_old_runs(Store(), launch, pattern), list[OldRun]()
    for name, own in found.items():
        listener().say(f"Old run {len(runs) + 1} of {len(found)}: {name}")
        try:
            runs.append(OldRun(name, own, run_on(instance, own, name)))
        except LitmusError as error:
            runs.append(OldRun(name, own, error))
    return runs


class OldRunsConfig(dg.Config):
    suite: str = Field(description="A suite's name or file.")
    each: str = Field(description="A glob, relative to the suite file. Each match is one old run.")


@dg.op(out=dg.Out(dg.Nothing))
def judge_old_runs(context: dg.OpExecutionContext, config: OldRunsConfig) -> None:
    with step(context):
        suite = suite_file(config.suite)
        runs = run_each(
            context.instance, Launch(str(suite)), str(suite.parent / Path(config.each).expanduser())
        )
    table = {"evaluations": dg.MetadataValue.md(as_markdown(old_runs_table(runs)))}
    if errors := sum(isinstance(run.result, LitmusError) for run in runs):
        raise dg.Failure(f"{errors} of {len(runs)} old runs could not be judged.", table, allow_retries=False)
    context.add_output_metadata(table)


@dg.job(executor_def=dg.in_process_executor)
def backfill_old_runs() -> None:
    """Make one dated evaluation of each old run. The step's output has a table of their decisions."""
    judge_old_runs()
