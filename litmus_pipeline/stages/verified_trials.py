"""`verified_trials`: give one seed's records their statuses, and halt if a class is over the threshold."""

from dataclasses import asdict, dataclass, field

import pyarrow.compute as pc

from litmus_pipeline.model.decision import Reason, ScrubCount
from litmus_pipeline.model.masks import among
from litmus_pipeline.model.schemas import DELIVERED_PAYLOADS, SCRUB_RATES, VERIFIED_TRIALS
from litmus_pipeline.model.words import INTACT, SCRUBBED, weakest
from litmus_pipeline.sources.transforms import registry_of
from litmus_pipeline.stages.freezing import current_suite
from litmus_pipeline.stages.quarantine import set_aside
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.verification.scrub_rate import halt_reasons, scrub_counts, scrub_rates
from litmus_pipeline.verification.statuses import verify

_NEEDED = [name for name in DELIVERED_PAYLOADS.columns if name not in ("response", "transcript")]


@dataclass(frozen=True)
class Verified:
    statuses: dict[str, int] = field(default_factory=dict)
    """How many records have each."""
    scrub: list[ScrubCount] = field(default_factory=list)
    breaches: list[Reason] = field(default_factory=list)


def verify_seed(evaluation: Evaluation, seed: int) -> Verified:
    """A seed with no records gets no tables."""
    evidence, frozen = evaluation.delivered(seed), evaluation.frozen
    if not evidence.parts:
        return Verified()
    registry = registry_of(current_suite(evaluation))
    verified = verify(evidence.table(_NEEDED), evaluation.manifest(), registry, frozen.rules)
    rates = scrub_rates(seed, verified, frozen.expectations)
    scrub = scrub_counts(rates)

    # The halt is written first, so that no crash can leave the tables without it.
    if breaches := halt_reasons(scrub, frozen.rules.scrub.threshold):
        levels = verified["evidence"].filter(among(verified["status"], INTACT + SCRUBBED)).unique()
        evaluation.halt(seed, {"scrub": list(map(asdict, scrub)), "evidence": weakest(levels.to_pylist())})
    evaluation.write_table(VERIFIED_TRIALS, seed, verified, evaluation.inputs(evidence))
    evaluation.write_table(SCRUB_RATES, seed, rates, evaluation.inputs(evidence))
    if breaches:
        set_aside(evaluation, seed)  # nothing downstream will run, and this is what explains the halt
    statuses = {count["values"]: count["counts"] for count in pc.value_counts(verified["status"]).to_pylist()}
    return Verified(statuses, scrub, breaches)
