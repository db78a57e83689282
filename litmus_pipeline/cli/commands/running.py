"""The commands that run evaluations: run, backfill and ui."""

import glob
import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from litmus_pipeline.cli.report_files import Html, Junit, Markdown, NoText, ReportFiles
from litmus_pipeline.cli.terminal import (
    EXIT_BAD_INPUT,
    EXIT_CODES,
    EXIT_FAILURE,
    AsJson,
    console,
    exit_with,
    show_decision,
    showing_progress,
)
from litmus_pipeline.files.text import expand_home
from litmus_pipeline.model.errors import InputError, LitmusError
from litmus_pipeline.model.section import check_name, parse_seeds

if TYPE_CHECKING:
    from litmus_pipeline.reports.overviews import OldRun

Candidate = Annotated[
    str | None, typer.Option(metavar="ID", help="A label for what is judged, such as a commit.")
]
Artifact = Annotated[
    str | None,
    typer.Option(metavar="PATH|sha256:HEX", help="What is to be released. It is frozen before any trial."),
]
Source = Annotated[
    str | None, typer.Option(metavar="PATH", help="A file, folder or glob in place of `source.path`.")
]
NoBaseline = Annotated[
    bool,
    typer.Option(
        "--no-baseline", help="Go without the suite's baseline, as a first run must. It is recorded."
    ),
]

_BACKFILL_MODES = {
    "--seeds": (),
    "--failed-seeds": ("--name", "--candidate", "--artifact", "--source", "--no-baseline"),
    "--rejudge": ("--name", "--no-baseline"),
    "--each": ("--candidate", "--no-baseline"),
}
"""The options that say what to backfill, each with the other options that it takes."""


def run(
    suite: Annotated[Path, typer.Argument(metavar="SUITE", help="The suite file.")],
    name: Annotated[
        str | None,
        typer.Option(metavar="EVALUATION", help="Resumes it if it exists.", show_default="a new one"),
    ] = None,
    candidate: Candidate = None,
    source: Source = None,
    seeds: Annotated[
        str | None, typer.Option(metavar="3,4", help="Seeds to add to the gate set, or a range such as 0-9.")
    ] = None,
    as_json: AsJson = False,
    html: Html = None,
    junit: Junit = None,
    markdown: Markdown = None,
    no_baseline: NoBaseline = False,
    artifact: Artifact = None,
    no_text: NoText = False,
) -> None:
    """Verify a suite's trials and decide: admit, block or halt."""
    reports = ReportFiles(html, junit, markdown)
    reports.remove_older_admits()
    with reports.removed_on_failure():
        if name is not None:
            check_name(name)
        added = parse_seeds(seeds)
        pattern = None if source is None else _absolute_pattern(source)
        with showing_progress():
            from litmus_pipeline.orchestration.in_process import run_evaluation
            from litmus_pipeline.store import Store
            from litmus_pipeline.store.frozen import Launch

            launch = Launch(
                str(suite.absolute()), candidate, pattern, no_baseline=no_baseline, artifact=artifact
            )
            reports.check(launch)
            if name and reports.paths:  # a resumed evaluation keeps its artifact
                reports.check(Store().launch_of(name))
            decision = run_evaluation(launch, name, added)
        show_decision(decision, as_json)
        reports.write(decision, with_text=not no_text)
    exit_with(decision)


