"""The HTML report: one page that needs no script, font or request."""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.text import printable
from litmus_pipeline.reports import summary
from litmus_pipeline.reports.blocks import CODE_SPAN, Block, Heading, Paragraph
from litmus_pipeline.reports.explanation import Explanation
from litmus_pipeline.reports.full_report import full_report

_MOST_BYTES = 4_500_000


def html_page(decision: Decision, explanation: Explanation | None) -> str:
    """Return the page. A stale decision has no explanation, since its evidence cannot be trusted."""
    blocks = full_report(decision, explanation)
    draw = _templates().get_template("blocks.html").module.draw  # type: ignore[attr-defined]
    drawn = []
    size = 0
    for block in blocks:
        markup = draw(block)
        size += len(markup.encode())
        if size > _MOST_BYTES:
            drawn.append(draw(Paragraph("The rest is left out, to keep this page under 5 MB.")))
            break
        drawn.append(markup)
    drawn += map(draw, summary.provenance_section(decision))

    page = _templates().get_template("page.html")
    tone = summary.TONES[decision.decision]
    return page.render(decision=decision, tone=tone, drawn=drawn, banner_length=_banner_length(blocks))


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("litmus_pipeline.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        # A browser drops NUL, and a bidirectional override would reorder the page's own words.
        finalize=lambda value: printable(value, "\n\t") if type(value) is str else value,
    )
    templates.filters["code_spans"] = CODE_SPAN.split
    return templates


def _banner_length(blocks: list[Block]) -> int:
    """Return how many blocks come before the first heading. They go in the banner."""
    for position, block in enumerate(blocks):
        if isinstance(block, Heading):
            return position
    return len(blocks)
