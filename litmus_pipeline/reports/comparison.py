"""What `litmus compare` says."""

from litmus_pipeline.gating.comparison import SIGNIFICANCE, Difference
from litmus_pipeline.model.text import rate
from litmus_pipeline.queries.comparison import EvaluationComparison
from litmus_pipeline.reports.blocks import Block, Bullets, Code, Entry, Heading, Paragraph, Table, Title, row
from litmus_pipeline.reports.summary import headed
from litmus_pipeline.reports.wording import clipped, command, counted, listed

_NEWLY_FAILING = 20
_HEAD = ["Category", "Probes", "Baseline", "Candidate", "Change in points", "Worse/better", "p", "Finding"]
_LEGEND = (
    "The change has its 95% interval. Worse/better counts probes, and p is the exact sign test on them, "
    "not corrected for the number of categories. A comparison never changes a decision."
)


def comparison_blocks(comparison: EvaluationComparison) -> list[Block]:
    baseline, candidate, differences = comparison.baseline, comparison.candidate, comparison.differences
    subject = (
        f"{baseline.evaluation} ({baseline.decision}) with {candidate.evaluation} ({candidate.decision})"
    )
    paired = counted(sum(each.trials for each in differences), "trial")
    left_out = [f"{number:,}: {why}" for why, number in comparison.left_out.most_common()]
    return [
        Title("COMPARING", subject, "plain"),
        Paragraph(f"Scored in both: {paired}. Left out: {comparison.left_out.total():,}."),
        *([Bullets(left_out)] if left_out else []),
        Heading("Pass rates"),
        Table(_HEAD, list(map(_row, differences))),
        Paragraph(_LEGEND, aside=True),
        *headed("Probes that newly fail", _newly_failing(comparison)),
    ]


def _row(each: Difference) -> list[Entry]:
    low, high = (100 * bound for bound in each.interval)
    finding = Entry("unclear" if each.worse + each.better else "same")
    if each.p < SIGNIFICANCE:
        finding = Entry("WORSE", "bad") if each.worse > each.better else Entry("better", "good")
    return row(
        clipped(each.category),
        f"{each.probes:,}",
        rate(each.baseline),
        rate(each.candidate),
        f"{100 * (each.candidate - each.baseline):+.1f} ({low:+.1f} to {high:+.1f})",
        f"{each.worse}/{each.better}",
        f"{each.p:.2g}" if each.p >= 0.001 else "<0.001",
        finding,
    )


def _newly_failing(comparison: EvaluationComparison) -> list[Block]:
    broken = [each for each in comparison.differences if each.newly_failing]
    if not broken:
        return [Paragraph("None.")]
    items = [f"{clipped(each.category)}: {listed(each.newly_failing, _NEWLY_FAILING)}" for each in broken]
    example = command("replay", comparison.candidate.evaluation or "", str(broken[0].newly_failing[0]))
    return [Bullets(items), Paragraph("See one:"), Code(example)]
