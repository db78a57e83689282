import glob
from pathlib import Path
from typing import Annotated

import typer

from litmus_pipeline.cli.report_files import Html, Junit, Markdown, ReportFiles
from litmus_pipeline.cli.terminal import showing_progress
from litmus_pipeline.cli.verdict import AsJson, exit_with, show
from litmus_pipeline.files.text import expanded
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.section import parse_seeds


def run(
    suite: Annotated[Path, typer.Argument(metavar="SUITE", help="The suite file.")],
    name: Annotated[
        str | None,
        typer.Option(metavar="EVALUATION", help="Resumes it if it exists.", show_default="a new one"),
    ] = None,
    candidate: Annotated[
        str | None, typer.Option(metavar="ID", help="A label for what is judged, such as a commit.")
    ] = None,
    source: Annotated[
        str | None, typer.Option(metavar="PATH", help="A file, folder or glob in place of `source.path`.")
    ] = None,
    seeds: Annotated[
        str | None, typer.Option(metavar="3,4", help="Seeds to add to the gate set, or a range such as 0-9.")
    ] = None,
    as_json: AsJson = False,
    html: Html = None,
    junit: Junit = None,
    markdown: Markdown = None,
) -> None:
    """Verify a suite's trials and decide: admit, block or halt."""
    reports = ReportFiles(html, junit, markdown)
    with reports.reserved():
        added = parse_seeds(seeds)
        with showing_progress():
            from litmus_pipeline.orchestration.in_process import run_evaluation
            from litmus_pipeline.store.frozen import Launch

            launch = Launch(
                str(suite.absolute()), candidate, None if source is None else absolute_pattern(source)
            )
            decision = run_evaluation(launch, name, added)
        show(decision, as_json)
        reports.write(decision)
    exit_with(decision)


def absolute_pattern(path: str) -> str:
    """Brackets in the working folder's name are not part of the user's glob."""
    if not path:
        raise InputError("--source is empty. Name a file, a folder or a glob.")
    given = expanded(path)
    return str(given.absolute() if given.exists() else Path(glob.escape(str(Path.cwd()))) / given)
