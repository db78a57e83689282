import json
from typing import Annotated

import typer

from litmus_pipeline.cli.terminal import complain, console
from litmus_pipeline.cli.verdict import AsJson, finish


def status(
    evaluation: Annotated[
        str | None, typer.Argument(metavar="[EVALUATION]", help="Without it, all are listed, newest first.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show the current decision, checked against the stored evidence, or list the evaluations."""
    from litmus_pipeline.reports.listing import listing, newest_first
    from litmus_pipeline.reports.terminal import print_blocks
    from litmus_pipeline.stages.gate_decision import current_decision
    from litmus_pipeline.stages.source_watch import origin_has_changed, source_has_changed
    from litmus_pipeline.store.root import Store

    store = Store()
    if evaluation is not None:
        decision = current_decision(store, evaluation)
        admitted = store.open(evaluation) if decision else None
        if admitted and source_has_changed(admitted):
            complain(
                f"The source's files have changed since {evaluation} read them. This decision is on the "
                "trials that were stored then. To add what is new, run it again under the same name."
            )
        if admitted and origin_has_changed(store, admitted):
            complain(
                f"{decision.provenance.origin} has gained trials since {evaluation} judged it again. This "
                "decision is on the trials that it held then. To add what is new, rejudge it again."
            )
        finish(decision, as_json)
    if as_json:
        print(json.dumps([decision.to_dict() for _, decision in newest_first(store)], indent=2))
    else:
        print_blocks(console(), listing(store))
