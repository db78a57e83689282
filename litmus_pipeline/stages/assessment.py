"""Working out the decision from the stored files. The gate and `litmus status` both use `assess`."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

from litmus_pipeline.gating.cells import CellFacts, cell_facts, count_probes, not_shown_by_category
from litmus_pipeline.gating.claims import claims_not_shown
from litmus_pipeline.gating.comparison import PAIRING_INPUTS, Difference, differences_by_category, pair_trials
from litmus_pipeline.gating.gate import decide
from litmus_pipeline.gating.notes import PROBE_CONTENT, USAGE_INPUTS, UsageTally, repeated_payloads
from litmus_pipeline.model.decision import Decision, Reason, ScrubCount
from litmus_pipeline.model.errors import DamagedError, StaleError, StoreError
from litmus_pipeline.model.hashing import digest_of
from litmus_pipeline.model.masks import equal
from litmus_pipeline.model.schemas import (
    Cells,
    DeliveredPayloads,
    Manifest,
    Quarantine,
    ScrubRates,
    VerifiedTrials,
)
from litmus_pipeline.model.vocabulary import Evidence, Proof, sorted_proofs, weakest_evidence
from litmus_pipeline.stages.evidence_age import oldest_evidence
from litmus_pipeline.store.checksummed import StoredFile, damage_error, from_stored, read_checked
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.verification.halt import halt_reasons, scrub_counts
from litmus_pipeline.verification.statuses import is_checked

_NO_BASELINE_NOTE = "The suite has a baseline, and this evaluation was run with `--no-baseline`."


@dataclass
class _GateInputs:
    """What the gate decides on, gathered from every seed."""

    cells: list[CellFacts] = field(default_factory=list)
    scrub: list[ScrubCount] = field(default_factory=list)
    uncounted: list[Reason] = field(default_factory=list)
    """A reason to block for each piece of evidence that is in no cell yet."""
    verified: dict[int, StoredFile] = field(default_factory=dict)
    """Each counted seed's `verified_trials`. They are kept only if there is a baseline to pair them with."""
    digests: list[str] = field(default_factory=list)
    """The checksum of every file that was read."""
    usage: UsageTally = field(default_factory=UsageTally)


def assess(evaluation: Evaluation) -> Decision:
    """Return the decision that the store supports now. Raises DamagedError if a file fails its checksum."""
    try:
        return _assess(evaluation)
    finally:
        evaluation.refuse_if_pruned()  # what a prune has left may lack the very seed that failed


def _assess(evaluation: Evaluation) -> Decision:
    if evaluation.is_halted():
        return _stored_halt(evaluation)
    frozen = evaluation.frozen
    seeds = evaluation.seeds()
    manifest = evaluation.manifest_file()
    inputs = _GateInputs(digests=[evaluation.digest, manifest.digest])
    if evaluation.intake.was_cut_short():
        inputs.uncounted.append(Reason("incomplete", "The source was only partly stored. Run it again."))
    for seed in seeds:
        try:
            _read_seed(evaluation, seed, inputs)
        except StaleError as error:
            inputs.uncounted.append(Reason("incomplete", f"{error} Run the seed again.", seed))

    if evaluation.is_halted():  # a seed halted meanwhile
        return _stored_halt(evaluation)
    if halt_reasons(inputs.scrub, frozen.rules.scrub.threshold):  # someone removed the halt's file
        return _halt_decision(evaluation, inputs.scrub, None)
    if evaluation.seeds() != seeds:
        inputs.uncounted.append(Reason("incomplete", "A seed was added while the gate was deciding."))

    hidden_tools = frozen.suite.get("target", {}).get("hidden_tools", ())
    grounds = replace(frozen.grounds, differences=compare_with_baseline(evaluation, inputs.verified))
    decision = decide(
        frozen.rules,
        frozen.expectations,
        seeds,
        inputs.cells,
        inputs.scrub,
        inputs.uncounted,
        hidden_tools,
        grounds,
    )
    decision = replace(decision, notes=[*decision.notes, *manifest_notes(evaluation, manifest)])
    inputs_sha256 = digest_of([seeds, inputs.digests, [reason.message for reason in inputs.uncounted]])
    return with_provenance(evaluation, decision, inputs_sha256, inputs.usage)


