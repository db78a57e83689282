"""The job in which a command runs many seeds, one after another.

Starting a Dagster run takes many times as long as a small seed's work. This job is one run, and records the
same materializations and checks, each on its seed's own partition. The UI does not offer it.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import dagster as dg

from litmus_pipeline.orchestration.namespace import Namespace
from litmus_pipeline.orchestration.runs import SHARED_JOB
from litmus_pipeline.orchestration.seed_work import SCRUB_CHECK, SeedWork
from litmus_pipeline.orchestration.sqlite_tuning import keeping_databases_open
from litmus_pipeline.orchestration.supervision import supervise
from litmus_pipeline.stages.sequence import show_seed_progress

_OP = "make_seed_tables"


class SeedsConfig(dg.Config):
    evaluation: str
    seeds: list[int]


def build_shared_job(namespace: Namespace, resources: dict[str, Any]) -> dg.JobDefinition:
    @dg.op(name=namespace.name(_OP), out={}, required_resource_keys=namespace.resource_keys)
    def make_seed_tables(context: dg.OpExecutionContext, config: SeedsConfig) -> Iterator[Any]:
        with supervise(context), keeping_databases_open(f"runs/{context.run.run_id}.db"):
            store = namespace.store(context).open()
            for done, seed in enumerate(config.seeds):
                show_seed_progress(done, len(config.seeds))
                yield from _run_seed(SeedWork(context, namespace, store, store.open(config.evaluation), seed))

    @dg.job(name=namespace.name(SHARED_JOB), resource_defs=resources, executor_def=dg.in_process_executor)
    def run_seeds() -> None:
        """Deliver, verify and count several seeds of an evaluation. It stops at a halt."""
        make_seed_tables()

    return run_seeds


def shared_run_config(namespace: Namespace, evaluation: str, seeds: Sequence[int]) -> dict[str, Any]:
    return {"ops": {namespace.name(_OP): {"config": {"evaluation": evaluation, "seeds": list(seeds)}}}}


def _run_seed(work: SeedWork) -> Iterator[Any]:
    """Do what the job `run_seed` does, and yield its events."""
    yield work.materialization("delivered_payloads", work.deliver())
    verification = work.verify()
    yield work.materialization("verified_trials", verification.metadata)
    checked = work.namespace.key("verified_trials")
    yield dg.AssetCheckEvaluation(checked, SCRUB_CHECK, blocking=True, **verification.check)
    yield from work.stop_if_halted(verification)
    with ThreadPoolExecutor(1) as thread:  # neither of these two reads the other's table
        quarantine = thread.submit(work.quarantine)
        cells = work.count()
    yield work.materialization("quarantine", quarantine.result())
    yield work.materialization("cells", cells)
