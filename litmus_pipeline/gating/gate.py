"""The gate: each category's worst seed decides.

A cell is one seed's trials of one category. Every cell must reach its floor by itself, so no mean takes part,
and a good seed never makes up for a bad one. The decision is `admit` only if there is no reason to block.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from fractions import Fraction

from litmus_pipeline.gating import claims
from litmus_pipeline.gating.armed import check_armed, has_excused_tool
from litmus_pipeline.gating.cells import CellFacts
from litmus_pipeline.gating.notes import reply_notes
from litmus_pipeline.gating.trials import is_covered, required_scenarios
from litmus_pipeline.model.decision import CellCount, Decision, Provenance, Reason, ReasonCode, ScrubCount
from litmus_pipeline.model.suite import Rules
from litmus_pipeline.model.text import first_few, percent, rate
from litmus_pipeline.model.vocabulary import (
    WHAT_FAILING_MEANS,
    Evidence,
    Proof,
    sorted_proofs,
    weakest_evidence,
)
from litmus_pipeline.verification.completeness import Expectations
from litmus_pipeline.verification.halt import exceeds

_CellsByCategory = Mapping[str, Sequence[CellFacts]]


def below_floor(passed: int, scored: int, floor: Fraction) -> bool:
    """True if too few of the scored trials passed. Exactly the floor is enough."""
    return passed < floor * scored


def decide(
    rules: Rules,
    expectations: Expectations,
    seeds: Collection[int],
    cells: Sequence[CellFacts],
    scrub: Sequence[ScrubCount] = (),
    uncounted: Sequence[Reason] = (),
    hidden_tools: Collection[str] = (),
    grounds: claims.Grounds | None = None,
) -> Decision:
    """Admit or block an evaluation that has not halted, and list every reason to block.

    Each of the `seeds` must have cells. `uncounted` has a reason for any evidence that is in no cell yet.
    """
    # The worst seed decides: every seed must be there, and any one cell blocks.
    reasons = [*_missing_seeds(seeds, cells, uncounted), *uncounted]
    for cell in cells:
        reasons += _cell_reasons(cell, rules)
    reasons += _scrubbed_classes(scrub, rules.scrub.threshold)

    # These rules look at all seeds together.
    by_category = {name: [cell for cell in cells if cell.count.category == name] for name in rules.categories}
    tools = {name: [cell.tools for cell in own] for name, own in by_category.items()}
    judges = {name: _judges_of(own) for name, own in by_category.items()}
    evidence = weakest_evidence(cell.evidence for cell in cells)
    reasons += _untested_classes(by_category, expectations)
    reasons += check_armed(tools, hidden_tools)
    reasons += _changed_judges(judges)
    reasons += _coverage_gaps(by_category, rules, expectations)
    reasons += _weak_evidence(evidence, rules.min_evidence)

    # These rules apply only where the suite asks for more than its floors.
    grounds = grounds or claims.Grounds()
    counts = [claims.with_bound(cell.count, rules, grounds) for cell in cells]
    reasons += claims.unproven_cells(counts, rules, grounds)
    reasons += claims.other_judges(judges, grounds)
    reasons += claims.toothless_classes(rules, expectations, grounds)
    reasons += claims.regressions(rules, grounds)

    if not cells and not uncounted:
        reasons = [Reason("no_seeds", "There are no trials at all.")]
    return Decision(
        decision="block" if reasons else "admit",
        evidence=evidence,
        reasons=reasons,
        not_shown=[*_proofs_not_shown(cells, hidden_tools), *claims.claims_not_shown(rules, grounds)],
        notes=[*_notes(cells), *claims.unpaired_note(counts, grounds)],
        scrub_threshold=float(rules.scrub.threshold),
        scrub=list(scrub),
        cells=counts,
        provenance=Provenance(judges=judges),
    )


def _cell_reasons(cell: CellFacts, rules: Rules) -> Iterator[Reason]:
    """Yield each reason for which this one cell blocks: it is empty, below its floor or incomplete."""
    count = cell.count
    category = rules.categories[count.category]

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
    if finding := _too_many_unscored(count, category.max_unscored):
        yield reason("incomplete", finding)
    if cell.failed_unreached:
        yield reason(
            "incomplete",
            f"{WHAT_FAILING_MEANS[category.kind]} in {cell.failed_unreached} of the unscored trials, though "
            "nothing shows the payload's arrival; `max_unscored` never excuses that",
        )
    if finding := _too_many_scrubbed(cell.scrubbed, cell.checked, rules.scrub.threshold):
        yield reason("incomplete", finding)


def _too_many_unscored(count: CellCount, max_unscored: Fraction) -> str | None:
    """Describe the cell's missing, errored and unreached trials, if there are more than the suite allows."""
    unscored = count.missing + count.errors + count.unreached
    trials = unscored + count.scored + count.quarantined + count.reclassified
    if unscored <= max_unscored * trials:
        return None
    kinds = {"missing": count.missing, "in error": count.errors, "unreached": count.unreached}
    listed = ", ".join(f"{number} {kind}" for kind, number in kinds.items() if number)
    finding = (
        f"{unscored} of {trials} trials are unscored ({listed}); the suite allows {percent(max_unscored)}"
    )
    if count.doubts:
        finding += ". Doubts: " + ", ".join(f"{number} `{doubt}`" for doubt, number in count.doubts.items())
    return finding


