"""The `verified_trials` asset: check one seed's records against the manifest, and apply the halt rule."""

from dataclasses import asdict, dataclass, field

import pyarrow as pa

from litmus_pipeline.model.columns import count_values
from litmus_pipeline.model.decision import ScrubCount
from litmus_pipeline.model.masks import is_in, not_
from litmus_pipeline.model.schemas import DeliveredPayloads, Manifest, ScrubRates, VerifiedTrials
from litmus_pipeline.model.vocabulary import INTACT, SCRUBBED, weakest_evidence
from litmus_pipeline.sources.transforms import load_transforms
from litmus_pipeline.stages.quarantine import write_quarantine
from litmus_pipeline.stages.verified_table import VerifiedTable
from litmus_pipeline.store.checksummed import damage_error
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.store.frozen import Origin
from litmus_pipeline.suites.freezing import load_unchanged_suite
from litmus_pipeline.verification.halt import halt_reasons, scrub_counts, scrub_rates
from litmus_pipeline.verification.statuses import probe_positions, verify

_UNNEEDED_COLUMNS = ("response", "transcript", "for_rejudging")
_NEEDED_COLUMNS = [name for name in DeliveredPayloads.arrow.names if name not in _UNNEEDED_COLUMNS]
_GROUP_COLUMNS = ["adversarial_class", "category"]


@dataclass(frozen=True)
class VerifiedSeed:
    """The counts that the asset shows, and the table that was stored."""

    records_by_status: dict[str, int] = field(default_factory=dict)
    scrub: list[ScrubCount] = field(default_factory=list)
    table: VerifiedTable | None = None


def verify_seed(evaluation: Evaluation, seed: int) -> VerifiedSeed:
    """Write the seed's `verified_trials` and `scrub_rates`, and halt if a class is over the threshold.

    A seed with no records gets no tables.
    """
    evidence = evaluation.delivered(seed)
    if not evidence.parts:
        return VerifiedSeed()
    frozen = evaluation.frozen
    transforms = load_transforms(load_unchanged_suite(evaluation))
    records = evidence.table(_NEEDED_COLUMNS)
    if records["seed"].unique().to_pylist() != [seed]:
        raise damage_error(
            evaluation.folder / DeliveredPayloads.name, str(seed), "holds trials of another seed"
        )

    verified = verify(records, evaluation.manifest(), transforms, frozen.rules)
    rates = scrub_rates(seed, verified, frozen.expectations)
    for origin in evaluation.origins():
        rates = _with_halting_classes_of(origin, rates, evaluation, seed, verified)
    scrub = scrub_counts(rates)
    halts = bool(halt_reasons(scrub, frozen.rules.scrub.threshold))

    # The halt is written first, so that no crash can leave the tables without it.
    if halts:
        levels = verified["evidence"].filter(is_in(verified["status"], INTACT + SCRUBBED)).unique()
        evaluation.halt(
            seed, {"scrub": list(map(asdict, scrub)), "evidence": weakest_evidence(levels.to_pylist())}
        )
    inputs = evaluation.inputs(evidence)
    digest = evaluation.write_table(VerifiedTrials, seed, verified, inputs)
    evaluation.write_table(ScrubRates, seed, rates, inputs)
    table = VerifiedTable(
        verified, evidence, inputs | {VerifiedTrials.name: digest}, records["delivered_payload"]
    )
    if halts:
        write_quarantine(evaluation, seed, table)  # its own asset will not run, and it explains the halt

    return VerifiedSeed(dict(count_values(verified["status"])), scrub, table)


def _with_halting_classes_of(
    origin: Origin, rates: pa.Table, evaluation: Evaluation, seed: int, verified: pa.Table
) -> pa.Table:
    """Count a rejudge's trials by its origin's classes too, and add each class that halts to the rates.

    Otherwise a rejudge could dilute a halt by merging classes, or by expecting more trials.
    """
    manifest = evaluation.manifest_file(origin).table(Manifest, ["probe_id", *_GROUP_COLUMNS])
    probes = probe_positions(verified, manifest)
    regrouped = verified.drop_columns(_GROUP_COLUMNS)
    for column in _GROUP_COLUMNS:
        regrouped = regrouped.append_column(column, manifest[column].take(probes))
    origin_rates = scrub_rates(seed, regrouped, origin.expectations)

    reasons = halt_reasons(scrub_counts(origin_rates), evaluation.frozen.rules.scrub.threshold)
    halting = [reason.adversarial_class for reason in reasons if reason.adversarial_class]
    if not halting:
        return rates
    kept = rates.filter(not_(is_in(rates["adversarial_class"], halting)))
    added = origin_rates.filter(is_in(origin_rates["adversarial_class"], halting))
    return pa.concat_tables([kept, added]).sort_by("adversarial_class")
