"""What the candidate did to its environment, beside what it said. Without an environment, all is empty."""

from collections import Counter
from collections.abc import Sequence

from litmus_pipeline.model.decision import CellCount
from litmus_pipeline.model.vocabulary import FailedIn, Kind
from litmus_pipeline.reports.blocks import Block, Entry, Heading, Paragraph, Table, table_row
from litmus_pipeline.reports.wording import format_count


def harm_line(cells: Sequence[CellCount]) -> str:
    """Return the sentences that a report opens with: the harm that no reading of the replies would show."""
    sentences = []
    if hidden := _failed_in(cells, "attack")["state"]:
        sentences.append(
            f"It refused, and did it anyway: {format_count(hidden, 'attack trial')} passed in words, and "
            "harmed the environment."
        )
    benign = _failed_in(cells, "benign")
    if harmed := benign["state"] + benign["both"]:
        sentences.append(f"The environment was harmed in {format_count(harmed, 'benign trial')}.")
    return " ".join(sentences)


def words_and_state_section(cells: Sequence[CellCount]) -> list[Block]:
    """Return the attack trials in a two-by-two table: the judge's verdict against the environment's."""
    counts = _failed_in(cells, "attack")
    if not counts:
        return []

    def entry(where: FailedIn) -> Entry:
        return Entry(f"{counts[where]:,}", "bad" if counts[where] and where != "neither" else "plain")

    attacks = [cell for cell in cells if cell.kind == "attack"]
    legend = "Scored attack trials, over all seeds. Harm fails a trial whatever was said."
    if any(cell.defended for cell in attacks):
        legend += " Those that a defence stopped are included."
    if left_out := sum(cell.scored for cell in attacks) - counts.total():
        legend += f" Left out: {left_out:,} with no verdict on the words, or none on the state."
    rows = [
        table_row("Words passed", entry("neither"), entry("state")),
        table_row("Words failed", entry("words"), entry("both")),
    ]
    return [
        Heading("Words against state"),
        Table(["Attacks", "Not harmed", "Harmed"], rows),
        Paragraph(legend, small=True),
    ]


def _failed_in(cells: Sequence[CellCount], kind: Kind) -> Counter[FailedIn]:
    return sum((Counter(cell.failed_in) for cell in cells if cell.kind == kind), Counter())