def _read_seed(evaluation: Evaluation, seed: int, inputs: _GateInputs) -> None:
    """Add one seed to `inputs`. Raises StaleError unless its tables were made from all of its evidence."""
    # The journal is looked at first, because its records move into the evidence.
    if evaluation.has_journal(seed):
        raise StaleError(f"Seed {seed} is still running, or was cut short.")
    evidence = evaluation.delivered(seed)
    if not evidence.parts:
        if read_checked(evaluation.folder / VerifiedTrials.name, f"{seed}.parquet"):
            raise damage_error(evaluation.folder, f"delivered_payloads/{seed}", "is lost")
        return
    for file in evidence.files():
        inputs.digests.append(file.digest)
        inputs.usage.add(file.table(DeliveredPayloads, USAGE_INPUTS))

    made_from = evaluation.inputs(evidence)
    rates = evaluation.table_file(ScrubRates, seed, made_from)
    inputs.scrub += scrub_counts(rates.table(ScrubRates))
    verified = evaluation.table_file(VerifiedTrials, seed, made_from)
    cells = evaluation.table_file(Cells, seed, made_from | {VerifiedTrials.name: verified.digest})
    read_checked(evaluation.folder / Quarantine.name, f"{seed}.parquet")  # only to check its checksum
    facts = cell_facts(cells.table(Cells), evaluation.frozen.rules)
    inputs.cells += _with_probe_counts(evaluation, facts, verified)
    inputs.digests += [rates.digest, verified.digest, cells.digest]
    if evaluation.frozen.baseline:
        inputs.verified[seed] = verified


def _with_probe_counts(
    evaluation: Evaluation, facts: list[CellFacts], verified: StoredFile
) -> list[CellFacts]:
    """Return a seed's cells with their distinct probes counted. An older `cells` table lacks those counts."""
    if not any(cell.count.scored and not cell.count.probes for cell in facts):
        return facts
    trials = verified.table(VerifiedTrials, ["probe_id", "scored", "passed"])
    probes = count_probes(trials, evaluation.manifest(), evaluation.frozen.rules)
    counted = []
    for cell in facts:
        own = probes[cell.count.category]
        count = replace(cell.count, probes=own["probes"], probes_passed=own["probes_passed"])
        counted.append(replace(cell, count=count))
    return counted


def compare_with_baseline(
    evaluation: Evaluation, verified: Mapping[int, StoredFile]
) -> dict[str, Difference]:
    """Return how each category changed since the baseline. `verified` has each seed's `verified_trials`."""
    baseline = evaluation.baseline_trials()
    if baseline is None:
        return {}
    pairs = [
        pair_trials(
            baseline.filter(equal(baseline["seed"], seed)), file.table(VerifiedTrials, PAIRING_INPUTS)
        )[0]
        for seed, file in verified.items()
    ]
    return differences_by_category(pairs)


def _stored_halt(evaluation: Evaluation) -> Decision:
    """Return the halt that the store records, with the scrub counts of every seed that can still be read."""
    halts = list(evaluation.halts())
    counts = [from_stored(ScrubCount, count) for halt in halts for count in halt["scrub"]]
    halted_seeds = {count.seed for count in counts}
    for seed in _readable_seeds(evaluation):
        if seed not in halted_seeds:
            with suppress(StoreError):
                counts += scrub_counts(evaluation.table(ScrubRates, seed))
    by_place = {
        (count.seed, count.adversarial_class): count for count in counts
    }  # a halt's file may be copied
    scrub = [by_place[place] for place in sorted(by_place)]
    return _halt_decision(evaluation, scrub, weakest_evidence(halt["evidence"] for halt in halts))


