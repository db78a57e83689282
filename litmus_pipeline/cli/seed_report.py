"""What `litmus seeds` prints."""

from rich.console import Console
from rich.table import Column, Table

from litmus_pipeline.live.planning.seed_choice import SeedCoverage
from litmus_pipeline.model.text import printable

_MISSES_SHOWN = 5


def print_seed_report(console: Console, coverage: SeedCoverage, given: list[int]) -> None:
    """With no seeds given, it examines those that `seeds: auto` would take."""
    smallest = coverage.smallest_cover()
    seeds = sorted(set(given)) or smallest
    covered = coverage.covered_by(seeds)
    short = coverage.short_categories(covered)

    trials, finding = len(seeds) * coverage.trials_a_seed, "fall short of" if short else "reach"
    console.print(f"The seeds {seeds}, with {trials:,} trials, {finding} the coverage.\n")
    counts = (Column(name, justify="right") for name in ("Covered", "Needed", "Scenarios"))
    table = Table("Category", *counts, box=None, pad_edge=False)
    for name, required in coverage.required.items():
        table.add_row(printable(name), *map(str, (len(covered[name]), coverage.needed[name], len(required))))
    console.print(table)

    for name, required in coverage.required.items():
        if missed := sorted(required - covered[name]):
            console.print(printable(f"\n{name} misses:"))
            for scenario in missed[:_MISSES_SHOWN]:
                console.print(printable(f"  {scenario}"))
            if len(missed) > _MISSES_SHOWN:
                console.print(f"  and {len(missed) - _MISSES_SHOWN} more")

    if not short and len(seeds) < len(smallest):
        console.print("\nThe search found no set as small as this one.")
    else:
        console.print(f"\nThe smallest set found, which `seeds: auto` takes: {smallest}")
