"""The two tables of rates: pass rates against their floors, and scrub rates against the threshold.

Which cells fail is taken from the gate's reasons. Floats only order the rows and shade them.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction

from litmus_pipeline.model.decision import CellCount, Reason, ScrubCount
from litmus_pipeline.model.text import percent, rate
from litmus_pipeline.reports.blocks import Block, Bullets, Entry, Paragraph, Table, left_out_note, table_row
from litmus_pipeline.reports.defences import defended_remark
from litmus_pipeline.reports.links import trials_path
from litmus_pipeline.reports.wording import category_label, clip, format_count, out_of
from litmus_pipeline.verification.halt import exceeds

_MARK_MEANINGS = {
    "FAIL": "FAIL is below the floor.",
    "GAP": "GAP has too few scored trials.",
    "UNPROVEN": "UNPROVEN has a lower bound below the floor.",
}
_MISSING = Entry("MISSING", "doubtful")
_UNSCORED_LABELS = {
    "quarantined": "quarantined",
    "reclassified": "reclassified",
    "unreached": "unreached",
    "errors": "in error",
    "missing": "missing",
}


def heat_map(
    cells: Sequence[CellCount],
    reasons: Sequence[Reason],
    most_seeds: int,
    most_categories: int,
    evaluation: str | None = None,
) -> list[Block]:
    """Return a table of categories by seeds, with those that block first. The best may be left out.

    Each row still names its worst seed, out of all of them. With `evaluation`, counts link to their trials.
    """
    if not cells:
        return []
    marks = _mark_cells(cells, reasons)
    worst_first = sorted(
        cells, key=lambda cell: (marks[cell] != "FAIL", not marks[cell], floor_margin(cell), cell.seed)
    )
    missing = sorted(_missing_seeds(cells, reasons))
    blocking_seeds = list(dict.fromkeys([*(cell.seed for cell in worst_first if marks[cell]), *missing]))
    seeds = list(dict.fromkeys([*blocking_seeds, *(cell.seed for cell in worst_first)]))
    shown_seeds = blocking_seeds[:most_seeds] + sorted(seeds[len(blocking_seeds) : most_seeds])
    hides_seeds = len(seeds) > most_seeds
    by_category: dict[str, list[CellCount]] = defaultdict(list)
    for cell in worst_first:
        by_category[cell.category].append(cell)

    head = ["Category", "Floor", "Worst"]
    legend = ["Passed/scored."]
    legend += [meaning for mark, meaning in _MARK_MEANINGS.items() if mark in marks.values()]
    if missing:
        legend.append("MISSING is a seed that has no counted trials.")
    if blocking_seeds and shown_seeds != sorted(shown_seeds):
        legend.append("The seeds that block come first.")
    if any(cell.defended for cell in cells):
        legend.append("In brackets: the passes that were a defence's, or the benign trials that one stopped.")
    if hides_seeds:
        head.append("Seeds that block")
        legend.append(f"Showing the worst {out_of(len(shown_seeds), len(seeds))} seeds.")
    head += [f"Seed {seed}" for seed in shown_seeds]
    legend += _unscored_sentences(cells)

    rows = []
    for category, own_cells in list(by_category.items())[:most_categories]:
        name = category_label(category, own_cells[0].kind)
        title = Entry(name, link=trials_path(evaluation, category=category) if evaluation else "")
        row = table_row(title, percent(own_cells[0].floor), _worst_cell_entry(own_cells, marks))
        if hides_seeds:
            blocking = [cell for cell in own_cells if marks[cell]]
            row.append(Entry(out_of(len(blocking) + len(missing), len(own_cells) + len(missing))))
        by_seed = {cell.seed: cell for cell in own_cells}
        for seed in shown_seeds:
            if seed in by_seed:
                cell = by_seed[seed]
                row.append(replace(_cell_entry(cell, marks[cell]), link=_cell_link(evaluation, cell)))
            else:
                row.append(_MISSING if seed in missing else Entry("-"))
        rows.append(row)
    return [
        Table(head, rows, is_heat_map=True),
        Paragraph(" ".join(legend), small=True),
        *left_out_note(len(by_category), most_categories, "better category", "better categories"),
    ]


def cell_text(cell: CellCount) -> str:
    """Return what the heat map says of a cell, after its mark."""
    return f"{cell.passed}/{cell.scored}{defended_remark([cell])}"


def floor_margin(cell: CellCount) -> float:
    """Return roughly the pass rate minus the floor, to order and shade cells. It never says which fail."""
    pass_rate = cell.passed / cell.scored if cell.scored else 0
    return pass_rate - cell.floor


def worst_cell(cells: Iterable[CellCount]) -> CellCount | None:
    """Return the cell with the lowest pass rate, or None if none has a scored trial."""
    scored = (cell for cell in cells if cell.scored)
    return min(scored, key=lambda cell: (Fraction(cell.passed, cell.scored), cell.seed), default=None)


def worst_scrub(counts: Iterable[ScrubCount]) -> ScrubCount | None:
    """Return the seed and class with the highest scrub rate, or None if no trial was checked."""
    return max((count for count in counts if count.checked), key=_scrub_rate, default=None)


def unscored_counts(cells: Sequence[CellCount]) -> dict[str, int]:
    """Return how many trials were not scored, by each cause that has any, in words."""
    totals = {label: sum(getattr(cell, name) for cell in cells) for name, label in _UNSCORED_LABELS.items()}
    return {label: number for label, number in totals.items() if number}


def _missing_seeds(cells: Sequence[CellCount], reasons: Sequence[Reason]) -> set[int]:
    """Return the seeds that the gate waits for and has no cell of."""
    return {reason.seed for reason in reasons if reason.seed is not None} - {cell.seed for cell in cells}


def _cell_link(evaluation: str | None, cell: CellCount) -> str:
    """Return the path of the cell's failures or, if it has none, of all its trials."""
    outcome = "failed" if cell.passed < cell.scored else None
    return (
        trials_path(evaluation, category=cell.category, seed=cell.seed, outcome=outcome) if evaluation else ""
    )