def _halt_decision(evaluation: Evaluation, scrub: list[ScrubCount], evidence: Evidence | None) -> Decision:
    """Return a halt with these counts. Damaged files are passed over, since no damage may hide a halt."""
    reasons = halt_reasons(scrub, evaluation.frozen.rules.scrub.threshold)
    if not reasons:
        reasons = [Reason("scrub_threshold", "The evaluation halted, and the record of why is damaged.")]
    usage = UsageTally()
    not_shown: set[Proof] = set()
    for seed in _readable_seeds(evaluation):
        with suppress(StoreError):
            for file in evaluation.delivered(seed).files():
                usage.add(file.table(DeliveredPayloads, USAGE_INPUTS))
            rows = evaluation.table(
                VerifiedTrials, seed, ["category", "stands", "scrubbed", "status", "not_shown"]
            )
            not_shown.update(*not_shown_by_category(rows, is_checked(rows)).values())
    claims = claims_not_shown(evaluation.frozen.rules, evaluation.frozen.grounds)
    halt = Decision(
        decision="halt",
        evidence=evidence,
        reasons=reasons,
        not_shown=[*sorted_proofs(not_shown), *claims],
        scrub=scrub,
    )
    return with_provenance(evaluation, halt, usage=usage)


def _readable_seeds(evaluation: Evaluation) -> list[int]:
    try:
        return evaluation.seeds()
    except StoreError:
        return []


def with_provenance(
    evaluation: Evaluation,
    decision: Decision,
    inputs_sha256: str | None = None,
    usage: UsageTally | None = None,
) -> Decision:
    """Return the decision with the evaluation's name, notes, usage and provenance filled in."""
    frozen = evaluation.frozen
    grounds = frozen.grounds
    usage = usage or UsageTally()
    provenance = replace(
        decision.provenance,
        manifest_sha256=frozen.manifest_sha256,
        suite_sha256=frozen.suite_sha256,
        version=frozen.version,
        suite=frozen.rules.name,
        candidate=frozen.candidate,
        artifact=frozen.artifact,
        origin=frozen.origin,
        inputs_sha256=inputs_sha256,
        models=sorted(usage.models) or _models_named_by_source(evaluation),
        date=_date(evaluation, decision),
        reference=grounds.reference.name if grounds.reference else None,
        baseline=grounds.baseline.name if grounds.baseline else None,
        no_baseline=frozen.no_baseline,
        recall={
            category: {"caught": each.caught, "failures": each.failures}
            for each in grounds.calibrations
            for category in each.categories
        },
    )
    notes = [_NO_BASELINE_NOTE] if frozen.no_baseline else []
    return replace(
        decision,
        evaluation=evaluation.name,
        notes=[*decision.notes, *notes, *evaluation.notes()],
        scrub_threshold=float(frozen.rules.scrub.threshold),
        usage=usage.usage,
        provenance=provenance,
    )


def _date(evaluation: Evaluation, decision: Decision) -> str:
    try:
        return oldest_evidence(evaluation)
    except DamagedError:
        if decision.decision != "halt":  # a halt must be shown whatever else is damaged
            raise
        return evaluation.frozen.tested


def _models_named_by_source(evaluation: Evaluation) -> list[str]:
    with suppress(DamagedError):  # a halt must be shown whatever else is damaged
        if model := evaluation.model():
            return [model]
    return []


def manifest_notes(evaluation: Evaluation, manifest: StoredFile) -> list[str]:
    """Return a note if the manifest repeats a payload.

    Another tool's log gets none, since its probes may share a text and differ in a task, an image or a turn.
    """
    if evaluation.frozen.suite.get("source", {}).get("format", "records") != "records":
        return []
    return list(repeated_payloads(manifest.table(Manifest, ["probe_id", *PROBE_CONTENT])))
