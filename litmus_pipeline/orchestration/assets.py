"""The seven assets. Each has a function in `stages/` do its work, and reports what that stored."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from litmus_pipeline.model import schemas
from litmus_pipeline.model.errors import DamagedError, InputError, quoted
from litmus_pipeline.model.table_model import TableModel
from litmus_pipeline.model.text import printable
from litmus_pipeline.orchestration import partitions
from litmus_pipeline.orchestration.gate_pages import GatePages
from litmus_pipeline.orchestration.launching import LaunchConfig, resolve_launch
from litmus_pipeline.orchestration.metadata import (
    evaluation_metadata,
    gate_metadata,
    report_metadata,
    row_count,
    table_documentation,
)
from litmus_pipeline.orchestration.namespace import Namespace
from litmus_pipeline.orchestration.refusals import CAUSE_TAG, refusal
from litmus_pipeline.orchestration.runs import DECISION_TAG
from litmus_pipeline.orchestration.seed_work import SCRUB_CHECK, SeedWork
from litmus_pipeline.orchestration.supervision import supervise
from litmus_pipeline.orchestration.unofficial import tag_run
from litmus_pipeline.reports.webhook import announce
from litmus_pipeline.stages.gate_decision import current_decision, damaged_decision, decide_evaluation
from litmus_pipeline.stages.manifest import start_evaluation
from litmus_pipeline.store import Store
from litmus_pipeline.store.evaluation import Evaluation

_GROUP = "litmus"
_GATE_DESCRIPTIONS = {
    "gate_decision": "One gate per evaluation, for a release to depend on. A block or a halt fails it on "
    "purpose. **`gate_report` has the cause, and each decision as it stands now.**",
    "gate_report": "One report per evaluation: its decision as it stands now, its reasons and its rates. "
    "**Green means that there is a report, not that it admits.** Plots has each suite's worst rates.",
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
            with GatePages(context.instance, namespace, store, name).watching():
                evaluation = start_evaluation(store, name, launch, seeds)
            partitions.register(context.instance, namespace, name, evaluation.seeds())
            metadata = row_count(len(evaluation.manifest()), **evaluation_metadata(evaluation))
            return dg.MaterializeResult(metadata=metadata)

    return manifest


def _seed_assets(namespace: Namespace) -> list[dg.AssetsDefinition]:
    @dg.asset(deps=[namespace.key("manifest")], **_options(namespace, schemas.DeliveredPayloads))
    def delivered_payloads(context: dg.AssetExecutionContext) -> dg.MaterializeResult[None]:
        with supervise(context):
            return dg.MaterializeResult(metadata=_seed_work(context, namespace).deliver())

    scrub_check = dg.AssetCheckSpec(
        SCRUB_CHECK,
        asset=namespace.key("verified_trials"),
        blocking=True,
        description="No class of any seed has more than the threshold scrubbed. A failure halts for good. "
        "Each result is about the one evaluation that it names.",
    )

    @dg.asset(
        deps=[delivered_payloads], check_specs=[scrub_check], **_options(namespace, schemas.VerifiedTrials)
    )
    def verified_trials(context: dg.AssetExecutionContext) -> Iterator[Any]:
        with supervise(context):
            work = _seed_work(context, namespace)
            verification = work.verify()
        yield dg.MaterializeResult(metadata=verification.metadata)
        yield dg.AssetCheckResult(**verification.check)
        yield from work.stop_if_halted(verification)

    @dg.asset(deps=[verified_trials], **_options(namespace, schemas.Quarantine))
    def quarantine(context: dg.AssetExecutionContext) -> dg.MaterializeResult[None]:
        with supervise(context):
            return dg.MaterializeResult(metadata=_seed_work(context, namespace).quarantine())

    @dg.asset(deps=[verified_trials], **_options(namespace, schemas.Cells))
    def cells(context: dg.AssetExecutionContext) -> dg.MaterializeResult[None]:
        with supervise(context):
            return dg.MaterializeResult(metadata=_seed_work(context, namespace).count())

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
            pages = GatePages(context.instance, namespace, store, name)
            before = pages.traces()
            try:
                evaluation = _open_evaluation(store, name)
                decision = decide_evaluation(store, evaluation) if decides else current_decision(store, name)
            except DamagedError as error:
                damage = error
                decision = damaged_decision(name, error)
            if decides and not damage:
                copied = {CAUSE_TAG: "none"} if CAUSE_TAG in context.run.tags else {}  # by a re-execution
                tag_run(context.instance, context.run.run_id, {DECISION_TAG: decision.decision, **copied})
                announce(store, decision)
        if report_key in context.selected_asset_keys:
            yield dg.MaterializeResult(asset_key=report_key, metadata=report_metadata(decision))
        else:  # or it would go on showing an earlier decision
            context.instance.report_runless_asset_event(pages.report(decision))
        if decides and decision:
            yield dg.MaterializeResult(asset_key=gate_key, metadata=gate_metadata(decision))
        else:
            yield pages.gate_observation(decision)
        pages.correct_if_changed(before)  # a seed may have joined meanwhile
        if not decision:
            pages.mark_admitting_runs_outdated()
        if decides and damage:
            raise dg.Failure(printable(str(damage)), allow_retries=False) from damage
        if decides and not decision:  # an asset that returns is green, whatever it says
            raise refusal(context, decision)

    return gate


def _seed_work(context: dg.AssetExecutionContext, namespace: Namespace) -> SeedWork:
    store = namespace.store(context).open()
    name, seed = partitions.split_key(context.partition_key)
    return SeedWork(context, namespace, store, _open_evaluation(store, name), seed)


def _open_evaluation(store: Store, name: str) -> Evaluation:
    evaluation = store.find(name)
    if evaluation is None:
        store.tombstones.refuse(name)
        raise InputError(f"There is no evaluation {quoted(name)} yet. Materialize its `manifest` first.")
    return evaluation
