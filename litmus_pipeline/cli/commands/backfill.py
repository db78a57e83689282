import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from litmus_pipeline.cli.commands.run import absolute_pattern
from litmus_pipeline.cli.terminal import EXIT_BAD_INPUT, EXIT_CODES, EXIT_FAILURE, console, showing_progress
from litmus_pipeline.cli.verdict import AsJson, exit_with, show
from litmus_pipeline.model.errors import InputError, LitmusError
from litmus_pipeline.model.section import parse_seeds

if TYPE_CHECKING:
    from litmus_pipeline.reports.old_runs import OldRun

_ALSO_TAKES = {
    "--seeds": (),
    "--failed-seeds": ("--name", "--candidate", "--source"),
    "--rejudge": ("--name",),
    "--each": ("--candidate",),
}


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


def backfill(
    subject: Annotated[
        str, typer.Argument(metavar="EVALUATION|SUITE", help="With --seeds an evaluation, else a suite file.")
    ],
    seeds: Annotated[str | None, _option("3,4", "Add these seeds, or a range such as 0-9.")] = None,
    failed_seeds: Annotated[
        bool, typer.Option("--failed-seeds", help="Run the suite, with every seed that has failed it before.")
    ] = False,
    rejudge: Annotated[
        str | None, _option("EVALUATION", "Judge its stored evidence under this suite.")
    ] = None,
    each: Annotated[str | None, _option("GLOB", "Make a dated evaluation of each match. Quote it.")] = None,
    name: Annotated[str | None, _option("EVALUATION", "A name for the new evaluation.")] = None,
    candidate: Annotated[str | None, _option("ID", "A label for what is judged, such as a commit.")] = None,
    source: Annotated[
        str | None, _option("PATH", "A file, folder or glob in place of `source.path`.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Go back over history: add seeds, rerun those that failed, judge again, or import old runs."""
    options = {"--seeds": seeds, "--failed-seeds": failed_seeds or None, "--rejudge": rejudge, "--each": each}
    _check_usage(options | {"--name": name, "--candidate": candidate, "--source": source})
    added = parse_seeds(seeds)
    with showing_progress():
        from litmus_pipeline.orchestration import backfills
        from litmus_pipeline.orchestration.in_process import run_evaluation
        from litmus_pipeline.orchestration.instance import open_instance
        from litmus_pipeline.orchestration.old_runs import run_each
        from litmus_pipeline.store.frozen import Launch
        from litmus_pipeline.store.root import Store

        store = Store()
        launch = Launch(str(Path(subject).absolute()), candidate, source and absolute_pattern(source))
        if each is not None:
            with open_instance() as instance:
                runs = run_each(instance, launch, absolute_pattern(each))
        elif seeds is not None:
            decision = run_evaluation(store.open(subject).launch(), subject, added)
        elif rejudge is not None:
            decision = run_evaluation(backfills.rejudging(store, launch, rejudge), name)
        else:
            decision = run_evaluation(launch, name, backfills.failed_seeds(store, launch))
    if each is not None:
        _end_with_table(runs, as_json)
    show(decision, as_json)
    exit_with(decision)


def _check_usage(options: dict[str, object]) -> None:
    given = [option for option, value in options.items() if value is not None]
    if not given or given[0] not in _ALSO_TAKES:
        raise InputError(f"Say what to backfill, with one of {', '.join(_ALSO_TAKES)}.")
    if extra := [option for option in given[1:] if option not in _ALSO_TAKES[given[0]]]:
        raise InputError(f"{extra[0]} does not go with {given[0]}. Leave one out.")


def _end_with_table(runs: "list[OldRun]", as_json: bool) -> NoReturn:
    """The exit code is the highest that `litmus run` would give for any of them."""
    from litmus_pipeline.reports.old_runs import old_runs_table
    from litmus_pipeline.reports.terminal import print_blocks

    documents, codes = [], []
    for run in runs:
        if isinstance(run.result, LitmusError):
            documents.append({"evaluation": run.name, "decision": None, "error": str(run.result)})
            codes.append(EXIT_BAD_INPUT if isinstance(run.result, InputError) else EXIT_FAILURE)
        else:
            documents.append(run.result.to_dict())
            codes.append(EXIT_CODES[run.result.decision])
        documents[-1]["source"] = run.launch.source
    if as_json:
        print(json.dumps(documents, indent=2))
    else:
        print_blocks(console(), old_runs_table(runs))
    raise typer.Exit(max(codes))
