from pathlib import Path
from typing import Annotated

import typer

from litmus_pipeline.cli.terminal import console
from litmus_pipeline.files.text import display_path
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.section import parse_seeds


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
    from litmus_pipeline.cli.seed_report import print_seed_report
    from litmus_pipeline.live.planning.seed_choice import SeedCoverage
    from litmus_pipeline.stages.manifest import manifest_of
    from litmus_pipeline.suites.reading import load_suite

    given, loaded = parse_seeds(seeds), load_suite(suite)
    if not loaded.target:
        raise InputError(
            f"{display_path(suite)}: its trials come from a `source`, whose harness drew the scenarios. "
            "`litmus run` checks what they cover."
        )
    own = [] if loaded.seeds == "auto" else loaded.seeds or [0]
    print_seed_report(console(), SeedCoverage(loaded, manifest_of(loaded)), given or own)
    if not loaded.scenarios:
        console().print("The suite has no `scenarios`, so every payload comes in the first turn.")