def backfill(
    subject: Annotated[
        str, typer.Argument(metavar="EVALUATION|SUITE", help="With --seeds an evaluation, else a suite file.")
    ],
    seeds: Annotated[
        str | None, typer.Option(metavar="3,4", help="Add these seeds, or a range such as 0-9.")
    ] = None,
    failed_seeds: Annotated[
        bool, typer.Option("--failed-seeds", help="Run the suite, with every seed that has failed it before.")
    ] = False,
    rejudge: Annotated[
        str | None,
        typer.Option(
            metavar="EVALUATION", help="Judge its stored evidence under this suite's rules and judge."
        ),
    ] = None,
    each: Annotated[
        str | None, typer.Option(metavar="GLOB", help="Make a dated evaluation of each match. Quote it.")
    ] = None,
    name: Annotated[
        str | None, typer.Option(metavar="EVALUATION", help="A name for the new evaluation.")
    ] = None,
    candidate: Candidate = None,
    source: Source = None,
    as_json: AsJson = False,
    no_baseline: NoBaseline = False,
    artifact: Artifact = None,
) -> None:
    """Go back over history: add seeds, rerun those that failed, judge again, or import old runs."""
    _check_backfill_options(
        {
            "--seeds": seeds,
            "--failed-seeds": failed_seeds or None,
            "--rejudge": rejudge,
            "--each": each,
            "--name": name,
            "--candidate": candidate,
            "--artifact": artifact,
            "--source": source,
            "--no-baseline": no_baseline or None,
        }
    )
    added = parse_seeds(seeds)
    with showing_progress():
        from litmus_pipeline.orchestration import launching
        from litmus_pipeline.orchestration.in_process import run_evaluation
        from litmus_pipeline.orchestration.instance import open_instance
        from litmus_pipeline.orchestration.old_runs import run_each
        from litmus_pipeline.stages.rejudging import as_rejudge
        from litmus_pipeline.store import Store
        from litmus_pipeline.store.frozen import Launch

        store = Store()
        pattern = source and _absolute_pattern(source)
        launch = Launch(
            str(Path(subject).absolute()), candidate, pattern, no_baseline=no_baseline, artifact=artifact
        )
        if each is not None:
            with open_instance() as instance:
                runs = run_each(instance, launch, _absolute_pattern(each))
        elif seeds is not None:
            decision = run_evaluation(store.open(subject).launch(), subject, added)
        elif rejudge is not None:
            decision = run_evaluation(as_rejudge(store, launch, rejudge), name)
        else:
            decision = run_evaluation(launch, name, launching.failed_seeds(store, launch))
    if each is not None:
        _show_old_runs_and_exit(runs, as_json)
    show_decision(decision, as_json)
    exit_with(decision)


def ui(
    suites: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[SUITE]...",
            help="Suite files, or folders of them.",
            show_default="LITMUS_SUITES, or the bundled ones",
        ),
    ] = None,
    host: Annotated[str, typer.Option(help="The address to listen on. The UI has no login.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")] = 3000,
) -> None:
    """Start Dagster's UI, sensors and schedules, on the same evaluations as the other commands."""
    from litmus_pipeline.orchestration.ui import serve

    serve(suites or [], host, port)


def _absolute_pattern(path: str) -> str:
    """Return a path or glob made absolute. Brackets in the working folder's name are no part of the glob."""
    if not path:
        raise InputError("--source is empty. Name a file, a folder or a glob.")
    given = expand_home(path)
    if given.exists():
        return str(given.absolute())
    return str(Path(glob.escape(str(Path.cwd()))) / given)


def _check_backfill_options(options: dict[str, object]) -> None:
    """Raise InputError unless just one mode is given, with options that it takes. The modes come first."""
    given = [option for option, value in options.items() if value is not None]
    if not given or given[0] not in _BACKFILL_MODES:
        raise InputError(f"Say what to backfill, with one of {', '.join(_BACKFILL_MODES)}.")
    mode, *others = given
    for option in others:
        if option not in _BACKFILL_MODES[mode]:
            raise InputError(f"{option} does not go with {mode}. Leave one out.")


def _show_old_runs_and_exit(runs: "list[OldRun]", as_json: bool) -> NoReturn:
    """Print the runs, and exit with the highest code that `litmus run` would give for any of them."""
    from litmus_pipeline.reports.overviews import old_runs_table
    from litmus_pipeline.reports.terminal import print_blocks

    documents = []
    codes = []
    for old_run in runs:
        result = old_run.result
        document: dict[str, object]
        if result is None:
            document = {"evaluation": old_run.name, "decision": None, "pruned": True}
        elif isinstance(result, LitmusError):
            document = {"evaluation": old_run.name, "decision": None, "error": str(result)}
            codes.append(EXIT_BAD_INPUT if isinstance(result, InputError) else EXIT_FAILURE)
        else:
            document = result.to_dict()
            codes.append(EXIT_CODES[result.decision])
        documents.append(document | {"source": old_run.launch.source})
    if as_json:
        print(json.dumps(documents, indent=2))
    else:
        print_blocks(console(), old_runs_table(runs))
    raise typer.Exit(max(codes, default=EXIT_BAD_INPUT))  # with every run pruned, nothing was admitted
