"""The pipeline. Each asset calls one stage, which reads from the store and writes to it."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from litmus_pipeline.model import schemas
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.orchestration import metadata, partitions
from litmus_pipeline.orchestration.launching import LaunchConfig, resolve
from litmus_pipeline.orchestration.metadata import rows
from litmus_pipeline.orchestration.runs import DECISION_TAG
from litmus_pipeline.orchestration.steps import step
from litmus_pipeline.reports.webhook import announce
from litmus_pipeline.stages.assessment import assess
from litmus_pipeline.stages.cells import count_seed
from litmus_pipeline.stages.delivered_payloads import deliver
from litmus_pipeline.stages.gate_decision import decide_evaluation
from litmus_pipeline.stages.manifest import freeze
from litmus_pipeline.stages.quarantine import write_quarantine
from litmus_pipeline.stages.verified_trials import verify_seed
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.store.root import Store

_PER_EVALUATION: dict[str, Any] = {"partitions_def": partitions.evaluations, "group_name": "litmus"}
_PER_SEED: dict[str, Any] = {"partitions_def": partitions.evaluation_seeds, "group_name": "litmus"}
_SCRUB_CHECK = dg.AssetCheckSpec(
    "scrub_threshold",
    asset="verified_trials",
    blocking=True,
    description="No class of any seed has more than the threshold scrubbed. A failure halts for good.",
)


@dg.asset(**_PER_EVALUATION, **metadata.of_table(schemas.MANIFEST))
def manifest(context: dg.AssetExecutionContext, config: LaunchConfig) -> dg.MaterializeResult[None]:
    with step(context):
        store, name = Store(), str(context.partition_key)
        evaluation = freeze(store, name, *resolve(store, name, config))
        partitions.register(context.instance, name, evaluation.seeds())
        return rows(len(evaluation.manifest()), **metadata.of_terms(evaluation))


@dg.asset(deps=[manifest], **_PER_SEED, **metadata.of_table(schemas.DELIVERED_PAYLOADS))
def delivered_payloads(context: dg.AssetExecutionContext) -> dg.MaterializeResult[None]:
    with step(context):
        return rows(deliver(Store(), *_seed_of(context)))


@dg.asset(
    deps=[delivered_payloads],
    check_specs=[_SCRUB_CHECK],
    **_PER_SEED,
    **metadata.of_table(schemas.VERIFIED_TRIALS),
)
def verified_trials(context: dg.AssetExecutionContext) -> Iterator[Any]:
    with step(context):
        evaluation, seed = _seed_of(context)
        verified = verify_seed(evaluation, seed)
        scrub = metadata.of_scrub(verified.scrub, float(evaluation.frozen.rules.scrub.threshold))
        halt = assess(evaluation) if evaluation.is_halted() else None
        if halt is not None:
            announce(Store(), halt)
    yield rows(sum(verified.statuses.values()), **verified.statuses, **scrub)
    if halt is None:
        yield dg.AssetCheckResult(passed=True, metadata=scrub)
    else:
        yield dg.AssetCheckResult(passed=False, metadata=metadata.of_decision(halt))


@dg.asset(deps=[verified_trials], **_PER_SEED, **metadata.of_table(schemas.QUARANTINE))
def quarantine(context: dg.AssetExecutionContext) -> dg.MaterializeResult[None]:
    with step(context):
        return rows(len(write_quarantine(*_seed_of(context))))


@dg.asset(deps=[verified_trials], **_PER_SEED, **metadata.of_table(schemas.CELLS))
def cells(context: dg.AssetExecutionContext) -> dg.MaterializeResult[None]:
    with step(context):
        counts = count_seed(*_seed_of(context))
        return rows(len(counts), scored=sum(count.scored for count in counts))


@dg.asset(deps=[cells], **_PER_EVALUATION)
def gate_decision(context: dg.AssetExecutionContext) -> Iterator[Any]:
    """One decision per evaluation: every category's worst seed against its floor. Only an admit is green."""
    with step(context):
        store, name = Store(), str(context.partition_key)
        decision = decide_evaluation(store, _open(store, name))
        context.instance.add_run_tags(context.run.run_id, {DECISION_TAG: decision.decision})
        announce(store, decision)
    shown = metadata.of_decision(decision)
    if not decision:
        yield dg.AssetObservation("gate_decision", partition=name, metadata=shown)
        raise dg.Failure(f"{decision.decision.upper()}: {shown['reasons']}", shown, allow_retries=False)
    yield dg.MaterializeResult(metadata=shown)


def _seed_of(context: dg.AssetExecutionContext) -> tuple[Evaluation, int]:
    name, seed = partitions.split_key(context.partition_key)
    return _open(Store(), name), seed


def _open(store: Store, name: str) -> Evaluation:
    if (evaluation := store.find(name)) is None:
        raise InputError(f"There is no evaluation {quoted(name)} yet. Materialize its `manifest` first.")
    return evaluation
