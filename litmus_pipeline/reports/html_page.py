"""The report as HTML: one file that needs no script, font or request, or the body of the viewer's page."""

import re
from functools import cache
from itertools import takewhile
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.text import RIGHT_TO_LEFT, percent, printable, rate
from litmus_pipeline.reports import summary
from litmus_pipeline.reports.blocks import CODE_SPAN, Heading, Paragraph
from litmus_pipeline.reports.explanation import Explanation
from litmus_pipeline.reports.full_report import full_report

_MOST_BYTES = 4_500_000
_WORD_JOINT = re.compile(r"(?<=[_/])(?=\w)")


def html_page(decision: Decision, explanation: Explanation | None) -> str:
    """Return the file's text. A stale decision has no explanation, since its evidence cannot be trusted."""
    report = report_markup(decision, explanation, with_links=False)
    return _templates().get_template("page.html").render(decision=decision, report=report)


def report_markup(decision: Decision, explanation: Explanation | None, *, with_links: bool) -> Markup:
    """Return the banner and the sections. `with_links` is for the viewer, whose pages the links lead to."""
    blocks = full_report(decision, explanation)
    macros: Any = _templates().get_template("blocks.html").module
    drawn = []
    size = 0
    for block in blocks:
        markup = macros.draw(block, with_links)
        size += len(markup.encode())
        if size > _MOST_BYTES:
            drawn.append(macros.draw(Paragraph("The rest is left out, to keep this page under 5 MB.")))
            break
        drawn.append(markup)
    drawn += map(macros.draw, summary.provenance_section(decision))
    in_banner = len(list(takewhile(lambda block: not isinstance(block, Heading), blocks)))
    return Markup(macros.report(summary.TONES[decision.decision], drawn[:in_banner], drawn[in_banner:]))


def html_environment(*packages: str) -> Environment:
    """Return Jinja, set to escape all text, with the reports' templates and those of these packages."""
    templates = Environment(
        loader=ChoiceLoader([PackageLoader(package) for package in (*packages, "litmus_pipeline.reports")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        # A browser drops NUL, and a bidirectional override would reorder the page's own words.
        finalize=lambda value: printable(value, "\n\t") if type(value) is str else value,
    )
    templates.filters |= {"code_spans": CODE_SPAN.split, "inline": _inline, "name": _name}
    templates.filters |= {"percent": percent, "rate": rate}
    return templates


@cache
def _templates() -> Environment:
    return html_environment()


def _inline(text: str) -> Markup:
    """Return text for a sentence or a cell. Right-to-left words are set apart, or they would move numbers."""
    return Markup(RIGHT_TO_LEFT.sub(r"<bdi>\g<0></bdi>", str(escape(printable(text, "\n\t")))))


def _name(text: str) -> Markup:
    """Return a name that may wrap after an underscore or a slash."""
    return Markup("<wbr>").join(map(_inline, _WORD_JOINT.split(text)))
