"""A whole evaluation in this process, through the same assets as the UI. This is `litmus run`."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from secrets import token_hex
from typing import Any

import dagster as dg

from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.errors import InputError, LitmusError
from litmus_pipeline.model.progress import listener
from litmus_pipeline.orchestration import jobs, partitions
from litmus_pipeline.orchestration.instance import open_instance
from litmus_pipeline.orchestration.launching import run_config
from litmus_pipeline.orchestration.runs import HEARTBEAT_TAG, IN_PROCESS_TAG
from litmus_pipeline.stages.gate_decision import current_decision
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.store.frozen import Launch
from litmus_pipeline.store.root import Store
from litmus_pipeline.suites.reading import load_suite

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
_TAGS = {IN_PROCESS_TAG: "true", HEARTBEAT_TAG: "start", "dagster/max_retries": "0"}


def run_evaluation(launch: Launch, name: str | None = None, seeds: Sequence[int] = ()) -> Decision:
    """Without a name it is a new evaluation. With one that exists, it resumes."""
    suite = load_suite(Path(launch.suite))
    if name is None:
        name = f"{suite.name[:150]}.{datetime.now():%Y%m%d-%H%M%S}-{token_hex(2)}"
    with open_instance() as instance:
        return run_on(instance, launch, name, seeds)


def run_on(instance: dg.DagsterInstance, launch: Launch, name: str, seeds: Sequence[int] = ()) -> Decision:
    store = Store()
    if resumed := store.find(name):
        listener().say(f"Resuming the evaluation {name}.")
    stored_before = _evidence_of(resumed) if resumed else {}
    try:
        _run(store, instance, name, run_config(launch, seeds))
    except InputError:
        if not resumed:
            store.discard_if_empty(name)
        raise
    except dg.DagsterExecutionInterruptedError:  # Dagster's own form of Ctrl-C and SIGTERM
        listener().say(f"Interrupted. Finished trials are kept: to resume, run again with --name {name}.")
        raise KeyboardInterrupt from None
    if resumed and stored_before and stored_before == _evidence_of(resumed):
        listener().say(
            f"Nothing new was tested. The decision rests on the trials that {name} already held, the first "
            f"of them from {datetime.fromisoformat(resumed.frozen.tested):%Y-%m-%d %H:%M} UTC. "
            "To test again, use another name."
        )
    return current_decision(store, name)


def _evidence_of(evaluation: Evaluation) -> dict[int, list[str]]:
    return {seed: parts for seed in evaluation.seeds() if (parts := evaluation.delivered(seed).parts)}


def _run(store: Store, instance: dg.DagsterInstance, name: str, ops: dict[str, Any]) -> None:
    partitions.register(instance, name)
    listener().step("Reading the manifest")
    _execute(instance, jobs.freeze_manifest, name, ops)
    evaluation, done = store.open(name), set[int]()
    # A source that is still being written can bring new seeds.
    while not evaluation.is_halted() and (waiting := sorted(set(evaluation.seeds()) - done)):
        partitions.register(instance, name, waiting)
        for seed in waiting:
            listener().step("Verifying the seeds", len(done), len({*done, *waiting}))
            try:
                _execute(instance, jobs.run_seed, partitions.seed_key(name, seed), {})
            except Exception:
                if evaluation.is_halted():  # which is what failed the run
                    break
                raise
            done.add(seed)
    listener().step("Deciding")
    _execute(instance, jobs.decide_gate, name, {})


def _execute(instance: dg.DagsterInstance, job: Any, key: str, ops: dict[str, Any]) -> None:
    try:
        jobs.pipeline().resolve_job_def(job.name).execute_in_process(
            {**_QUIET, "ops": ops}, instance=instance, partition_key=key, tags=_TAGS
        )
    except dg.Failure as failure:  # with no cause, it is a gate that does not admit
        if isinstance(failure.__cause__, LitmusError):
            raise failure.__cause__ from None
