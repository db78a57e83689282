"""The job that tells a webhook of a decision which the gate could not post."""

from collections.abc import Mapping
from typing import Any

import dagster as dg
from pydantic import Field

from litmus_pipeline.model.errors import LitmusError
from litmus_pipeline.orchestration.namespace import Namespace
from litmus_pipeline.orchestration.supervision import supervise
from litmus_pipeline.reports.webhook import announce, announce_failure
from litmus_pipeline.stages.gate_decision import current_decision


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
            store = namespace.store(context).open()
            decision = current_decision(store, config.evaluation)
            is_stale = decision.decision == "stale"
            if not (announce_failure(store, config.evaluation) if is_stale else announce(store, decision)):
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
