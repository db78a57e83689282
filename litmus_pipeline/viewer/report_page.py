"""`/evaluations/NAME`: the report, with links to its trials."""

from litmus_pipeline.reports.explanation import Explanation
from litmus_pipeline.reports.html_page import report_markup
from litmus_pipeline.viewer.catalog import Catalog
from litmus_pipeline.viewer.rendering import Query, place_of, render


def report_page(catalog: Catalog, _: Query, name: str) -> str:
    """Check the evidence anew, and explain the decision. Only the explanation may be one that was kept."""
    decision = catalog.decision(name)
    if decision.decision == "stale":
        report = report_markup(decision, None, with_links=True)
    else:
        evaluation = catalog.store.open(name)
        report = catalog.reports.get(
            evaluation,
            lambda: report_markup(decision, Explanation(evaluation, decision), with_links=True),
            also=hash(repr(decision)),
        )
    return render(
        catalog, "report.html", place=place_of(catalog, name), outcome=decision.decision, report=report
    )
