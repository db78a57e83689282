"""A whole evaluation in this process, through the same assets as the UI. This is `litmus run`."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from secrets import token_hex
from typing import Any

import dagster as dg

from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.progress import listener
from litmus_pipeline.model.suite_file import load_suite
from litmus_pipeline.orchestration import jobs, partitions
from litmus_pipeline.orchestration.definitions import pipeline
from litmus_pipeline.orchestration.instance import open_instance
from litmus_pipeline.stages.gate_decision import current_decision
from litmus_pipeline.store.root import Store
from litmus_pipeline.store.terms import Launch

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def run_evaluation(launch: Launch, name: str | None = None, seeds: Sequence[int] = ()) -> Decision:
    """Without a name it is a new evaluation. With one that exists, it resumes."""
    store = Store()
    name = (
        name or f"{load_suite(Path(launch.suite)).name[:150]}.{datetime.now():%Y%m%d-%H%M%S}-{token_hex(2)}"
    )
    if resumed := store.find(name):
        listener().say(f"Resuming the evaluation {name}.")
    try:
        with open_instance() as instance:
            _run(store, instance, name, {**asdict(launch), "seeds": list(seeds)})
    except InputError:
        if not resumed:
            store.discard_if_empty(name)
        raise
    return current_decision(store, name)


def _run(store: Store, instance: dg.DagsterInstance, name: str, config: dict[str, Any]) -> None:
    definitions = pipeline()

    def execute(job: Any, key: str, ops: dict[str, Any] | None = None) -> None:
        definitions.resolve_job_def(job.name).execute_in_process(
            {**_QUIET, "ops": ops or {}}, instance=instance, partition_key=key
        )

    partitions.register(instance, name)
    listener().step("Reading the manifest")
    execute(jobs.freeze_manifest, name, {"manifest": {"config": config}})
    evaluation, done = store.open(name), set[int]()
    # A source that is still being written can bring new seeds.
    while not evaluation.is_halted() and (waiting := sorted(set(evaluation.seeds()) - done)):
        partitions.register(instance, name, waiting)
        for seed in waiting:
            listener().step("Verifying the seeds", len(done), len({*done, *waiting}))
            try:
                execute(jobs.run_seed, partitions.seed_key(name, seed))
            except Exception:
                if evaluation.is_halted():  # which is what failed the run
                    break
                raise
            done.add(seed)
    listener().step("Deciding")
    with suppress(dg.Failure):
        execute(jobs.decide_gate, name)
