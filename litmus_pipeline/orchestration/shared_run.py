"""The job in which a command runs many seeds, one after another.

Starting a Dagster run takes many times as long as a small seed's work. This job is one run, and records the
same materializations and checks, each on its seed's own partition. The UI does not offer it.
"""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, NamedTuple

import dagster as dg

from litmus_pipeline.model.errors import HaltedError, StoreError
from litmus_pipeline.orchestration.namespace import Namespace
from litmus_pipeline.orchestration.runs import SHARED_JOB
from litmus_pipeline.orchestration.seed_work import SCRUB_CHECK, Metadata, SeedWork, Verification
from litmus_pipeline.orchestration.supervision import supervise
from litmus_pipeline.sources.transforms import custom_transform_names
from litmus_pipeline.stages.sequence import show_seed_progress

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
        with supervise(context):
            store = namespace.store(context).open()
            show_seed_progress(0, len(config.seeds))
            works = (
                SeedWork(context, namespace, store, store.open(config.evaluation), seed)
                for seed in config.seeds
            )
            frozen = store.open(config.evaluation).frozen
            # A live seed is reported before the next is sent. A transform may be slow or tied to a thread.
            in_turn = frozen.is_live or custom_transform_names(frozen.rules)
            for done, seed in enumerate(_verify_in_turn(works) if in_turn else _verify_ahead(works), 1):
                yield from _count_and_report(seed)
                show_seed_progress(done, len(config.seeds))

    @dg.job(name=namespace.name(SHARED_JOB), resource_defs=resources, executor_def=dg.in_process_executor)
    def run_seeds() -> None:
        """Deliver, verify and count several seeds of an evaluation. It stops at a halt."""
        make_seed_tables()

    return run_seeds


def shared_run_config(namespace: Namespace, evaluation: str, seeds: Sequence[int]) -> dict[str, Any]:
    return {"ops": {namespace.name(_OP): {"config": {"evaluation": evaluation, "seeds": list(seeds)}}}}


def _verify_in_turn(works: Iterable[SeedWork]) -> Iterator[_StartedSeed]:
    """Deliver and verify each seed when the caller asks for it."""
    return (_StartedSeed(work, work.deliver(), work.verify()) for work in works)


def _verify_ahead(works: Iterable[SeedWork]) -> Iterator[_StartedSeed]:
    """Verify each seed on a second thread while the caller counts the one before, up to the one that halts.

    Delivery stays on this thread, where Ctrl-C can end it: it may wait for a lock, a source or a judge.
    """
    ready: list[_StartedSeed] = []
    with ThreadPoolExecutor(1) as thread:
        for work in works:
            delivered = work.deliver()
            verifying = thread.submit(copy_context().run, work.verify)
            yield from ready
            ready = [_StartedSeed(work, delivered, verifying.result())]
            if verifying.result().halt is not None:
                break
    yield from ready


def _count_and_report(seed: _StartedSeed) -> Iterator[Any]:
    """Make the seed's other two tables, and yield the events that the job `run_seed` would."""
    work, delivered, verification = seed
    yield work.materialization("delivered_payloads", delivered)
    yield work.materialization("verified_trials", verification.metadata)
    checked = work.namespace.key("verified_trials")
    yield dg.AssetCheckEvaluation(checked, SCRUB_CHECK, blocking=True, **verification.check)
    yield from work.stop_if_halted(verification)
    yield work.materialization("quarantine", work.quarantine(verification.table))
    try:
        yield work.materialization("cells", work.count(verification.table))
    except (HaltedError, StoreError):
        if not work.evaluation.is_halted():  # a later seed's halt removes the cells, and is reported next
            raise
