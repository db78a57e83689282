"""Running a whole evaluation in this process, with the same assets as the UI. This is `litmus run`."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from secrets import token_hex
from typing import Any

import dagster as dg

from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.errors import InputError, LitmusError
from litmus_pipeline.model.progress import listener
from litmus_pipeline.orchestration import partitions
from litmus_pipeline.orchestration.instance import open_instance
from litmus_pipeline.orchestration.jobs import pipeline_definitions
from litmus_pipeline.orchestration.launching import manifest_run_config
from litmus_pipeline.orchestration.namespace import UNPREFIXED, Namespace
from litmus_pipeline.orchestration.resources import StoreResource, SuitesResource
from litmus_pipeline.orchestration.runs import EVALUATION_TAG, HEARTBEAT_TAG, IN_PROCESS_TAG
from litmus_pipeline.orchestration.shared_run import build_shared_job, shared_run_config
from litmus_pipeline.stages.gate_decision import current_decision
from litmus_pipeline.stages.sequence import MANIFEST_STEP, Step, run_steps
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.store.frozen import Launch
from litmus_pipeline.suites.reading import load_suite

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
_TAGS = {IN_PROCESS_TAG: "true", HEARTBEAT_TAG: "start", "dagster/max_retries": "0"}


def run_evaluation(launch: Launch, name: str | None = None, seeds: Sequence[int] = ()) -> Decision:
    """Run an evaluation to its decision. It resumes if the name exists, and is otherwise new."""
    suite = load_suite(Path(launch.suite))
    if name is None:
        name = f"{suite.name[:150]}.{datetime.now():%Y%m%d-%H%M%S}-{token_hex(2)}"
    with open_instance() as instance:
        return InProcessRunner(instance, StoreResource(), UNPREFIXED).run(launch, name, seeds)


class InProcessRunner:
    """Runs the steps of an evaluation as Dagster runs, so that the UI shows them later."""

    def __init__(self, instance: dg.DagsterInstance, store: StoreResource, namespace: Namespace) -> None:
        self._namespace = namespace
        self._instance = instance
        self._store = store.open()
        self._resources = namespace.resources(store, SuitesResource())
        self._repository = pipeline_definitions(store, SuitesResource(), namespace).get_repository_def()

    def run(self, launch: Launch, name: str, seeds: Sequence[int] = ()) -> Decision:
        """Run the evaluation's steps, and return its decision. It resumes if the name exists."""
        resumed = self._store.find(name)
        files_before = {}
        if resumed:
            listener().say(f"Resuming the evaluation {name}.")
            files_before = _evidence_files(resumed)
        try:
            run_steps(
                self._store,
                name,
                lambda step: self._run_job(step, name, launch, seeds),
                lambda waiting: self._run_shared_job(name, waiting),
            )
        except InputError:
            if not resumed:
                self._store.discard_if_empty(name)
            raise
        except dg.DagsterExecutionInterruptedError:  # Dagster's own form of Ctrl-C and SIGTERM
            listener().say(f"Interrupted. Finished trials are kept: to resume, run again with --name {name}.")
            raise KeyboardInterrupt from None
        if resumed and files_before and files_before == _evidence_files(resumed):
            listener().say(
                f"Nothing new was tested. The decision rests on the trials that {name} already held, the "
                f"first of them from {datetime.fromisoformat(resumed.frozen.tested):%Y-%m-%d %H:%M} UTC. "
                "To test again, use another name."
            )
        return current_decision(self._store, name)

    def _run_job(self, step: Step, name: str, launch: Launch, seeds: Sequence[int]) -> None:
        run_config = manifest_run_config(self._namespace, launch, seeds) if step == MANIFEST_STEP else {}
        [key] = partitions.register_steps(self._instance, self._namespace, name, [step])
        job = self._repository.get_job(self._namespace.name(step.job))
        self._execute(job, run_config, partition_key=key, tags=_TAGS)

    def _run_shared_job(self, name: str, seeds: Sequence[int]) -> None:
        partitions.register(self._instance, self._namespace, name, seeds)
        job = build_shared_job(self._namespace, self._resources)
        self._execute(
            job, shared_run_config(self._namespace, name, seeds), tags=_TAGS | {EVALUATION_TAG: name}
        )

    def _execute(self, job: dg.JobDefinition, run_config: dict[str, Any], **options: Any) -> None:
        try:
            job.execute_in_process(_QUIET | run_config, instance=self._instance, **options)
        except dg.Failure as failure:  # with no cause, it is a gate that does not admit
            if isinstance(failure.__cause__, LitmusError):
                raise failure.__cause__ from None


def _evidence_files(evaluation: Evaluation) -> dict[int, list[str]]:
    """Return the names of the stored record files, for each seed that has any."""
    files = {seed: evaluation.delivered(seed).parts for seed in evaluation.seeds()}
    return {seed: names for seed, names in files.items() if names}
