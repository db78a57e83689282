"""`delivered_payloads`: add one seed's records to the evidence."""

from litmus_pipeline.stages import intake
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.store.root import Store
from litmus_pipeline.suites.freezing import current_suite


def deliver(store: Store, evaluation: Evaluation, seed: int) -> int:
    """Returns how many records the seed now has."""
    evaluation.refuse_if_halted()
    suite, launch = current_suite(evaluation), evaluation.launch()
    if intake.is_recorded(suite, launch):
        intake.take_in(store, evaluation, suite, launch, seed)
    else:
        from litmus_pipeline.live import delivery  # HTTP clients are slow to import

        evaluation.add_seeds([seed])
        with evaluation.lock(f"seed-{seed}"):
            evaluation.settle_journal(seed)
            evaluation.refuse_if_trials_are_lost([seed])  # they would be sent again
            delivery.deliver(evaluation, suite, seed)
    return len(evaluation.evidence(seed, ["seed"]))
