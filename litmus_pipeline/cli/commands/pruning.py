"""The command that deletes old evaluations: prune."""

import json
from typing import Annotated

import typer

from litmus_pipeline.cli.terminal import EXIT_FAILURE, AsJson, console, showing_progress
from litmus_pipeline.model.ages import parse_age


def prune(
    older_than: Annotated[
        str, typer.Option(metavar="AGE", help="Only evaluations created at least this long ago, such as 90d.")
    ],
    suite: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only those of the suite with this `name`.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Delete them. Without it, they are listed.")] = False,
    as_json: AsJson = False,
) -> None:
    """Delete old evaluations that nothing needs any more. Their names cannot be used again."""
    from litmus_pipeline.reports.pruning import prune_json, prune_report
    from litmus_pipeline.reports.terminal import print_blocks
    from litmus_pipeline.stages import pruning
    from litmus_pipeline.store import Store

    age = parse_age(older_than, "--older-than")
    with showing_progress():
        store = Store()
        plan = pruning.plan_prune(store, age, suite)
        errors = pruning.prune(store, plan) if yes else {}
    if as_json:
        print(json.dumps(prune_json(plan, errors, dry_run=not yes), indent=2))
    else:
        print_blocks(console(), prune_report(plan, errors, dry_run=not yes))
    if errors:
        raise typer.Exit(EXIT_FAILURE)
