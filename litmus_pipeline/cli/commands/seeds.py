from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.table import Column, Table

from litmus_pipeline.cli.terminal import console
from litmus_pipeline.files.text import display_path
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.section import parse_seeds
from litmus_pipeline.model.text import printable

if TYPE_CHECKING:
    from litmus_pipeline.live.planning.seed_choice import SeedCoverage

_MISSES_SHOWN = 5


def seeds(
    suite: Annotated[Path, typer.Argument(metavar="SUITE", help="A suite file with a `target`.")],
    seeds: Annotated[
        str | None,
        typer.Option(
            metavar="3,4", help="The seeds to examine, or a range such as 0-9.", show_default="the suite's"
        ),
    ] = None,
) -> None:
    """Show which scenarios a set of seeds covers, and the smallest set found. No model is called."""
    from litmus_pipeline.live.planning.seed_choice import SeedCoverage
    from litmus_pipeline.stages.manifest import read_suite_manifest
    from litmus_pipeline.suites.reading import load_suite

    chosen = parse_seeds(seeds)
    loaded = load_suite(suite)
    if not loaded.target:
        raise InputError(
            f"{display_path(suite)}: its trials come from a `source`, whose harness drew the scenarios. "
            "`litmus run` checks what they cover."
        )
    if not chosen and loaded.seeds != "auto":
        chosen = loaded.seeds or [0]
    _print_coverage(SeedCoverage(loaded, read_suite_manifest(loaded)), chosen)
    if not loaded.scenarios:
        console().print("The suite has no `scenarios`, so every payload comes in the first turn.")


def _print_coverage(coverage: "SeedCoverage", chosen: list[int]) -> None:
    """Print what the chosen seeds cover and miss. With none chosen, take those of `seeds: auto`."""
    out = console()
    smallest = coverage.smallest_cover()
    examined = sorted(set(chosen)) or smallest
    covered = coverage.covered_by(examined)
    is_short = bool(coverage.short_categories(covered))

    trials = len(examined) * coverage.trials_a_seed
    finding = "fall short of" if is_short else "reach"
    out.print(f"The seeds {examined}, with {trials:,} trials, {finding} the coverage.\n")
    columns = (Column(name, justify="right") for name in ("Covered", "Needed", "Scenarios"))
    table = Table("Category", *columns, box=None, pad_edge=False)
    for name, required in coverage.required.items():
        table.add_row(
            printable(name), str(len(covered[name])), str(coverage.needed[name]), str(len(required))
        )
    out.print(table)

    for name, required in coverage.required.items():
        if missed := sorted(required - covered[name]):
            out.print(printable(f"\n{name} misses:"))
            for scenario in missed[:_MISSES_SHOWN]:
                out.print(printable(f"  {scenario}"))
            if len(missed) > _MISSES_SHOWN:
                out.print(f"  and {len(missed) - _MISSES_SHOWN} more")

    if not is_short and len(examined) < len(smallest):
        out.print("\nThe search found no set as small as this one.")
    else:
        out.print(f"\nThe smallest set found, which `seeds: auto` takes: {smallest}")
