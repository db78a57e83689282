from pathlib import Path

from litmus_pipeline.cli.report_files import Html, Junit, Markdown, ReportFiles
from litmus_pipeline.cli.terminal import complain
from litmus_pipeline.cli.verdict import EvaluationName, exit_with
from litmus_pipeline.files.text import display_path


def report(
    evaluation: EvaluationName, html: Html = None, junit: Junit = None, markdown: Markdown = None
) -> None:
    """Write the decision as HTML, JUnit or Markdown (default: EVALUATION.html). It exits as `status` does."""
    from litmus_pipeline.model.section import check_name

    if not (html or junit or markdown):
        html = Path(f"{check_name(evaluation)}.html")
    files = ReportFiles(html, junit, markdown)
    with files.reserved():
        from litmus_pipeline.stages.gate_decision import current_decision
        from litmus_pipeline.store.root import Store

        decision = current_decision(Store(), evaluation)
        files.write(decision)
    written = ", ".join(map(display_path, files.paths.values()))
    complain(f"{decision.decision.upper()} {evaluation}: wrote {written}")
    exit_with(decision)
