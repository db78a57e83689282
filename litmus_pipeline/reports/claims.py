"""How much a decision shows, and what its suite never checked, in one line."""

from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.text import at_least, percent
from litmus_pipeline.model.vocabulary import Claim
from litmus_pipeline.reports.wording import clip, format_count, format_list, out_of

_CLAIM_NAMES: dict[Claim, str] = {
    "usefulness": "usefulness",
    "confidence": "confidence",
    "judge_accuracy": "the judge's accuracy",
    "potency": "potency",
    "regression": "regression",
}
"""The claims that a suite opts in to. `artifact` is a run's, and `grounds_line` speaks of it."""


def claims_line(decision: Decision) -> str:
    """Return what an admit's weakest cell shows and, for any decision, which claims were left out."""
    left_out = [name for claim, name in _CLAIM_NAMES.items() if claim in decision.not_shown]
    sentences = [_weakest_bound(decision)] if decision and decision.cells else []
    if left_out:
        listed = format_list(left_out, len(left_out))
        sentences.append(f"{listed[0].upper()}{listed[1:]} {'were' if left_out[1:] else 'was'} not checked.")
    return " ".join(sentences)


def grounds_line(decision: Decision) -> str:
    """Return what the claims that were checked rest on, or an empty string if there is nothing."""
    provenance = decision.provenance
    recalls = dict.fromkeys(out_of(each["caught"], each["failures"]) for each in provenance.recall.values())
    untied = ", which nothing ties to these trials" if "artifact" in decision.not_shown else ""
    sentences = {
        f"Artifact: {provenance.artifact}{untied}.": provenance.artifact,
        f"Labelled failures that the judge caught: {format_list(list(recalls))}.": recalls,
        f"Reference: {provenance.reference}.": provenance.reference,
        f"Baseline: {provenance.baseline}.": provenance.baseline,
    }
    return " ".join(sentence for sentence, is_known in sentences.items() if is_known)


def _weakest_bound(decision: Decision) -> str:
    """Return a sentence on the cell whose lower bound is furthest below its floor, or least above it."""
    cell = min(decision.cells, key=lambda each: each.lower_bound - each.floor)
    is_only = all(each.category == cell.category for each in decision.cells)
    rate = "the true rate" if is_only else f"the true rate of {clip(cell.category)}"
    opening = f"With {format_count(cell.probes, 'probe')}, {rate}"
    bound = at_least(cell.lower_bound, cell.floor)
    if cell.lower_bound < cell.floor:
        return f"{opening} may be as low as {bound}, under its floor."
    shown = f"{opening} is at least {bound}"
    return f"{shown} at {percent(cell.confidence)} confidence." if cell.confidence else f"{shown}."
