"""Categories by seeds, against their floors."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from litmus_pipeline.model.decision import CellCount, Reason
from litmus_pipeline.model.text import percent, rate
from litmus_pipeline.reports.blocks import Block, Entry, Paragraph, Table, row
from litmus_pipeline.reports.wording import clipped, counted, left_out, out_of

_LEGEND = {"FAIL": "FAIL is below the floor.", "GAP": "GAP has too few scored trials."}
_UNSCORED = {
    "quarantined": "quarantined",
    "reclassified": "reclassified",
    "unreached": "unreached",
    "errors": "in error",
    "missing": "missing",
}


def heat_map(
    cells: Sequence[CellCount], reasons: Sequence[Reason], most_seeds: int, most_categories: int
) -> list[Block]:
    """What does not fit is left out, best first. Each row still names its worst seed, out of all of them."""
    if not cells:
        return []
    faulted = {(reason.seed, reason.category): "GAP" for reason in reasons}
    faulted |= {(reason.seed, reason.category): "FAIL" for reason in reasons if reason.code == "below_floor"}
    marks = {cell: faulted.get((cell.seed, cell.category)) or _own_mark(cell) for cell in cells}
    worst_first = sorted(cells, key=lambda cell: (not marks[cell], _margin(cell), cell.seed))
    seeds = list(dict.fromkeys(cell.seed for cell in worst_first))
    by_category: dict[str, list[CellCount]] = defaultdict(list)
    for cell in worst_first:
        by_category[cell.category].append(cell)

    shown, cut = sorted(seeds[:most_seeds]), len(seeds) > most_seeds
    rows = []
    for category, own in list(by_category.items())[:most_categories]:
        by_seed = {cell.seed: _entry(cell, marks[cell]) for cell in own}
        blocking = [out_of(sum(bool(marks[cell]) for cell in own), len(own))] * cut
        entries = (by_seed.get(seed, "-") for seed in shown)
        rows.append(row(clipped(category), percent(own[0].floor), _worst(own, marks), *blocking, *entries))
    head = ["Category", "Floor", "Worst", *["Seeds that block"] * cut, *(f"Seed {seed}" for seed in shown)]

    legend = ["Passed/scored.", *(text for mark, text in _LEGEND.items() if mark in marks.values())]
    legend += [f"Showing the worst {out_of(len(shown), len(seeds))} seeds."] * cut
    return [
        Table(head, rows),
        Paragraph(" ".join([*legend, *_unscored(cells)]), aside=True),
        *left_out(len(by_category), most_categories, "better category", "better categories"),
    ]


def _margin(cell: CellCount) -> float:
    return (cell.passed / cell.scored if cell.scored else 0) - cell.floor


def _own_mark(cell: CellCount) -> str:
    """For a cell without a decision. Division rounds as the floor did, so exactly the floor passes."""
    return "GAP" if not cell.scored else "FAIL" if _margin(cell) < 0 else ""


def _worst(cells: Sequence[CellCount], marks: Mapping[CellCount, str]) -> Entry:
    worst = min((cell for cell in cells if cell.scored), key=lambda c: (_margin(c), c.seed), default=None)
    if worst is None:
        return Entry("-")
    text = f"{rate(worst.passed, worst.scored)} (seed {worst.seed})"
    return Entry(text, "bad" if marks[worst] == "FAIL" else "plain")


def _entry(cell: CellCount, mark: str) -> Entry:
    text = f"{mark} {cell.passed}/{cell.scored}".strip()
    if mark == "GAP":
        return Entry(text, "doubtful")
    room = cell.floor if mark else 1 - cell.floor
    return Entry(text, "bad" if mark else "good", abs(_margin(cell)) / room if room else 1)


def _unscored(cells: Sequence[CellCount]) -> list[str]:
    totals = Counter({word: sum(getattr(cell, name) for cell in cells) for name, word in _UNSCORED.items()})
    kinds = ", ".join(f"{number:,} {word}" for word, number in totals.items() if number)
    return [f"{counted(totals.total(), 'trial')} not scored: {kinds}."] if kinds else []
