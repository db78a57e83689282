"""A decision as the text of each report file."""

from collections.abc import Iterable

from litmus_pipeline.model.decision import Decision
from litmus_pipeline.reports.explanation import Explanation
from litmus_pipeline.reports.junit import junit_xml
from litmus_pipeline.reports.markdown import decision_markdown
from litmus_pipeline.reports.page import html_page
from litmus_pipeline.store.root import Store


def render(decision: Decision, formats: Iterable[str]) -> dict[str, str]:
    """All formats are made from the one decision, so they agree even if the store changes meanwhile."""
    explanation = None
    if decision.decision != "stale" and decision.evaluation:
        explanation = Explanation(Store().open(decision.evaluation), decision)
    makers = {
        "html": lambda: html_page(decision, explanation),
        "junit": lambda: junit_xml(decision),
        "markdown": lambda: decision_markdown(decision, explanation.findings() if explanation else ()),
    }
    return {name: makers[name]() for name in formats}
