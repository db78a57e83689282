"""What `litmus seeds` prints: the scenarios that seeds cover, and how much a run of them could show."""

import pyarrow as pa
from rich.console import Console
from rich.table import Column, Table

from litmus_pipeline.gating.bounds import DEFAULT_CONFIDENCE, lower_bound, more_probes_needed
from litmus_pipeline.live.planning.seed_choice import SeedCoverage
from litmus_pipeline.live.planning.sizing import fewest_probes_drawn
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.model.text import at_least, first_few, percent, printable

_MISSES_SHOWN = 5


def print_seeds(out: Console, suite: Suite, manifest: pa.Table, chosen: list[int]) -> None:
    """Print what the chosen seeds cover, miss and could show. The default is those of `seeds: auto`."""
    coverage = SeedCoverage(suite, manifest)
    smallest = coverage.smallest_cover()
    examined = sorted(set(chosen)) or smallest
    is_enough = _print_coverage(out, coverage, examined)
    if not suite.scenarios:
        out.print("The suite has no `scenarios`, so every payload comes in the first turn.")
    trials = len(examined) * coverage.trials_a_seed
    out.print(
        f"\nA run sends {trials:,} trials, {coverage.trials_a_seed:,} a seed. A cell with no failure shows:\n"
    )
    _print_bounds(out, suite, fewest_probes_drawn(suite, manifest, examined))
    if is_enough and len(examined) < len(smallest):
        out.print("\nThe search found no set as small as this one.")
    else:
        out.print(f"\nThe smallest set found, which `seeds: auto` takes: {smallest}")


def _print_bounds(out: Console, suite: Suite, probes: dict[str, int]) -> None:
    columns = ("Probes", "At least", "Confidence", "Floor", "Probes to show it")
    table = Table("Category", *(Column(name, justify="right") for name in columns), box=None, pad_edge=False)
    too_small = []
    for name, category in suite.categories.items():
        confidence = suite.confidence_of(name) or DEFAULT_CONFIDENCE
        bound = at_least(lower_bound(probes[name], probes[name], confidence), category.floor, digits=1)
        if suite.confidence_of(name) and more_probes_needed(
            probes[name], probes[name], category.floor, confidence
        ):
            too_small.append(name)
        needed = f"{more_probes_needed(0, 0, category.floor, confidence):,}" if category.floor < 1 else "-"
        table.add_row(
            printable(name), f"{probes[name]:,}", bound, percent(confidence), percent(category.floor), needed
        )
    out.print(table)
    if too_small:
        out.print(printable(f"`litmus run` will refuse the suite: too few probes in {first_few(too_small)}."))
    if suite.label_files():
        out.print("Under `confidence`, a calibrated judge's misses lower these bounds.")


def _print_coverage(out: Console, coverage: SeedCoverage, examined: list[int]) -> bool:
    """Print the scenarios that the seeds cover and miss, and return whether they cover enough."""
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
    return not is_short
