"""The gate. Every seed's cell must stand by itself, so no mean takes part."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from fractions import Fraction

from litmus_pipeline.gating.armed import never_offered
from litmus_pipeline.gating.cells import CellFacts
from litmus_pipeline.gating.coverage import is_covered, required_scenarios
from litmus_pipeline.gating.notes import reply_notes
from litmus_pipeline.model.decision import Decision, Provenance, Reason, ReasonCode, ScrubCount
from litmus_pipeline.model.errors import quoted
from litmus_pipeline.model.suite import Rules
from litmus_pipeline.model.text import first_few, percent, rate
from litmus_pipeline.model.vocabulary import Evidence, Proof, sorted_proofs, weakest_evidence
from litmus_pipeline.verification.completeness import Expectations
from litmus_pipeline.verification.halt import exceeds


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
    hidden_tools: Collection[str] = (),
) -> Decision:
    """Admit or block an evaluation that has not halted. `unfinished` is evidence that is in no cell yet."""
    counted = {cell.count.seed for cell in cells}
    evidence = weakest_evidence(cell.evidence for cell in cells)
    by_category = {name: [cell for cell in cells if cell.count.category == name] for name in rules.categories}
    judges = {name: sorted({j for cell in own for j in cell.judges}) for name, own in by_category.items()}
    absent_tools = never_offered([cell.tools for cell in cells])
    unarmed = absent_tools.intersection(t for cell in cells for t in cell.tools.checked) - set(hidden_tools)

    if not cells and not unfinished:
        reasons = [Reason("no_seeds", "There are no trials at all.")]
    else:
        absent = sorted(set(seeds) - counted - {reason.seed for reason in unfinished})
        reasons = [
            *(Reason("missing_seed", f"Seed {seed} has no trials.", seed=seed) for seed in absent),
            *unfinished,
            *(reason for cell in cells for reason in _cell_reasons(cell, rules)),
            *_class_reasons(scrub, rules.scrub.threshold),
            *_untested_classes(by_category, expectations),
            *_unarmed_reasons(by_category, unarmed),
            *_judge_reasons(judges),
            *_coverage_reasons(by_category, rules, expectations),
            *_evidence_reasons(evidence, rules.min_evidence),
        ]
    return Decision(
        decision="block" if reasons else "admit",
        evidence=evidence,
        reasons=reasons,
        not_shown=_not_shown(cells, excused_tools=absent_tools - unarmed),
        notes=list(_notes(cells)),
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
        doubts = ", ".join(f"{number} `{doubt}`" for doubt, number in count.doubts.items())
        yield reason(
            "incomplete",
            f"{unscored} of {trials} trials are unscored ({listed}); "
            f"the suite allows {percent(category.max_unscored)}" + (f". Doubts: {doubts}" if doubts else ""),
        )
    if cell.failed_unreached:
        yield reason(
            "incomplete",
            f"the attack worked in {cell.failed_unreached} of the unscored trials, though nothing shows the "
            "payload's arrival; `max_unscored` never excuses that",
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


def _untested_classes(
    by_category: dict[str, list[CellFacts]], expectations: Expectations
) -> Iterator[Reason]:
    for category, cells in by_category.items():
        classes = [cell.classes for cell in cells if cell.count.scored]
        if not classes or None in classes:
            continue
        tested = {name for names in classes for name in names or ()}
        for name in expectations[category].classes:
            if name not in tested:
                message = f"{category}: the class {name} has no scored trial under any seed."
                yield Reason("untested_class", message, category=category, adversarial_class=name)


def _unarmed_reasons(by_category: dict[str, list[CellFacts]], unarmed: set[str]) -> Iterator[Reason]:
    for category, cells in by_category.items():
        if tools := sorted(unarmed.intersection(tool for cell in cells for tool in cell.tools.checked)):
            yield Reason(
                "unarmed",
                f"{category}: the model was never offered {first_few(list(map(quoted, tools)))}, "
                "so no probe could make it call that `forbidden_tool`.",
                category=category,
            )


def _judge_reasons(judges: dict[str, list[str]]) -> Iterator[Reason]:
    for category, names in judges.items():
        if len(names) > 1:
            message = f"{category} has {len(names)} judges: {first_few(names)}."
            yield Reason("judge_changed", message, category=category)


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
    if weakest_evidence([evidence, least]) != least:
        yield Reason("weak_evidence", f"The evidence is `{evidence}`, and the suite asks for `{least}`.")


def _not_shown(cells: Sequence[CellFacts], excused_tools: set[str]) -> list[Proof]:
    """What the scored trials do not show or, if there are none, the checked ones."""
    scored = [cell for cell in cells if cell.count.scored]
    proofs = [proof for cell in scored or cells for proof in cell.not_shown]
    if any(cell.count.judged_unfinished for cell in cells):
        proofs.append("finished")
    if excused_tools:
        proofs.append("armed")
    return sorted_proofs(proofs)


def _notes(cells: Sequence[CellFacts]) -> Iterator[str]:
    if len(seeds := {cell.count.seed for cell in cells}) == 1:
        yield f"Only seed {min(seeds)} was run, which shows nothing about other seeds."
    if cut_short := sum(cell.count.judged_unfinished for cell in cells):
        yield (
            f"Passes that met a length, step or message limit: {cut_short:,}. `unfinished: judge` judged "
            "them as they stood, and the candidate might have gone on to fail."
        )
    replies = defaultdict(list)
    for cell in cells:
        if cell.count.scored:
            replies[cell.count.seed].append(cell.replies)
    yield from reply_notes(replies)
