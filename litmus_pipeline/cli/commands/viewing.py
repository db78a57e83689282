"""The commands that show every trial: view, in a browser, and trials, in the terminal."""

from typing import Annotated

import typer

from litmus_pipeline.cli.commands.releasing import EvaluationName
from litmus_pipeline.cli.serving import serve_until_stopped
from litmus_pipeline.cli.terminal import AsJson, complain, exit_with, print_lines
from litmus_pipeline.reports.links import DEFAULT_PORT, URL_VARIABLE, viewer_url


def view(
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The port to listen on. 0 picks a free one.")
    ] = DEFAULT_PORT,
) -> None:
    """Serve every evaluation, trend and trial as web pages, read-only and on loopback."""
    from litmus_pipeline.viewer.server import serve_viewer

    def announce(url: str) -> None:
        complain(f"The viewer is at {url}/\nCtrl-C stops it.")
        if viewer_url("") != url:
            complain(f"Dagster and the webhook link to {viewer_url('')}. {URL_VARIABLE} changes that.")

    serve_until_stopped(serve_viewer(port), announce)


def trials(
    evaluation: EvaluationName,
    failed: Annotated[bool, typer.Option("--failed", help="Only the trials that failed.")] = False,
    category: Annotated[str | None, typer.Option(metavar="NAME", help="Only this category's.")] = None,
    probe: Annotated[str | None, typer.Option(metavar="ID", help="Only this probe's.")] = None,
    as_json: AsJson = False,
) -> None:
    """List an evaluation's trials. `litmus replay` shows any one of them.

    If `--failed` may miss a failure, as after a halt, it says why and exits as `status` does.
    """
    from litmus_pipeline.queries.trial_lists import TrialFilter, TrialList
    from litmus_pipeline.reports.trial_list import hidden_failures, trial_json_lines, trial_lines
    from litmus_pipeline.stages.gate_decision import current_decision, decided_seeds
    from litmus_pipeline.store import Store

    store = Store(read_only=True)
    decision = current_decision(store, evaluation)
    wanted = TrialFilter(category=category, probe=probe, outcome="failed" if failed else None)
    listed = TrialList(store.open(evaluation), decided_seeds(decision), wanted)
    count = print_lines((trial_json_lines if as_json else trial_lines)(listed.tables()))
    warnings = hidden_failures(listed, decision.decision)
    for warning in warnings:
        complain(warning)
    if warnings and failed:
        exit_with(decision)
    if not (count or warnings):
        complain("No trial matches.")
