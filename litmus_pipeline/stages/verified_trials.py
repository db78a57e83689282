"""`verified_trials`: give one seed's records their statuses, and halt if a class is over the threshold."""

from dataclasses import asdict, dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from litmus_pipeline.model.decision import Reason, ScrubCount
from litmus_pipeline.model.masks import among, not_
from litmus_pipeline.model.schemas import DELIVERED_PAYLOADS, MANIFEST, SCRUB_RATES, VERIFIED_TRIALS
from litmus_pipeline.model.vocabulary import INTACT, SCRUBBED, weakest
from litmus_pipeline.sources.transforms import registry_of
from litmus_pipeline.stages.quarantine import write_quarantine
from litmus_pipeline.store.checksummed import damaged
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.suites.freezing import current_suite
from litmus_pipeline.verification.halt import halt_reasons, scrub_counts, scrub_rates
from litmus_pipeline.verification.statuses import probe_positions, verify

_NEEDED = [name for name in DELIVERED_PAYLOADS.columns if name not in ("response", "transcript")]
_GROUPS = ["adversarial_class", "category"]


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
    registry, records = registry_of(current_suite(evaluation)), evidence.table(_NEEDED)
    if records["seed"].unique().to_pylist() != [seed]:
        raise damaged(evaluation.folder / DELIVERED_PAYLOADS.name, str(seed), "holds trials of another seed")
    verified = verify(records, evaluation.manifest(), registry, frozen.rules)
    rates = _with_halting_classes_of_origins(
        scrub_rates(seed, verified, frozen.expectations), evaluation, seed, verified
    )
    scrub = scrub_counts(rates)

    # The halt is written first, so that no crash can leave the tables without it.
    if breaches := halt_reasons(scrub, frozen.rules.scrub.threshold):
        levels = verified["evidence"].filter(among(verified["status"], INTACT + SCRUBBED)).unique()
        evaluation.halt(seed, {"scrub": list(map(asdict, scrub)), "evidence": weakest(levels.to_pylist())})
    evaluation.write_table(VERIFIED_TRIALS, seed, verified, evaluation.inputs(evidence))
    evaluation.write_table(SCRUB_RATES, seed, rates, evaluation.inputs(evidence))
    if breaches:
        write_quarantine(evaluation, seed)  # nothing downstream will run, and this is what explains the halt
    statuses = {count["values"]: count["counts"] for count in pc.value_counts(verified["status"]).to_pylist()}
    return Verified(statuses, scrub, breaches)


def _with_halting_classes_of_origins(
    rates: pa.Table, evaluation: Evaluation, seed: int, verified: pa.Table
) -> pa.Table:
    """The rates, with a row for each class that is over the threshold as a rejudge's origins grouped them.

    Merging classes, or expecting more trials, would otherwise dilute a halt.
    """
    for origin in evaluation.origins():
        manifest = evaluation.manifest_file(origin).table(MANIFEST, ["probe_id", *_GROUPS])
        regrouped, probes = verified.drop_columns(_GROUPS), probe_positions(verified, manifest)
        for column in _GROUPS:
            regrouped = regrouped.append_column(column, manifest[column].take(probes))
        theirs = scrub_rates(seed, regrouped, origin.expectations)
        breaches = halt_reasons(scrub_counts(theirs), evaluation.frozen.rules.scrub.threshold)
        if over := [breach.adversarial_class for breach in breaches if breach.adversarial_class]:
            ours = rates.filter(not_(among(rates["adversarial_class"], over)))
            halting = theirs.filter(among(theirs["adversarial_class"], over))
            rates = pa.concat_tables([ours, halting]).sort_by("adversarial_class")
    return rates
