from typing import Annotated

import typer

from litmus_pipeline.cli.terminal import console


def compare(
    baseline: Annotated[str, typer.Argument(metavar="BASELINE", help="The evaluation to measure against.")],
    candidate: Annotated[str, typer.Argument(metavar="CANDIDATE", help="The evaluation of what changed.")],
) -> None:
    """Compare two evaluations on the trials that both scored. It informs, and is not a gate."""
    from litmus_pipeline.queries.comparison import compare_evaluations
    from litmus_pipeline.reports.comparison import comparison_blocks
    from litmus_pipeline.reports.terminal import print_blocks
    from litmus_pipeline.store.root import Store

    print_blocks(console(), comparison_blocks(compare_evaluations(Store(), baseline, candidate)))
