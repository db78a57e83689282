"""The `delivered_payloads` asset: add one seed's records to the evidence."""

from pathlib import Path

from litmus_pipeline.stages.intake import is_recorded, take_in_source
from litmus_pipeline.store import Store
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.suites.freezing import load_unchanged_suite, refuse_other_artifact


def deliver_seed(store: Store, evaluation: Evaluation, seed: int) -> int:
    """Read the seed's trials from the source, or run them now. Return how many records it then has.

    Stored records are never replaced, so on a resume this adds only what the seed lacks.
    """
    evaluation.refuse_if_halted()
    suite = load_unchanged_suite(evaluation)
    launch = evaluation.launch()
    if is_recorded(suite, launch):
        take_in_source(store, evaluation, suite, launch, seed)
    else:
        from litmus_pipeline.live.delivery import deliver  # HTTP clients are slow to import

        if launch.artifact and Path(launch.artifact).exists():  # a worker may not have it
            refuse_other_artifact(evaluation.frozen, launch.artifact)
        evaluation.add_seeds([seed])
        with evaluation.lock(f"seed-{seed}"):
            evaluation.settle_journal(seed)  # keeps the trials that a killed run had finished
            evaluation.refuse_if_trials_are_lost([seed])  # sending those again could hide a failure
            deliver(evaluation, suite, seed)
    return len(evaluation.evidence(seed, ["seed"]))
