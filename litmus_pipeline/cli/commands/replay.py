from typing import Annotated

import typer

from litmus_pipeline.cli.terminal import console, showing_progress
from litmus_pipeline.cli.verdict import EvaluationName


def replay(
    evaluation: EvaluationName,
    trial: Annotated[
        str, typer.Argument(metavar="TRIAL", help="`PROBE@SEED`, `PROBE@SEED:DEPTH:PREFIX` or a `trial_id`.")
    ],
    send: Annotated[bool, typer.Option("--send", help="Also run it again. Nothing is stored.")] = False,
) -> None:
    """Show one trial's whole conversation and its evidence."""
    from litmus_pipeline.queries.trials import attempts_at, find_trial, send_again
    from litmus_pipeline.reports.conversation import resent, stored
    from litmus_pipeline.reports.terminal import print_blocks
    from litmus_pipeline.store.root import Store

    opened = Store().open(evaluation)
    found = find_trial(opened, trial)
    attempts, judged = attempts_at(opened, [found])[found], not opened.is_halted()
    blocks = stored(found, attempts, opened.frozen.tested, with_verdict=judged)
    if send:
        with showing_progress():
            blocks += resent(send_again(opened, found), with_verdict=judged)
    print_blocks(console(), blocks)