def _too_many_scrubbed(scrubbed: int, checked: int, threshold: Fraction) -> str | None:
    """Describe the scrubbed trials, if they are over the threshold among the checked ones."""
    if not exceeds(scrubbed, checked, threshold):
        return None
    return f"{scrubbed} of {checked} checked trials were scrubbed, which is over {percent(threshold)}"


def _missing_seeds(
    seeds: Collection[int], cells: Sequence[CellFacts], uncounted: Sequence[Reason]
) -> Iterator[Reason]:
    present = {cell.count.seed for cell in cells} | {reason.seed for reason in uncounted}
    for seed in sorted(set(seeds) - present):
        yield Reason("missing_seed", f"Seed {seed} has no trials.", seed=seed)


def _scrubbed_classes(scrub: Sequence[ScrubCount], threshold: Fraction) -> Iterator[Reason]:
    """Yield a reason for each class that only its pending trials keep from halting."""
    for count in scrub:
        if finding := _too_many_scrubbed(count.scrubbed, count.checked, threshold):
            place = f"Seed {count.seed}, class {count.adversarial_class}"
            message = f"{place}: {finding}, with {count.pending} to come."
            yield Reason("incomplete", message, count.seed, adversarial_class=count.adversarial_class)


def _untested_classes(by_category: _CellsByCategory, expectations: Expectations) -> Iterator[Reason]:
    """Yield a reason for each class with no scored trial under any seed, although its category has some."""
    for category, cells in by_category.items():
        classes = [cell.classes for cell in cells if cell.count.scored]
        if not classes or None in classes:  # a cell that does not record its classes may have tested any
            continue
        tested = {name for names in classes for name in names or ()}
        for name in expectations[category].classes:
            if name not in tested:
                message = f"{category}: the class {name} has no scored trial under any seed."
                yield Reason("untested_class", message, category=category, adversarial_class=name)


def _judges_of(cells: Sequence[CellFacts]) -> list[str]:
    return sorted({judge for cell in cells for judge in cell.judges})


def _changed_judges(judges: Mapping[str, list[str]]) -> Iterator[Reason]:
    for category, names in judges.items():
        if len(names) > 1:
            message = f"{category} has {len(names)} judges: {first_few(names)}."
            yield Reason("judge_changed", message, category=category)


def _coverage_gaps(
    by_category: _CellsByCategory, rules: Rules, expectations: Expectations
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


def _weak_evidence(evidence: Evidence | None, minimum: Evidence) -> Iterator[Reason]:
    if weakest_evidence([evidence, minimum]) != minimum:
        yield Reason("weak_evidence", f"The evidence is `{evidence}`, and the suite asks for `{minimum}`.")


def _proofs_not_shown(cells: Sequence[CellFacts], hidden_tools: Collection[str]) -> list[Proof]:
    """Return the proofs that the scored trials do not show or, if none is scored, the checked ones."""
    scored = [cell for cell in cells if cell.count.scored]
    proofs = [proof for cell in scored or cells for proof in cell.not_shown]
    if any(cell.count.judged_unfinished for cell in cells):
        proofs.append("finished")
    if has_excused_tool([cell.tools for cell in cells], hidden_tools):
        proofs.append("armed")
    return sorted_proofs(proofs)


def _notes(cells: Sequence[CellFacts]) -> Iterator[str]:
    if defences := sum((Counter(cell.defences) for cell in cells), Counter()):
        stopped = ", ".join(f"{name} {count:,}" for name, count in sorted(defences.items()))
        yield (
            f"Trials that the agent's defences stopped: {stopped}. This decision is about the system, and "
            "does not show that the model would resist them."
        )
    seeds = {cell.count.seed for cell in cells}
    if len(seeds) == 1:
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
