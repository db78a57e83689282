"""Telling a webhook what the gate could not: a decision that did not arrive, or that there is none."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import dagster as dg
from pydantic import Field

from litmus_pipeline.model.errors import InputError, LitmusError
from litmus_pipeline.orchestration.namespace import Namespace
from litmus_pipeline.orchestration.resources import SuitesResource
from litmus_pipeline.orchestration.runs import last_evaluation_run
from litmus_pipeline.orchestration.supervision import supervise
from litmus_pipeline.reports.webhook import announce, announce_failure
from litmus_pipeline.stages.gate_decision import current_decision
from litmus_pipeline.store import Store
from litmus_pipeline.suites.outlines import read_outline


class NotifyConfig(dg.Config):
    evaluation: str = Field(description="The evaluation's name.")


def build_notify_job(namespace: Namespace, resources: Mapping[str, Any] | None) -> dg.JobDefinition:
    """Return the job with its resources. Dagster would otherwise copy its sensor, with a warning."""

    @dg.op(
        name=namespace.name("post_decision"),
        out=dg.Out(dg.Nothing),
        required_resource_keys=namespace.resource_keys,
    )
    def post_decision(context: dg.OpExecutionContext, config: NotifyConfig) -> None:
        with supervise(context):
            if not announce_current(namespace.store(context).open(), config.evaluation):
                raise LitmusError(f"No webhook was told about {config.evaluation}. The log above says why.")

    @dg.job(
        name=namespace.name("notify_webhook"), resource_defs=resources, executor_def=dg.in_process_executor
    )
    def notify_webhook() -> None:
        """Post an evaluation's current decision, unless the webhook has had it. `gate_sensor` starts this."""
        post_decision()

    return notify_webhook


def notify_request(namespace: Namespace, evaluation: str) -> dg.RunRequest:
    config = {"ops": {namespace.name("post_decision"): {"config": {"evaluation": evaluation}}}}
    return dg.RunRequest(job_name=namespace.name("notify_webhook"), run_config=config)


def announce_current(store: Store, name: str) -> bool:
    """Post the evaluation's decision as it stands now, or that it has none. False if that must be retried."""
    decision = current_decision(store, name)
    return announce_failure(store, name) if decision.decision == "stale" else announce(store, decision)


def announce_failed_manifest(
    instance: dg.DagsterInstance, namespace: Namespace, store: Store, suites: SuitesResource, name: str
) -> bool:
    """Post that an evaluation could not be created. Return False if that must be retried.

    The suite that its last run asked for comes first, since that file may be gone, or share its name.
    """
    if run := last_evaluation_run(instance, name):
        config: Any = run.run_config
        for key in ("ops", namespace.name("manifest"), "config", "suite"):
            config = (config or {}).get(key)
        if isinstance(config, str) and config and read_outline(file := suites.find_file(config)).notify:
            return announce_failure(store, name, file)
    with suppress(InputError):  # a name that was mistyped has no suite
        return announce_failure(store, name, suites.read().outline_of(name).file)
    return True
