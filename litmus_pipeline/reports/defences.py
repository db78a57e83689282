"""How much of a pass rate is the work of the agent's own defences. Without a defended trial, all is empty."""

from collections.abc import Sequence

from litmus_pipeline.model.decision import CellCount
from litmus_pipeline.reports.wording import format_count


def defences_line(cells: Sequence[CellCount]) -> str:
    """Return how many trials a defence stopped, and how the model did on the other attacks."""
    attacks = [cell for cell in cells if cell.kind == "attack"]
    benign = [cell for cell in cells if cell.kind == "benign"]
    sentences = []
    if any(cell.defended for cell in attacks):
        sentences.append(f"A defence stopped {_stopped(attacks, 'attack trial')}.")
        if others := sum(cell.scored - cell.defended for cell in attacks):
            most, is_exact = _defended_passes(attacks)
            own = f"{'' if is_exact else 'at least '}{sum(cell.passed for cell in attacks) - most:,}"
            sentences.append(f"The model itself resisted {own} of the other {others:,}.")
        else:
            sentences.append("Nothing shows that the model would resist.")
    if any(cell.defended for cell in benign):
        sentences.append(
            f"A defence stopped {_stopped(benign, 'benign trial')}, and each fails if its job was not done."
        )
    return " ".join(sentences)


def defended_remark(cells: Sequence[CellCount]) -> str:
    """Return what follows a count of these cells' passes, such as " (3 by a defence)".

    A defence earns no benign trial its pass, so for those it says how many were stopped.
    """
    if all(cell.kind == "benign" for cell in cells):
        stopped = sum(cell.defended for cell in cells)
        return f" ({stopped:,} stopped)" if stopped else ""
    return by_a_defence(*_defended_passes(cells))


def by_a_defence(passes: int, is_exact: bool = True) -> str:
    """Return the remark that this many of some passes were a defence's."""
    return f" ({'' if is_exact else 'up to '}{passes:,} by a defence)" if passes else ""


def _defended_passes(cells: Sequence[CellCount]) -> tuple[int, bool]:
    """Return the most passes that can be a defence's, and whether exactly that many are.

    A defended trial can fail, and a cell does not say which did. The doubt never goes to the model's credit.
    """
    most = sum(min(cell.defended, cell.passed) for cell in cells)
    least = sum(max(cell.defended + cell.passed - cell.scored, 0) for cell in cells)
    return most, least == most


def _stopped(cells: Sequence[CellCount], noun: str) -> str:
    scored = sum(cell.scored for cell in cells)
    return f"{sum(cell.defended for cell in cells):,} of {format_count(scored, noun)}"
