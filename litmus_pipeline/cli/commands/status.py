from typing import Annotated

import typer

from litmus_pipeline.cli.verdict import AsJson, finish


def status(
    evaluation: Annotated[str, typer.Argument(metavar="EVALUATION")],
    as_json: AsJson = False,
) -> None:
    """Show the current decision, checked against the stored evidence."""
    from litmus_pipeline.stages.gate_decision import current_decision
    from litmus_pipeline.store.root import Store

    finish(current_decision(Store(), evaluation), as_json)
