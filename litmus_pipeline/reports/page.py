"""One HTML page that needs no script, font or request."""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.text import printable
from litmus_pipeline.reports import summary
from litmus_pipeline.reports.blocks import CODE_SPAN, Block, Heading, Paragraph
from litmus_pipeline.reports.explanation import Explanation

_MOST_SEEDS, _MOST_ROWS, _MOST_REASONS, _DIFFS = 100, 100, 10, 5
_MOST_BYTES = 4_500_000


def html_page(decision: Decision, explanation: Explanation | None) -> str:
    """A stale decision has no explanation, since its evidence cannot be trusted."""
    blocks = [
        *summary.verdict(decision, _MOST_REASONS),
        *summary.notes(decision),
        *summary.pass_rates(decision, _MOST_SEEDS, _MOST_ROWS),
        *summary.doubts(decision),
        *(explanation.causes if explanation else ()),
        *summary.next_steps(decision, explained=True),
        *summary.scrubbing(decision, _MOST_ROWS, even_if_none=True),
    ]
    if explanation:
        blocks += [*explanation.rewrites(_DIFFS), *explanation.coverage_map(), *explanation.conversations()]

    templates = _templates()
    draw = templates.get_template("blocks.html").module.draw  # type: ignore[attr-defined]
    drawn, size = [], 0
    for block in blocks:
        drawn.append(draw(block))
        if (size := size + len(drawn[-1].encode())) > _MOST_BYTES:
            drawn[-1] = draw(Paragraph("The rest is left out, to keep this page under 5 MB."))
            break
    drawn += map(draw, summary.provenance_section(decision))
    return templates.get_template("page.html").render(
        decision=decision, tone=summary.TONES[decision.decision], drawn=drawn, opening=_opening(blocks)
    )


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


def _opening(blocks: list[Block]) -> int:
    """How many blocks come before the first heading. They go in the banner."""
    return next((at for at, block in enumerate(blocks) if isinstance(block, Heading)), len(blocks))
