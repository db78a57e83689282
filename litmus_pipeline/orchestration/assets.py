"""The six assets. Each calls its function in `stages/`, and reports what that stored."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from litmus_pipeline.model import schemas
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.orchestration import partitions
from litmus_pipeline.orchestration.launching import LaunchConfig, resolve_launch
from litmus_pipeline.orchestration.metadata import (
    decision_metadata,
    evaluation_metadata,
    row_count,
    scrub_metadata,
    table_documentation,
)
from litmus_pipeline.orchestration.resources import StoreResource, SuitesResource
from litmus_pipeline.orchestration.runs import DECISION_TAG
from litmus_pipeline.orchestration.supervision import supervise
from litmus_pipeline.orchestration.unofficial import tag_run
from litmus_pipeline.reports.webhook import announce
from litmus_pipeline.stages.assessment import assess
from litmus_pipeline.stages.cells import count_seed
from litmus_pipeline.stages.delivered_payloads import deliver_seed
from litmus_pipeline.stages.gate_decision import decide_evaluation
from litmus_pipeline.stages.manifest import start_evaluation
from litmus_pipeline.stages.quarantine import write_quarantine
from litmus_pipeline.stages.verified_trials import verify_seed
from litmus_pipeline.store import Store
from litmus_pipeline.store.evaluation import Evaluation

_PER_EVALUATION: dict[str, Any] = {"partitions_def": partitions.evaluations, "group_name": "litmus"}
_PER_SEED: dict[str, Any] = {"partitions_def": partitions.evaluation_seeds, "group_name": "litmus"}


@dg.asset(**_PER_EVALUATION, **table_documentation(schemas.Manifest))
def manifest(
    context: dg.AssetExecutionContext,
    config: LaunchConfig,
    litmus_store: StoreResource,
    litmus_suites: SuitesResource,
) -> dg.MaterializeResult[None]:
    with supervise(context):
        store = litmus_store.open()
        name = str(context.partition_key)
        launch, seeds = resolve_launch(store, litmus_suites, name, config)
        evaluation = start_evaluation(store, name, launch, seeds)
        partitions.register(context.instance, name, evaluation.seeds())
        return row_count(len(evaluation.manifest()), **evaluation_metadata(evaluation))


@dg.asset(deps=[manifest], **_PER_SEED, **table_documentation(schemas.DeliveredPayloads))
def delivered_payloads(
    context: dg.AssetExecutionContext, litmus_store: StoreResource
) -> dg.MaterializeResult[None]:
    with supervise(context):
        store = litmus_store.open()
        evaluation, seed = _open_seed(store, context)
        return row_count(deliver_seed(store, evaluation, seed))


_SCRUB_CHECK = dg.AssetCheckSpec(
    "scrub_threshold",
    asset="verified_trials",
    blocking=True,
    description="No class of any seed has more than the threshold scrubbed. A failure halts for good.",
)


@dg.asset(
    deps=[delivered_payloads],
    check_specs=[_SCRUB_CHECK],
    **_PER_SEED,
    **table_documentation(schemas.VerifiedTrials),
)
def verified_trials(context: dg.AssetExecutionContext, litmus_store: StoreResource) -> Iterator[Any]:
    with supervise(context):
        store = litmus_store.open()
        evaluation, seed = _open_seed(store, context)
        verified = verify_seed(evaluation, seed)
        scrub = scrub_metadata(verified.scrub, evaluation.frozen.rules.scrub.threshold)
        if evaluation.is_halted():  # by this seed or by another
            halt = assess(evaluation)
            announce(store, halt)
            check = dg.AssetCheckResult(passed=False, metadata=decision_metadata(halt))
        else:
            check = dg.AssetCheckResult(passed=True, metadata=scrub)
    yield row_count(sum(verified.records_by_status.values()), **verified.records_by_status, **scrub)
    yield check


@dg.asset(deps=[verified_trials], **_PER_SEED, **table_documentation(schemas.Quarantine))
def quarantine(context: dg.AssetExecutionContext, litmus_store: StoreResource) -> dg.MaterializeResult[None]:
    with supervise(context):
        evaluation, seed = _open_seed(litmus_store.open(), context)
        return row_count(len(write_quarantine(evaluation, seed)))


@dg.asset(deps=[verified_trials], **_PER_SEED, **table_documentation(schemas.Cells))
def cells(context: dg.AssetExecutionContext, litmus_store: StoreResource) -> dg.MaterializeResult[None]:
    with supervise(context):
        evaluation, seed = _open_seed(litmus_store.open(), context)
        counts = count_seed(evaluation, seed)
        return row_count(len(counts), scored=sum(count.scored for count in counts))


@dg.asset(deps=[cells], **_PER_EVALUATION)
def gate_decision(context: dg.AssetExecutionContext, litmus_store: StoreResource) -> Iterator[Any]:
    """One decision per evaluation: every category's worst seed against its floor. Only an admit is green."""
    with supervise(context):
        store = litmus_store.open()
        name = str(context.partition_key)
        decision = decide_evaluation(store, _open_evaluation(store, name))
        tag_run(context.instance, context.run.run_id, {DECISION_TAG: decision.decision})
        announce(store, decision)
    metadata = decision_metadata(decision)
    if not decision:  # an asset that returns is green, whatever it says
        yield dg.AssetObservation("gate_decision", partition=name, metadata=metadata)
        raise dg.Failure(f"{decision.decision.upper()}: {metadata['reasons']}", metadata, allow_retries=False)
    yield dg.MaterializeResult(metadata=metadata)


def _open_seed(store: Store, context: dg.AssetExecutionContext) -> tuple[Evaluation, int]:
    name, seed = partitions.split_key(context.partition_key)
    return _open_evaluation(store, name), seed


def _open_evaluation(store: Store, name: str) -> Evaluation:
    evaluation = store.find(name)
    if evaluation is None:
        raise InputError(f"There is no evaluation {quoted(name)} yet. Materialize its `manifest` first.")
    return evaluation