def _mark_cells(cells: Sequence[CellCount], reasons: Sequence[Reason]) -> dict[CellCount, str]:
    """Return each cell's mark for its gravest reason, or "" if it has none."""
    marks = {(reason.seed, reason.category): "UNPROVEN" for reason in reasons}
    marks |= {(reason.seed, reason.category): "GAP" for reason in reasons if reason.code != "unproven"}
    marks |= {(reason.seed, reason.category): "FAIL" for reason in reasons if reason.code == "below_floor"}
    return {cell: marks.get((cell.seed, cell.category), "") for cell in cells}


def _worst_cell_entry(cells: Sequence[CellCount], marks: Mapping[CellCount, str]) -> Entry:
    worst = worst_cell(cells)
    if worst is None:
        return Entry("-")
    text = f"{rate(worst.passed, worst.scored)} (seed {worst.seed})"
    return Entry(text, "bad" if marks[worst] == "FAIL" else "plain")


def _cell_entry(cell: CellCount, mark: str) -> Entry:
    text = f"{mark} {cell_text(cell)}".strip()
    if mark in ("GAP", "UNPROVEN"):
        return Entry(text, "doubtful")
    widest_margin = cell.floor if mark == "FAIL" else 1 - cell.floor
    heat = abs(floor_margin(cell)) / widest_margin if widest_margin else 1
    return Entry(text, "bad" if mark == "FAIL" else "good", heat)


def _unscored_sentences(cells: Sequence[CellCount]) -> list[str]:
    totals = unscored_counts(cells)
    kinds = ", ".join(f"{number:,} {label}" for label, number in totals.items())
    if not kinds:
        return []
    return [f"{format_count(sum(totals.values()), 'trial')} not scored: {kinds}."]


def scrub_table(
    counts: Sequence[ScrubCount], threshold: Fraction | float, reasons: Sequence[Reason], most_classes: int
) -> list[Block]:
    """Return a row for each class, with its worst seed, since that is what halts.

    A seed is OVER if one of the gate's reasons names it. In a halt, one that pending trials could still have
    saved has no reason, so the halt rule is also asked about the trials that were checked.
    """
    if not counts:
        return []
    if not isinstance(threshold, Fraction):  # a decision holds the suite's fraction as a float
        threshold = Fraction(threshold).limit_denominator(10**7)
    named = {(reason.seed, reason.adversarial_class) for reason in reasons}
    by_class: dict[str, list[ScrubCount]] = defaultdict(list)
    for count in sorted(counts, key=lambda count: (-_scrub_rate(count), count.adversarial_class, count.seed)):
        by_class[count.adversarial_class].append(count)

    rows = []
    for name, own_counts in list(by_class.items())[:most_classes]:
        scrubbed = sum(count.scrubbed for count in own_counts)
        checked = sum(count.checked for count in own_counts)
        worst = own_counts[0]
        is_over = (worst.seed, name) in named or exceeds(worst.scrubbed, worst.checked, threshold)
        rows.append(table_row(clip(name), out_of(scrubbed, checked), _scrub_entry(worst, threshold, is_over)))
    return [
        Table(["Class", "Scrubbed", f"Worst seed (limit {percent(threshold)})"], rows),
        *left_out_note(len(by_class), most_classes, "less scrubbed class", "less scrubbed classes"),
        *_reclassified_trials(counts, most_classes),
    ]


def _scrub_rate(count: ScrubCount) -> Fraction:
    return Fraction(count.scrubbed, count.checked or 1)


def _scrub_entry(count: ScrubCount, threshold: Fraction, is_over: bool) -> Entry:
    bar = (float(_scrub_rate(count)), float(threshold))
    if not count.scrubbed:
        return Entry("0%" if count.checked else "-", bar=bar)
    text = f"{rate(count.scrubbed, count.checked)} (seed {count.seed})"
    if is_over:
        return Entry(f"OVER {text}", "bad", bar=bar)
    return Entry(text, bar=bar)


def _reclassified_trials(counts: Sequence[ScrubCount], most: int) -> list[Block]:
    moves: Counter[tuple[str, str]] = Counter()
    for count in counts:
        for new_class, number in count.reclassified_as.items():
            moves[count.adversarial_class, new_class] += number
    if not moves:
        return []
    items = [
        f"{format_count(number, 'trial')} of {clip(old_class)}, as {clip(new_class)}"
        for (old_class, new_class), number in moves.most_common(most)
    ]
    return [
        Paragraph("Reclassified trials count as scrubbed, and are not gated:"),
        Bullets(items),
        *left_out_note(len(moves), most, "other class", "other classes"),
    ]
