"""How a command ends with a decision."""

import json
from typing import Annotated, NoReturn

import typer

from litmus_pipeline.cli.terminal import EXIT_CODES, console
from litmus_pipeline.model.decision import Decision

AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
EvaluationName = Annotated[str, typer.Argument(metavar="EVALUATION", help="`litmus status` lists them.")]


def show(decision: Decision, as_json: bool) -> None:
    from litmus_pipeline.reports.terminal import print_decision

    if as_json:
        print(json.dumps(decision.to_dict(), indent=2))
    else:
        print_decision(console(), decision)


def exit_with(decision: Decision) -> NoReturn:
    raise typer.Exit(EXIT_CODES[decision.decision])


def finish(decision: Decision, as_json: bool) -> NoReturn:
    show(decision, as_json)
    exit_with(decision)
