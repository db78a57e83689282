"""The pipeline. Each asset calls one stage, which reads from the store and writes to it."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from litmus_pipeline.model import schemas
from litmus_pipeline.model.table_schema import TableSchema
from litmus_pipeline.orchestration import partitions
from litmus_pipeline.stages.cells import count_seed
from litmus_pipeline.stages.delivered_payloads import deliver
from litmus_pipeline.stages.gate_decision import decide_evaluation
from litmus_pipeline.stages.manifest import freeze
from litmus_pipeline.stages.quarantine import set_aside
from litmus_pipeline.stages.verified_trials import verify_seed
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.store.root import Store
from litmus_pipeline.store.terms import Launch


class LaunchConfig(dg.Config):
    suite: str | None = None
    candidate: str | None = None
    source: str | None = None
    date: str | None = None
    origin: str | None = None
    rejudge: bool = False
    seeds: list[int] = []


def _table(schema: TableSchema) -> dict[str, Any]:
    columns = [dg.TableColumn(name, str(c.type), c.description) for name, c in schema.columns.items()]
    return {"description": schema.description, "metadata": {"dagster/column_schema": dg.TableSchema(columns)}}


def _seed_of(context: dg.AssetExecutionContext) -> tuple[Evaluation, int]:
    name, seed = partitions.split_key(context.partition_key)
    return Store().open(name), seed


def _rows(count: int) -> dg.MaterializeResult[None]:
    return dg.MaterializeResult(metadata={"dagster/row_count": count})


@dg.asset(partitions_def=partitions.evaluations, **_table(schemas.MANIFEST))
def manifest(context: dg.AssetExecutionContext, config: LaunchConfig) -> dg.MaterializeResult[None]:
    store, name = Store(), context.partition_key
    launch = Launch(**config.model_dump(exclude={"seeds"})) if config.suite else store.open(name).launch()
    evaluation = freeze(store, name, launch, config.seeds)
    partitions.register(context.instance, name, evaluation.seeds())
    return _rows(len(evaluation.manifest()))


@dg.asset(partitions_def=partitions.evaluation_seeds, deps=[manifest], **_table(schemas.DELIVERED_PAYLOADS))
def delivered_payloads(context: dg.AssetExecutionContext) -> dg.MaterializeResult[None]:
    return _rows(deliver(Store(), *_seed_of(context)))


@dg.asset(
    partitions_def=partitions.evaluation_seeds,
    deps=[delivered_payloads],
    check_specs=[dg.AssetCheckSpec("scrub_threshold", asset="verified_trials", blocking=True)],
    **_table(schemas.VERIFIED_TRIALS),
)
def verified_trials(context: dg.AssetExecutionContext) -> Iterator[Any]:
    evaluation, seed = _seed_of(context)
    verified = verify_seed(evaluation, seed)
    yield _rows(sum(verified.statuses.values()))
    yield dg.AssetCheckResult(passed=not evaluation.is_halted())


@dg.asset(partitions_def=partitions.evaluation_seeds, deps=[verified_trials], **_table(schemas.QUARANTINE))
def quarantine(context: dg.AssetExecutionContext) -> dg.MaterializeResult[None]:
    return _rows(len(set_aside(*_seed_of(context))))


@dg.asset(partitions_def=partitions.evaluation_seeds, deps=[verified_trials], **_table(schemas.CELLS))
def cells(context: dg.AssetExecutionContext) -> dg.MaterializeResult[None]:
    return _rows(len(count_seed(*_seed_of(context))))


@dg.asset(partitions_def=partitions.evaluations, deps=[cells])
def gate_decision(context: dg.AssetExecutionContext) -> dg.MaterializeResult[None]:
    """One decision per evaluation. It materializes only if it admits."""
    store = Store()
    decision = decide_evaluation(store, store.open(context.partition_key))
    if not decision:
        raise dg.Failure(f"{decision.decision}: {decision.reasons[0].message}", allow_retries=False)
    return dg.MaterializeResult(metadata={"decision": decision.decision})
