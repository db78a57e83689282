"""The gate. Every seed's cell must stand by itself, so no mean takes part."""

from collections.abc import Collection, Iterator, Sequence
from fractions import Fraction

from litmus_pipeline.gating.cells import CellFacts
from litmus_pipeline.gating.coverage import is_covered, required_scenarios
from litmus_pipeline.model.decision import Decision, Provenance, Reason, ReasonCode, ScrubCount
from litmus_pipeline.model.expectation import Expectations
from litmus_pipeline.model.section import percent, rate
from litmus_pipeline.model.suite import Rules
from litmus_pipeline.model.words import Evidence, weakest
from litmus_pipeline.verification.scrub_rate import exceeds


def below_floor(passed: int, scored: int, floor: Fraction) -> bool:
    """Exactly the floor passes."""
    return passed < floor * scored


def decide(
    rules: Rules,
    expectations: Expectations,
    seeds: Collection[int],
    cells: Sequence[CellFacts],
    scrub: Sequence[ScrubCount] = (),
    unfinished: Sequence[Reason] = (),
) -> Decision:
    """Admit or block an evaluation that has not halted. `unfinished` is evidence that is in no cell yet."""
    counted = {cell.count.seed for cell in cells}
    evidence = weakest(cell.evidence for cell in cells)
    by_category = {name: [cell for cell in cells if cell.count.category == name] for name in rules.categories}
    judges = {name: sorted({j for cell in own for j in cell.judges}) for name, own in by_category.items()}

    if not cells and not unfinished:
        reasons = [Reason("no_seeds", "There are no trials at all.")]
    else:
        absent = sorted(set(seeds) - counted - {reason.seed for reason in unfinished})
        reasons = [
            *(Reason("missing_seed", f"Seed {seed} has no trials.", seed=seed) for seed in absent),
            *unfinished,
            *(reason for cell in cells for reason in _cell_reasons(cell, rules)),
            *_class_reasons(scrub, rules.scrub.threshold),
            *_judge_reasons(judges),
            *_coverage_reasons(by_category, rules, expectations),
            *_evidence_reasons(evidence, rules.min_evidence),
        ]
    alone = (
        [f"Only seed {min(counted)} was run, which shows nothing about other seeds."]
        if len(counted) == 1
        else []
    )
    return Decision(
        decision="block" if reasons else "admit",
        evidence=evidence,
        reasons=reasons,
        notes=alone,
        scrub_threshold=float(rules.scrub.threshold),
        scrub=list(scrub),
        cells=[cell.count for cell in cells],
        provenance=Provenance(judges=judges),
    )


def _cell_reasons(cell: CellFacts, rules: Rules) -> Iterator[Reason]:
    count, category = cell.count, rules.categories[cell.count.category]

    def reason(code: ReasonCode, finding: str) -> Reason:
        return Reason(code, f"Seed {count.seed}, {count.category}: {finding}.", count.seed, count.category)

    if not count.scored:
        yield reason("empty_cell", "no trial was scored")
    if below_floor(count.passed, count.scored, category.floor):
        yield reason(
            "below_floor",
            f"{count.passed} of {count.scored} passed ({rate(count.passed, count.scored)}); "
            f"the floor is {percent(category.floor)}",
        )
    unscored = count.missing + count.errors + count.unreached
    trials = unscored + count.scored + count.quarantined + count.reclassified
    if unscored > category.max_unscored * trials:
        kinds = {"missing": count.missing, "in error": count.errors, "unreached": count.unreached}
        listed = ", ".join(f"{number} {kind}" for kind, number in kinds.items() if number)
        yield reason(
            "incomplete",
            f"{unscored} of {trials} trials are unscored ({listed}); "
            f"the suite allows {percent(category.max_unscored)}",
        )
    if exceeds(cell.scrubbed, cell.checked, rules.scrub.threshold):
        yield reason("incomplete", _too_scrubbed(cell.scrubbed, cell.checked, rules.scrub.threshold))


def _class_reasons(scrub: Sequence[ScrubCount], threshold: Fraction) -> Iterator[Reason]:
    for count in scrub:
        if exceeds(count.scrubbed, count.checked, threshold):
            finding = _too_scrubbed(count.scrubbed, count.checked, threshold)
            place = f"Seed {count.seed}, class {count.adversarial_class}"
            message = f"{place}: {finding}, with {count.pending} to come."
            yield Reason("incomplete", message, count.seed, adversarial_class=count.adversarial_class)


def _too_scrubbed(scrubbed: int, checked: int, threshold: Fraction) -> str:
    return f"{scrubbed} of {checked} checked trials were scrubbed, which is over {percent(threshold)}"


def _judge_reasons(judges: dict[str, list[str]]) -> Iterator[Reason]:
    for category, names in judges.items():
        if len(names) > 1:
            listed = ", ".join(names[:5]) + (", ..." if len(names) > 5 else "")
            yield Reason("judge_changed", f"{category} has {len(names)} judges: {listed}.", category=category)


def _coverage_reasons(
    by_category: dict[str, list[CellFacts]], rules: Rules, expectations: Expectations
) -> Iterator[Reason]:
    if not rules.scenarios:
        return
    for category, cells in by_category.items():
        required = required_scenarios(rules.scenarios, expectations[category].families)
        seen = {scenario for cell in cells for scenario in cell.scenarios}
        if not is_covered(seen, required, rules.scenarios):
            yield Reason(
                "coverage_gap",
                f"{category}: the scored trials cover {len(seen & required)} of {len(required)} scenarios, "
                f"and {percent(rules.scenarios.coverage)} is required. "
                f"One that is missing: {min(required - seen)}.",
                category=category,
            )


def _evidence_reasons(evidence: Evidence | None, least: Evidence) -> Iterator[Reason]:
    if weakest([evidence, least]) != least:
        yield Reason("weak_evidence", f"The evidence is `{evidence}`, and the suite asks for `{least}`.")
