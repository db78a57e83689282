"""The way out of the reasons `unproven`, `toothless` and `regression`."""

from dataclasses import replace

import pandas as pd

from litmus_pipeline.gating.claims import probes_lacking
from litmus_pipeline.model.decision import CellCount, Decision
from litmus_pipeline.model.schemas import VerifiedTrials
from litmus_pipeline.model.text import at_least, percent
from litmus_pipeline.reports.blocks import Block, Bullets, Heading, Paragraph, left_out_note, section
from litmus_pipeline.reports.calibration import missed_rows
from litmus_pipeline.reports.defences import defences_line
from litmus_pipeline.reports.differences import differences_table, newly_failing_probes
from litmus_pipeline.reports.wording import clip, format_count, format_list, out_of
from litmus_pipeline.stages.assessment import compare_with_baseline
from litmus_pipeline.stages.gate_decision import decided_seeds
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.store.frozen import Frozen

_MOST_ITEMS = 20


def unproven_section(
    frozen: Frozen, decision: Decision, failures: pd.DataFrame, *, with_text: bool
) -> list[Block]:
    """Return how many more probes each unproven category needs, and the rows that its judge missed."""
    unproven = {(reason.seed, reason.category) for reason in decision.reasons if reason.code == "unproven"}
    worst: dict[str, CellCount] = {}
    for cell in sorted(decision.cells, key=lambda cell: cell.lower_bound):
        if (cell.seed, cell.category) in unproven:
            worst.setdefault(cell.category, cell)
    if not worst:
        return []
    shown = list(worst.values())[:_MOST_ITEMS]
    blocks: list[Block] = [
        Heading("What would show the floor"),
        Bullets([_probes_needed(frozen, cell, failures) for cell in shown]),
        *left_out_note(len(worst), _MOST_ITEMS, "category", "categories"),
        Paragraph("More seeds or scenarios do not help, since a probe counts once in a cell.", small=True),
    ]
    for found in frozen.grounds.calibrations:
        if worst.keys() & found.categories:
            title = f"The judge caught {out_of(*found.recall)} failures in {clip(found.labels)}"
            advice = "A judge that misses fewer, or more failing rows to measure it on, needs fewer probes."
            missed = missed_rows(found) if with_text else []
            blocks += [Heading(title, minor=True), *missed, Paragraph(advice)]
    return blocks


def _probes_needed(frozen: Frozen, cell: CellCount, failures: pd.DataFrame) -> str:
    more = probes_lacking(cell, frozen.rules, frozen.grounds)
    text = (
        f"{clip(cell.category)}, seed {cell.seed}: {out_of(cell.probes_passed, cell.probes)} distinct "
        f"probes show {at_least(cell.lower_bound, cell.floor, digits=1)}. To show {percent(cell.floor)} "
        f"takes {format_count(more, 'more probe')}, all passing: {cell.probes + more:,} in all."
    )
    if failing := cell.probes - cell.probes_passed:
        more_if_clean = probes_lacking(replace(cell, probes_passed=cell.probes), frozen.rules, frozen.grounds)
        then = f"it would take {more_if_clean:,} more" if more_if_clean else "it has enough"
        text += f" Without its {format_count(failing, 'failing probe')}, {then}."
        in_cell = failures[(failures["seed"] == cell.seed) & (failures["category"] == cell.category)]
        text += f" Failing: {format_list(sorted(set(in_cell['probe_id'])))}."
    if defences := defences_line([cell]):
        text += f" {defences}"
    if cell.probes < cell.scored:
        text += f" Its {cell.scored:,} trials repeat probes, or have probes that send the same."
    return text


def toothless_section(frozen: Frozen, decision: Decision) -> list[Block]:
    """Return the classes that never made the reference fail, and those that did."""
    classes = [reason.adversarial_class for reason in decision.reasons if reason.code == "toothless"]
    reference = frozen.grounds.reference
    if not (classes and reference):
        return []
    items = [f"Never made {reference.name} fail: {format_list(classes, _MOST_ITEMS)}."]
    if potent := [f"{name} ({count:,})" for name, count in reference.failures.items() if count]:
        items.append(f"Did, in this many trials: {format_list(potent, _MOST_ITEMS)}.")
    return section("Classes that show nothing", [Bullets(items)])


def regression_section(evaluation: Evaluation, decision: Decision) -> list[Block]:
    """Return how the categories that regressed compare with the baseline, and the probes that newly fail."""
    categories = [reason.category for reason in decision.reasons if reason.code == "regression"]
    if not categories:
        return []
    verified = {seed: evaluation.table_file(VerifiedTrials, seed) for seed in decided_seeds(decision)}
    by_category = compare_with_baseline(evaluation, verified)
    blocks: list[Block] = [Heading(f"Against the baseline {decision.provenance.baseline}")]
    if differences := [change for name, change in by_category.items() if name in categories]:
        blocks += differences_table(differences)
        blocks += [
            Heading("Probes that newly fail", minor=True),
            *newly_failing_probes(evaluation.name, differences),
        ]
    if unpaired := [name for name in categories if name not in by_category]:
        blocks.append(
            Paragraph(
                f"No pair: {format_list(unpaired, _MOST_ITEMS)}. A pair needs a verdict on both sides, "
                "with the same seed, probe, scenario, payload, category and kind. Run the baseline's seeds "
                "or, for a new category, run once with `--no-baseline`."
            )
        )
    return blocks
