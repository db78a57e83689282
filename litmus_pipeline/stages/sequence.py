"""The order of an evaluation's steps: its manifest, then each seed, then its gate.

`litmus run` takes them one by one, in `run_steps`. Dagster's gate sensor starts the same steps side by side.

To resume an evaluation is to run these same steps again under its name. Each works from the store:

1. manifest: refuses to go on after a change to the suite, its transforms or agent, probes or candidate.
2. each seed: keeps every stored record and adds only what is lacking. `intake.take_in_source` says how for
   recorded trials, and `live.delivery.deliver` for a live run. The seed's other tables are then made again
   from all its records, so a retry never hides a failure or a scrub.
3. gate: decides again on everything that is stored. It blocks if a judge was edited between two runs.

A halted evaluation stays halted: its seeds are skipped, and its gate repeats the halt.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

from litmus_pipeline.model.progress import listener
from litmus_pipeline.store import Store


class Step(NamedTuple):
    """One run of a Dagster job."""

    job: Literal["freeze_manifest", "run_seed", "decide_gate"]
    seed: int | None = None


MANIFEST_STEP = Step("freeze_manifest")
GATE_STEP = Step("decide_gate")
FEW_SEEDS = 3
"""A command gives each of this many seeds a Dagster run of its own. More seeds share one."""


def next_steps(store: Store, name: str, is_done: Callable[[Step], bool]) -> list[Step]:
    """Return the steps that the evaluation needs now. They may run side by side."""
    if not is_done(MANIFEST_STEP):
        return [MANIFEST_STEP]
    evaluation = store.open(name)
    if not evaluation.is_halted():
        seeds = [Step("run_seed", seed) for seed in evaluation.seeds()]
        if waiting := [step for step in seeds if not is_done(step)]:
            return waiting
    if not is_done(GATE_STEP):
        return [GATE_STEP]
    return []


def run_steps(
    store: Store,
    name: str,
    run: Callable[[Step], None],
    run_many_seeds: Callable[[list[int]], None] | None = None,
) -> None:
    """Take an evaluation from its manifest to its gate, calling `run` for one step at a time.

    If `run_many_seeds` is given and more than `FEW_SEEDS` are waiting, it is called once for all of them.
    """
    done: set[Step] = set()
    while GATE_STEP not in done:  # a source that is still being written can bring new seeds
        steps = next_steps(store, name, lambda step: step in done)
        seeds = [step.seed for step in steps if step.seed is not None]
        try:
            if run_many_seeds and len(seeds) > FEW_SEEDS:
                run_many_seeds(seeds)
            else:
                for number, step in enumerate(steps):
                    _show_progress(step, number, len(steps))
                    run(step)
        except Exception:
            if not (seeds and store.open(name).is_halted()):  # if a halt failed the seed, the gate is next
                raise
        done.update(steps)


def show_seed_progress(done: int, total: int) -> None:
    listener().step("Verifying the seeds", done, total)


def _show_progress(step: Step, done: int, total: int) -> None:
    if step == MANIFEST_STEP:
        listener().step("Reading the manifest")
    elif step == GATE_STEP:
        listener().step("Deciding")
    else:
        show_seed_progress(done, total)
