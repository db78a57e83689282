"""A decision in the terminal."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.section import percent
from litmus_pipeline.model.text import printable


def print_decision(console: Console, decision: Decision) -> None:
    colour = "green" if decision else "red"
    console.print(Text.assemble((decision.decision.upper(), f"bold {colour}"), f" {decision.evaluation}"))
    for reason in decision.reasons:
        console.print(printable(f"  {reason.code}: {reason.message}"))
    if decision.cells:
        table = Table("seed", "category", "passed", "floor", box=box.SIMPLE)
        for cell in decision.cells:
            table.add_row(
                str(cell.seed), printable(cell.category), f"{cell.passed}/{cell.scored}", percent(cell.floor)
            )
        console.print(table)
    for note in decision.notes:
        console.print(printable(note))
