from litmus_pipeline.cli.terminal import console
from litmus_pipeline.cli.verdict import EvaluationName, exit_with


def explain(evaluation: EvaluationName) -> None:
    """Show why an evaluation got its decision, and what to fix. It exits as `status` does."""
    from litmus_pipeline.reports import summary
    from litmus_pipeline.reports.explanation import findings
    from litmus_pipeline.reports.terminal import print_blocks
    from litmus_pipeline.stages.gate_decision import current_decision
    from litmus_pipeline.store.root import Store

    store = Store()
    decision = current_decision(store, evaluation)
    blocks = [*summary.verdict(decision, most_reasons=5), *summary.notes(decision), *summary.doubts(decision)]
    if decision.decision != "stale":
        blocks += findings(store.open(evaluation), decision)
    print_blocks(console(), [*blocks, *summary.next_steps(decision, explained=True)])
    exit_with(decision)
