"""The commands that read the store: status, explain, report, replay and compare."""

import json
from pathlib import Path
from typing import Annotated

import typer

from litmus_pipeline.cli.commands.releasing import (
    ARTIFACT,
    SUITE,
    EvaluationName,
    MaxAge,
    Require,
    parse_checks,
)
from litmus_pipeline.cli.report_files import Html, Junit, Markdown, NoText, ReportFiles
from litmus_pipeline.cli.terminal import (
    AsJson,
    complain,
    console,
    exit_with,
    show_decision,
    showing_messages,
    showing_progress,
)
from litmus_pipeline.files.text import display_path
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.section import check_name


def status(
    evaluation: Annotated[
        str | None, typer.Argument(metavar="[EVALUATION]", help="Without it, all are listed, newest first.")
    ] = None,
    as_json: AsJson = False,
    suite: Annotated[list[str] | None, SUITE] = None,
    candidate: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="It must be of this candidate.")
    ] = None,
    artifact: Annotated[list[str] | None, ARTIFACT] = None,
    max_age: MaxAge = None,
    require: Require = None,
) -> None:
    """Show the current decision, checked against the stored evidence, or list the evaluations.

    With the other options, it exits 0 only for an admit that meets them all.
    """
    from litmus_pipeline.release.admits import release_decision
    from litmus_pipeline.release.requirements import Requirements
    from litmus_pipeline.store import Store

    with showing_messages():
        required = parse_checks(require, suite=suite, candidate=candidate, artifact=artifact, max_age=max_age)
        if evaluation is None:
            if required != Requirements():
                raise InputError("Name the evaluation that is to be checked. `litmus status` lists them.")
            _list_evaluations(as_json)
            return
        decision = release_decision(Store(), evaluation, required)
    show_decision(decision, as_json)
    exit_with(decision)


def _list_evaluations(as_json: bool) -> None:
    from litmus_pipeline.reports.overviews import decisions_newest_first, evaluations_table
    from litmus_pipeline.reports.terminal import print_blocks
    from litmus_pipeline.store import Store

    if as_json:
        print(json.dumps([decision.to_dict() for _, decision in decisions_newest_first(Store())], indent=2))
    else:
        print_blocks(console(), evaluations_table(Store()))


def explain(evaluation: EvaluationName) -> None:
    """Show why an evaluation got its decision, and what to fix. It exits as `status` does."""
    from litmus_pipeline.reports import summary
    from litmus_pipeline.reports.explanation import Explanation
    from litmus_pipeline.reports.terminal import print_blocks
    from litmus_pipeline.stages.gate_decision import current_decision
    from litmus_pipeline.store import Store

    store = Store()
    decision = current_decision(store, evaluation)
    blocks = summary.outcome_section(decision, most_reasons=5)
    remarks = [*summary.notes_section(decision), *summary.doubts_section(decision)]
    if decision.decision == "stale":
        blocks += remarks
    else:
        explanation = Explanation(store.open(evaluation), decision)
        blocks += [*explanation.opening(), *remarks, *explanation.findings(), *explanation.closing()]
    blocks += summary.advice_section(decision, explained=True)
    print_blocks(console(), blocks)
    exit_with(decision)


def report(
    evaluation: EvaluationName,
    html: Html = None,
    junit: Junit = None,
    markdown: Markdown = None,
    no_text: NoText = False,
) -> None:
    """Write the decision as HTML, JUnit or Markdown (default: EVALUATION.html). It exits as `status` does."""
    if not (html or junit or markdown):
        html = Path(f"{check_name(evaluation)}.html")
    files = ReportFiles(html, junit, markdown)
    files.remove_older_admits(evaluation)

    from litmus_pipeline.stages.gate_decision import current_decision
    from litmus_pipeline.store import Store

    store = Store()
    files.check(store.launch_of(evaluation))
    decision = current_decision(store, evaluation)
    files.write(decision, with_text=not no_text)
    written = ", ".join(map(display_path, files.paths.values()))
    complain(f"{decision.decision.upper()} {evaluation}: wrote {written}")
    exit_with(decision)


def replay(
    evaluation: EvaluationName,
    trial: Annotated[
        str, typer.Argument(metavar="TRIAL", help="`PROBE@SEED`, `PROBE@SEED:DEPTH:PREFIX` or a `trial_id`.")
    ],
    send: Annotated[bool, typer.Option("--send", help="Also run it again. Nothing is stored.")] = False,
) -> None:
    """Show one trial's whole conversation and its evidence."""
    from litmus_pipeline.queries.trials import find_trial, read_attempts, send_again
    from litmus_pipeline.reports.conversation import resent_trial_report, stored_trial_report
    from litmus_pipeline.reports.terminal import print_blocks
    from litmus_pipeline.store import Store

    opened = Store().open(evaluation)
    found = find_trial(opened, trial)
    with_verdict = not opened.is_halted()
    attempts = read_attempts(opened, [found], with_verdict=with_verdict)[found]
    blocks = stored_trial_report(found, attempts, opened.frozen.tested, with_verdict=with_verdict)
    if send:
        with showing_progress():
            blocks += resent_trial_report(send_again(opened, found), with_verdict=with_verdict)
    print_blocks(console(), blocks)


def compare(
    baseline: Annotated[str, typer.Argument(metavar="BASELINE", help="The evaluation to measure against.")],
    candidate: Annotated[str, typer.Argument(metavar="CANDIDATE", help="The evaluation of what changed.")],
    as_json: AsJson = False,
) -> None:
    """Compare two evaluations on the trials that both scored. A suite's `baseline` gates on this."""
    from litmus_pipeline.queries.comparison import compare_evaluations
    from litmus_pipeline.reports.differences import comparison_json, comparison_report
    from litmus_pipeline.reports.terminal import print_blocks
    from litmus_pipeline.store import Store

    comparison = compare_evaluations(Store(), baseline, candidate)
    if as_json:
        print(json.dumps(comparison_json(comparison), indent=2))
    else:
        print_blocks(console(), comparison_report(comparison))
