"""The job in which a command runs many seeds, one after another.

Starting a Dagster run takes many times as long as a small seed's work. This job is one run, and records the
same materializations and checks, each on its seed's own partition. The UI does not offer it.
"""

from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import dagster as dg

from litmus_pipeline.files.read_ahead import read_ahead
from litmus_pipeline.model.errors import HaltedError
from litmus_pipeline.orchestration.namespace import Namespace
from litmus_pipeline.orchestration.runs import SHARED_JOB
from litmus_pipeline.orchestration.seed_work import SCRUB_CHECK, Metadata, SeedWork, Verification
from litmus_pipeline.orchestration.sqlite_tuning import keeping_databases_open
from litmus_pipeline.orchestration.supervision import supervise
from litmus_pipeline.stages.sequence import show_seed_progress
from litmus_pipeline.store import Store

_OP = "make_seed_tables"


class SeedsConfig(dg.Config):
    evaluation: str
    seeds: list[int]


class _StartedSeed(NamedTuple):
    """A seed that is delivered and verified, and of which Dagster has not been told yet."""

    work: SeedWork
    delivered: Metadata
    verification: Verification


def build_shared_job(namespace: Namespace, resources: dict[str, Any]) -> dg.JobDefinition:
    @dg.op(name=namespace.name(_OP), out={}, required_resource_keys=namespace.resource_keys)
    def make_seed_tables(context: dg.OpExecutionContext, config: SeedsConfig) -> Iterator[Any]:
        with supervise(context), keeping_databases_open(f"runs/{context.run.run_id}.db"):
            store = namespace.store(context).open()
            show_seed_progress(0, len(config.seeds))
            is_live = store.open(config.evaluation).frozen.is_live
            verified = _verify_seeds(context, namespace, store, config)
            # A recorded seed is verified while the one before it is counted. Live trials need this thread.
            for done, seed in enumerate(verified if is_live else read_ahead(verified), 1):
                yield from _count_and_report(seed)
                show_seed_progress(done, len(config.seeds))

    @dg.job(name=namespace.name(SHARED_JOB), resource_defs=resources, executor_def=dg.in_process_executor)
    def run_seeds() -> None:
        """Deliver, verify and count several seeds of an evaluation. It stops at a halt."""
        make_seed_tables()

    return run_seeds


def shared_run_config(namespace: Namespace, evaluation: str, seeds: Sequence[int]) -> dict[str, Any]:
    return {"ops": {namespace.name(_OP): {"config": {"evaluation": evaluation, "seeds": list(seeds)}}}}


def _verify_seeds(
    context: dg.OpExecutionContext, namespace: Namespace, store: Store, config: SeedsConfig
) -> Generator[_StartedSeed, None, None]:
    """Deliver and verify the seeds in order, up to the one that halts."""
    for seed in config.seeds:
        work = SeedWork(context, namespace, store, store.open(config.evaluation), seed)
        verified = _StartedSeed(work, work.deliver(), work.verify())
        yield verified
        if verified.verification.halt is not None:
            return


def _count_and_report(seed: _StartedSeed) -> Iterator[Any]:
    """Make the seed's other two tables, and yield the events that the job `run_seed` would."""
    work, delivered, verification = seed
    yield work.materialization("delivered_payloads", delivered)
    yield work.materialization("verified_trials", verification.metadata)
    checked = work.namespace.key("verified_trials")
    yield dg.AssetCheckEvaluation(checked, SCRUB_CHECK, blocking=True, **verification.check)
    yield from work.stop_if_halted(verification)
    yield work.materialization("quarantine", work.quarantine(verification.table))
    with suppress(HaltedError):  # a later seed has halted, and reports that in its turn
        yield work.materialization("cells", work.count(verification.table))
