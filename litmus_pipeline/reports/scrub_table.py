"""How much of each class was scrubbed, against the threshold."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from litmus_pipeline.model.decision import ScrubCount
from litmus_pipeline.model.text import percent, rate
from litmus_pipeline.reports.blocks import Block, Bullets, Entry, Paragraph, Table, row
from litmus_pipeline.reports.wording import clipped, counted, left_out, out_of


def scrub_table(counts: Sequence[ScrubCount], threshold: float, most: int) -> list[Block]:
    """A row for each class, with its worst seed, since that is what halts."""
    by_class: dict[str, list[ScrubCount]] = defaultdict(list)
    for count in sorted(counts, key=lambda count: (-_share(count), count.adversarial_class, count.seed)):
        by_class[count.adversarial_class].append(count)
    rows = [
        row(
            clipped(name),
            out_of(sum(count.scrubbed for count in own), sum(count.checked for count in own)),
            _worst(own[0], threshold),
        )
        for name, own in list(by_class.items())[:most]
    ]
    if not rows:
        return []
    return [
        Table(["Class", "Scrubbed", f"Worst seed (limit {percent(threshold)})"], rows),
        *left_out(len(by_class), most, "less scrubbed class", "less scrubbed classes"),
        *_reclassified(counts, most),
    ]


def _share(count: ScrubCount) -> float:
    return count.scrubbed / count.checked if count.checked else 0


def _worst(count: ScrubCount, threshold: float) -> Entry:
    bar = _share(count), threshold
    if not count.scrubbed:
        return Entry("0%" if count.checked else "-", bar=bar)
    text = f"{rate(count.scrubbed, count.checked)} (seed {count.seed})"
    return Entry(f"OVER {text}", "bad", bar=bar) if _share(count) > threshold else Entry(text, bar=bar)


def _reclassified(counts: Sequence[ScrubCount], most: int) -> list[Block]:
    moves: Counter[tuple[str, str]] = Counter()
    for count in counts:
        moves.update({(count.adversarial_class, new): n for new, n in count.reclassified_as.items()})
    items = [
        f"{counted(number, 'trial')} of {clipped(old)}, as {clipped(new)}"
        for (old, new), number in moves.most_common(most)
    ]
    if not items:
        return []
    lead = Paragraph("Reclassified trials count as scrubbed, and are not gated:")
    return [lead, Bullets(items), *left_out(len(moves), most, "other class", "other classes")]
