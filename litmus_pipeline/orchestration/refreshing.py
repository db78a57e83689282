"""The job that shows stored evaluations in Dagster as they stand now. It only reads the store."""

from collections.abc import Sequence
from contextlib import suppress

import dagster as dg
from pydantic import Field

from litmus_pipeline.model.decision import Decision, Reason
from litmus_pipeline.model.errors import InputError, StoreError
from litmus_pipeline.model.section import check_name
from litmus_pipeline.orchestration import partitions
from litmus_pipeline.orchestration.gate_pages import GatePages
from litmus_pipeline.orchestration.namespace import Namespace
from litmus_pipeline.orchestration.supervision import supervise
from litmus_pipeline.stages.gate_decision import current_decision, damaged_decision
from litmus_pipeline.store import Store


class RefreshConfig(dg.Config):
    evaluations: list[str] = Field(description="Their names.")


def build_refresh_job(namespace: Namespace) -> dg.JobDefinition:
    @dg.op(
        name=namespace.name("show_decisions"),
        out=dg.Out(dg.Nothing),
        required_resource_keys=namespace.resource_keys,
    )
    def show_decisions(context: dg.OpExecutionContext, config: RefreshConfig) -> None:
        with supervise(context):
            store = namespace.store(context).open()
            for name in config.evaluations:
                _refresh(context.instance, namespace, store, check_name(name))

    @dg.job(name=namespace.name("refresh_pages"), executor_def=dg.in_process_executor)
    def refresh_pages() -> None:
        """Show these evaluations' current decisions, without running the gate. `store_sensor` starts this."""
        show_decisions()

    return refresh_pages


def refresh_request(namespace: Namespace, evaluations: Sequence[str]) -> dg.RunRequest:
    config = {"ops": {namespace.name("show_decisions"): {"config": {"evaluations": list(evaluations)}}}}
    return dg.RunRequest(job_name=namespace.name("refresh_pages"), run_config=config)


def _refresh(instance: dg.DagsterInstance, namespace: Namespace, store: Store, name: str) -> None:
    """Give the evaluation its partitions and show its decision. A pruned one loses its partition.

    `gate_decision` is never materialized here, since that would set off each deploy that waits for it.
    """
    pages = GatePages(instance, namespace, store, name)
    before = pages.traces()
    try:
        decision = current_decision(store, name)
    except InputError as error:  # it was pruned, or deleted
        if pages.shown() == "admit":
            pages.show(Decision(evaluation=name, decision="stale", reasons=[Reason("stale", str(error))]))
        if store.is_pruned(name):
            instance.delete_dynamic_partition(namespace.name("evaluation"), name)
        return
    except StoreError as error:  # it must not hold up the others
        decision = damaged_decision(name, error)
    seeds = []
    with suppress(StoreError, InputError):  # the decision says so, or the next tick finds it pruned
        seeds = store.open(name).seeds()
    partitions.register(instance, namespace, name, seeds)
    pages.show(decision)
    pages.correct_if_changed(before)
