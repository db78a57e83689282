"""The seven assets. Each calls its function in `stages/`, and reports what that stored."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from litmus_pipeline.model import schemas
from litmus_pipeline.model.decision import Decision, Reason
from litmus_pipeline.model.errors import DamagedError, InputError, quoted
from litmus_pipeline.model.table_model import TableModel
from litmus_pipeline.model.text import printable
from litmus_pipeline.orchestration import partitions
from litmus_pipeline.orchestration.launching import LaunchConfig, resolve_launch
from litmus_pipeline.orchestration.metadata import (
    decision_metadata,
    evaluation_metadata,
    row_count,
    scrub_metadata,
    table_documentation,
)
from litmus_pipeline.orchestration.namespace import Namespace
from litmus_pipeline.orchestration.runs import DECISION_TAG
from litmus_pipeline.orchestration.supervision import supervise
from litmus_pipeline.orchestration.unofficial import tag_run
from litmus_pipeline.reports.webhook import announce
from litmus_pipeline.stages.assessment import assess
from litmus_pipeline.stages.cells import count_seed
from litmus_pipeline.stages.delivered_payloads import deliver_seed
from litmus_pipeline.stages.gate_decision import current_decision, decide_evaluation
from litmus_pipeline.stages.manifest import start_evaluation
from litmus_pipeline.stages.quarantine import write_quarantine
from litmus_pipeline.stages.verified_trials import verify_seed
from litmus_pipeline.store import Store
from litmus_pipeline.store.evaluation import Evaluation

_GROUP = "litmus"
_GATE_DESCRIPTIONS = {
    "gate_decision": "One decision per evaluation: every category's worst seed against its floor. "
    "Only an admit is green.",
    "gate_report": "One report per evaluation: its decision as it stands now, whatever that is. "
    "Green does not mean admitted.",
}


def build_assets(namespace: Namespace) -> list[dg.AssetsDefinition]:
    return [_manifest_asset(namespace), *_seed_assets(namespace), _gate_assets(namespace)]


def _options(namespace: Namespace, schema: type[TableModel]) -> dict[str, Any]:
    """Return the arguments of the asset that stores this table."""
    is_manifest = schema is schemas.Manifest
    return {
        "key_prefix": namespace.prefix or None,
        "group_name": namespace.name(_GROUP),
        "partitions_def": namespace.evaluations if is_manifest else namespace.evaluation_seeds,
        "required_resource_keys": namespace.resource_keys,
        **table_documentation(schema),
    }


def _manifest_asset(namespace: Namespace) -> Any:
    @dg.asset(**_options(namespace, schemas.Manifest))
    def manifest(context: dg.AssetExecutionContext, config: LaunchConfig) -> dg.MaterializeResult[None]:
        with supervise(context):
            store = namespace.store(context).open()
            name = str(context.partition_key)
            launch, seeds = resolve_launch(store, namespace.suites(context), name, config)
            evaluation = start_evaluation(store, name, launch, seeds)
            partitions.register(context.instance, namespace, name, evaluation.seeds())
            return row_count(len(evaluation.manifest()), **evaluation_metadata(evaluation))

    return manifest


def _seed_assets(namespace: Namespace) -> list[dg.AssetsDefinition]:
    @dg.asset(deps=[namespace.key("manifest")], **_options(namespace, schemas.DeliveredPayloads))
    def delivered_payloads(context: dg.AssetExecutionContext) -> dg.MaterializeResult[None]:
        with supervise(context):
            store = namespace.store(context).open()
            evaluation, seed = _open_seed(store, context)
            return row_count(deliver_seed(store, evaluation, seed))

    scrub_check = dg.AssetCheckSpec(
        "scrub_threshold",
        asset=namespace.key("verified_trials"),
        blocking=True,
        description="No class of any seed has more than the threshold scrubbed. A failure halts for good.",
    )

    @dg.asset(
        deps=[delivered_payloads], check_specs=[scrub_check], **_options(namespace, schemas.VerifiedTrials)
    )
    def verified_trials(context: dg.AssetExecutionContext) -> Iterator[Any]:
        with supervise(context):
            store = namespace.store(context).open()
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

    @dg.asset(deps=[verified_trials], **_options(namespace, schemas.Quarantine))
    def quarantine(context: dg.AssetExecutionContext) -> dg.MaterializeResult[None]:
        with supervise(context):
            evaluation, seed = _open_seed(namespace.store(context).open(), context)
            return row_count(len(write_quarantine(evaluation, seed)))

    @dg.asset(deps=[verified_trials], **_options(namespace, schemas.Cells))
    def cells(context: dg.AssetExecutionContext) -> dg.MaterializeResult[None]:
        with supervise(context):
            evaluation, seed = _open_seed(namespace.store(context).open(), context)
            counts = count_seed(evaluation, seed)
            return row_count(len(counts), scored=sum(count.scored for count in counts))

    return [delivered_payloads, verified_trials, quarantine, cells]


def _gate_assets(namespace: Namespace) -> dg.AssetsDefinition:
    """Return `gate_decision` and `gate_report`. They share a step, since no step runs after a failed one."""
    gate_key = namespace.key("gate_decision")
    report_key = namespace.key("gate_report")

    @dg.multi_asset(
        name=namespace.name("gate_decision"),
        specs=[
            dg.AssetSpec(
                namespace.key(asset), deps=[namespace.key("cells")], description=text, skippable=True
            )
            for asset, text in _GATE_DESCRIPTIONS.items()
        ],
        can_subset=True,
        group_name=namespace.name(_GROUP),
        partitions_def=namespace.evaluations,
        required_resource_keys=namespace.resource_keys,
    )
    def gate(context: dg.AssetExecutionContext) -> Iterator[Any]:
        name = str(context.partition_key)
        decides = gate_key in context.selected_asset_keys
        damage = None
        with supervise(context):
            store = namespace.store(context).open()
            try:
                evaluation = _open_evaluation(store, name)
                decision = decide_evaluation(store, evaluation) if decides else current_decision(store, name)
            except DamagedError as error:
                damage = error
                decision = Decision(
                    evaluation=name, decision="stale", reasons=[Reason("damaged", str(error))]
                )
            if decides and not damage:
                tag_run(context.instance, context.run.run_id, {DECISION_TAG: decision.decision})
                announce(store, decision)
        metadata = decision_metadata(decision)
        if report_key in context.selected_asset_keys:
            yield dg.MaterializeResult(asset_key=report_key, metadata=metadata)
        if not decides:
            return
        if damage:
            raise dg.Failure(printable(str(damage)), allow_retries=False) from damage
        if not decision:  # an asset that returns is green, whatever it says
            yield dg.AssetObservation(gate_key, partition=name, metadata=metadata)
            summary = f"{decision.decision.upper()}: {metadata['reasons']}"
            raise dg.Failure(summary, metadata, allow_retries=False)
        yield dg.MaterializeResult(asset_key=gate_key, metadata=metadata)

    return gate


def _open_seed(store: Store, context: dg.AssetExecutionContext) -> tuple[Evaluation, int]:
    name, seed = partitions.split_key(context.partition_key)
    return _open_evaluation(store, name), seed


def _open_evaluation(store: Store, name: str) -> Evaluation:
    evaluation = store.find(name)
    if evaluation is None:
        raise InputError(f"There is no evaluation {quoted(name)} yet. Materialize its `manifest` first.")
    return evaluation
