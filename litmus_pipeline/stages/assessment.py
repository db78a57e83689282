"""The decision that the store supports at this moment. The gate writes it, and `status` checks against it."""

from contextlib import suppress
from dataclasses import dataclass, field, replace

from litmus_pipeline.gating.cells import CellFacts, cell_facts, not_shown_in
from litmus_pipeline.gating.gate import decide
from litmus_pipeline.gating.proofs import in_order, is_checked
from litmus_pipeline.gating.usage import USAGE_INPUTS, UsageTally
from litmus_pipeline.model.decision import Decision, Reason, ScrubCount
from litmus_pipeline.model.errors import DamagedError, StaleError, StoreError
from litmus_pipeline.model.hashing import digest_of
from litmus_pipeline.model.schemas import CELLS, DELIVERED_PAYLOADS, QUARANTINE, SCRUB_RATES, VERIFIED_TRIALS
from litmus_pipeline.model.vocabulary import Evidence, Proof, weakest
from litmus_pipeline.stages.notes import manifest_notes, model_of, notes_of
from litmus_pipeline.store.checksummed import damaged, load
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.store.versions import from_stored
from litmus_pipeline.verification.halt import halt_reasons, scrub_counts


@dataclass
class _Findings:
    cells: list[CellFacts] = field(default_factory=list)
    scrub: list[ScrubCount] = field(default_factory=list)
    unfinished: list[Reason] = field(default_factory=list)
    digests: list[str] = field(default_factory=list)
    used: UsageTally = field(default_factory=UsageTally)


def assess(evaluation: Evaluation) -> Decision:
    """Checks every stored file that the decision rests on, and raises DamagedError for one that fails."""
    if evaluation.is_halted():
        return _recorded_halt(evaluation)
    rules, seeds = evaluation.frozen.rules, evaluation.seeds()
    manifest = evaluation.manifest_file()
    found = _Findings(digests=[evaluation.digest, manifest.digest])
    if evaluation.intake_was_cut_short():
        found.unfinished.append(Reason("incomplete", "The source was only partly stored. Run it again."))
    for seed in seeds:
        try:
            _read_seed(evaluation, seed, found)
        except StaleError as error:
            found.unfinished.append(Reason("incomplete", f"{error} Run the seed again.", seed))

    if evaluation.is_halted():
        return _recorded_halt(evaluation)
    if halt_reasons(found.scrub, rules.scrub.threshold):  # the record of the halt was removed
        return _halt(evaluation, found.scrub, None)
    if evaluation.seeds() != seeds:
        found.unfinished.append(Reason("incomplete", "A seed was added while the gate was deciding."))
    hidden_tools = evaluation.frozen.suite.get("target", {}).get("hidden_tools", ())
    decision = decide(
        rules, evaluation.frozen.expectations, seeds, found.cells, found.scrub, found.unfinished, hidden_tools
    )
    decision = replace(decision, notes=[*decision.notes, *manifest_notes(evaluation, manifest)])
    inputs = digest_of([seeds, found.digests, [reason.message for reason in found.unfinished]])
    return with_provenance(evaluation, decision, inputs, found.used)


def with_provenance(
    evaluation: Evaluation,
    decision: Decision,
    inputs_sha256: str | None = None,
    used: UsageTally | None = None,
) -> Decision:
    """The decision with the evaluation's name, notes, usage and provenance."""
    frozen, used = evaluation.frozen, used or UsageTally()
    provenance = replace(
        decision.provenance,
        manifest_sha256=frozen.manifest_sha256,
        suite_sha256=frozen.suite_sha256,
        version=frozen.version,
        suite=frozen.rules.name,
        candidate=frozen.candidate,
        origin=frozen.origin,
        inputs_sha256=inputs_sha256,
        models=sorted(used.models) or _source_models(evaluation),
        date=frozen.tested,
    )
    return replace(
        decision,
        evaluation=evaluation.name,
        notes=[*decision.notes, *notes_of(evaluation)],
        scrub_threshold=float(frozen.rules.scrub.threshold),
        usage=used.usage,
        provenance=provenance,
    )


def _source_models(evaluation: Evaluation) -> list[str]:
    with suppress(DamagedError):  # a halt must be shown whatever else is damaged
        if model := model_of(evaluation):
            return [model]
    return []


def _read_seed(evaluation: Evaluation, seed: int, found: _Findings) -> None:
    # The journal is looked at first, because its records move into the evidence.
    if evaluation.has_journal(seed):
        raise StaleError(f"Seed {seed} is still running, or was cut short.")
    evidence = evaluation.delivered(seed)
    if not evidence.parts:
        if load(evaluation.folder / VERIFIED_TRIALS.name, f"{seed}.parquet"):
            raise damaged(evaluation.folder, f"delivered_payloads/{seed}", "is lost")
        return
    for file in evidence.files():
        found.digests.append(file.digest)
        found.used.add(file.table(DELIVERED_PAYLOADS, USAGE_INPUTS))
    inputs = evaluation.inputs(evidence)
    rates = evaluation.table_file(SCRUB_RATES, seed, inputs)
    found.scrub += scrub_counts(rates.table(SCRUB_RATES))
    verified = evaluation.table_file(VERIFIED_TRIALS, seed, inputs)
    cells = evaluation.table_file(CELLS, seed, inputs | {VERIFIED_TRIALS.name: verified.digest})
    load(evaluation.folder / QUARANTINE.name, f"{seed}.parquet")  # no rule reads it, but damage is damage
    found.cells += cell_facts(cells.table(CELLS), evaluation.frozen.rules)
    found.digests += [rates.digest, verified.digest, cells.digest]


def _recorded_halt(evaluation: Evaluation) -> Decision:
    halts = list(evaluation.halts())
    scrub = {
        (count["seed"], count["adversarial_class"]): from_stored(ScrubCount, count)
        for halt in halts
        for count in halt["scrub"]
    }
    halted_seeds = {seed for seed, _ in scrub}
    with suppress(StoreError):
        for seed in set(evaluation.seeds()) - halted_seeds:
            with suppress(StoreError):
                for count in scrub_counts(evaluation.table(SCRUB_RATES, seed)):
                    scrub[seed, count.adversarial_class] = count
    return _halt(
        evaluation, [scrub[key] for key in sorted(scrub)], weakest(halt["evidence"] for halt in halts)
    )


def _halt(evaluation: Evaluation, scrub: list[ScrubCount], evidence: Evidence | None) -> Decision:
    reasons = halt_reasons(scrub, evaluation.frozen.rules.scrub.threshold)
    unknown = [Reason("scrub_threshold", "The evaluation halted, and the record of why is damaged.")]
    used, not_shown = _at_hand(evaluation)
    halt = Decision(
        decision="halt", evidence=evidence, reasons=reasons or unknown, not_shown=not_shown, scrub=scrub
    )
    return with_provenance(evaluation, halt, used=used)


def _at_hand(evaluation: Evaluation) -> tuple[UsageTally, list[Proof]]:
    """A halted evaluation's usage, and what its checked trials do not show, from the files that are sound."""
    used, not_shown = UsageTally(), set[Proof]()
    with suppress(StoreError):
        for seed in evaluation.seeds():
            with suppress(StoreError):
                for file in evaluation.delivered(seed).files():
                    used.add(file.table(DELIVERED_PAYLOADS, USAGE_INPUTS))
                rows = evaluation.table(VERIFIED_TRIALS, seed, ["category", "stands", "status", "not_shown"])
                not_shown.update(*not_shown_in(rows, is_checked(rows)).values())
    return used, in_order(not_shown)
