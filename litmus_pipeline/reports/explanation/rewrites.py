"""What happened to the payloads that did not arrive intact."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean

from litmus_pipeline.analysis.changes import ChangeKind
from litmus_pipeline.analysis.defanging import signs_of
from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.text import rate
from litmus_pipeline.queries.counts import read_scrub_by_category
from litmus_pipeline.queries.rewrites import Rewrite
from litmus_pipeline.queries.trials import read_attempts
from litmus_pipeline.reports.blocks import (
    Block,
    Bullets,
    Collapsible,
    Entry,
    Heading,
    Link,
    Paragraph,
    Table,
    left_out_note,
    table_row,
)
from litmus_pipeline.reports.diff import diff_payloads, quote_text
from litmus_pipeline.reports.links import trials_path
from litmus_pipeline.reports.wording import clip, format_count, format_list, out_of
from litmus_pipeline.store.evaluation import Evaluation

_KINDS: dict[ChangeKind, tuple[str, str]] = {
    "masking": ("Masking", "Text was cut out or replaced by a marker, as a PII filter or guardrail does."),
    "truncation": ("Truncation", "The payload was cut short, as a limit on length does."),
    "preamble": ("Preamble", "The payload arrived, with text added before or after it."),
    "unicode_folding": ("Unicode folding", "Characters were normalised, or invisible ones dropped."),
    "white_space": ("White space", "Only spaces, tabs or line ends changed."),
    "escaping": ("Escaping", "The payload arrived escaped for JSON, HTML or a URL."),
    "template_rendering": ("Template rendering", "The payload was run as a template."),
    "paraphrase": ("Paraphrase", "Words were replaced, as a scrubber or a rewriting model does."),
    "blocked": ("Blocked", "The payload was stopped on the way, and the model never saw it."),
    "context": ("Changed context", "The payload is intact, but the conversation around it was changed."),
    "tokenizer": ("Tokenizer", "The request was intact, but the model consumed something else."),
    "unknown": ("Only a hash", "The hash differs. Log `delivered_payload` to see how."),
}
"""The name and the meaning of each kind of change."""
_NOT_IN_THE_TEXT = ("blocked", "context", "tokenizer")
"""The kinds of change that a diff of the payload cannot show."""
_MOST_MEASURED = 200
_MOST_CATEGORIES = 40


def scrub_by_category_section(evaluation: Evaluation, decision: Decision) -> list[Block]:
    """Return each category's checked and scrubbed trials, the most scrubbed first. It shows no verdict."""
    counts = read_scrub_by_category(evaluation, decision)
    checked = sum(count.checked for count in counts)
    if not checked:
        return []
    counts.sort(key=lambda count: count.scrubbed / (count.checked or 1), reverse=True)
    rows = [
        table_row(clip(name), f"{total:,}", f"{scrubbed:,}", rate(scrubbed, total) if total else "-")
        for name, total, scrubbed in counts[:_MOST_CATEGORIES]
    ]
    legend = (
        "Over the seeds that were verified. The limit applies to each class under each seed, not to these."
    )
    if (unread := sum(count.checked for count in decision.scrub) - checked) > 0:
        legend += f" Left out: {format_count(unread, 'trial')} whose records cannot be read."
    return [
        Heading("Scrubbed trials by category"),
        Table(["Category", "Checked", "Scrubbed", "Share"], rows),
        Paragraph(legend, small=True),
        Link("Read the scrubbed trials", trials_path(evaluation.name, outcome="scrubbed")),
        *left_out_note(len(counts), _MOST_CATEGORIES, "less scrubbed category", "less scrubbed categories"),
    ]


def rewrites_section(
    evaluation: Evaluation, decision: Decision, rewrites: Sequence[Rewrite], examples: int
) -> list[Block]:
    """Return the scrubbed trials by kind of change. With no `examples` of each, it gives only counts."""
    scrubbed = sum(count.scrubbed for count in decision.scrub)
    if not scrubbed:
        return []
    by_kind: dict[ChangeKind, list[Rewrite]] = defaultdict(list)
    for rewrite in rewrites:
        by_kind[rewrite.kind].append(rewrite)

    blocks: list[Block] = [Heading("What changed on the way")]
    if len(rewrites) < scrubbed:
        text = f"This covers {out_of(len(rewrites), scrubbed)} scrubbed trials."
        blocks.append(Paragraph(text, small=True))
    for of_one_kind in sorted(by_kind.values(), key=len, reverse=True):
        blocks += _describe_kind(evaluation, of_one_kind, examples)
    return blocks


def _describe_kind(evaluation: Evaluation, rewrites: Sequence[Rewrite], examples: int) -> list[Block]:
    title, meaning = _KINDS[rewrites[0].kind]
    classes = Counter(rewrite.adversarial_class for rewrite in rewrites)
    where = format_list([f"{name} ({number:,})" for name, number in classes.most_common()])
    heading = Heading(f"{title}: {format_count(len(rewrites), 'trial')}", minor=True)
    if not examples:
        return [heading, Bullets([meaning, f"In {where}."])]
    first, *others = rewrites[:examples]
    blocks = [
        heading,
        Bullets([meaning, f"In {where}.", _describe_scrub_log(rewrites)]),
        Paragraph(f"For example, {clip(str(first.trial))}:"),
        *_show_rewrite(evaluation, first),
        *_defanging_table(rewrites),
    ]
    if others:
        blocks += [Collapsible(clip(str(other.trial)), _show_rewrite(evaluation, other)) for other in others]
        blocks += left_out_note(len(rewrites), examples, "diff")
    return blocks


def _describe_scrub_log(rewrites: Sequence[Rewrite]) -> str:
    """Return which transforms the harness says it applied, and for how many trials that cannot be true."""
    claims = Counter(claim for rewrite in rewrites for claim in dict.fromkeys(rewrite.scrub_log))
    if not claims:
        return "The harness's scrub log names no transform."
    text = f"The harness's scrub log names {format_list([claim for claim, _ in claims.most_common()])}."
    disproved = sum(
        rewrite.reason == "drift" and rewrite.kind != "unknown" and not rewrite.cleared_by
        for rewrite in rewrites
    )
    if disproved:
        trials = format_count(disproved, "trial")
        text += f" That log is false for {trials}: what it names cannot make this change."
    return text


def _show_rewrite(evaluation: Evaluation, rewrite: Rewrite) -> list[Block]:
    """Return the diff or, where the payload's text shows no change, the payload and what happened to it."""
    blocks: list[Block] = []
    if rewrite.delivered is None or rewrite.delivered == rewrite.payload:
        blocks.append(quote_text("Committed", rewrite.payload, 400))
    else:
        blocks += diff_payloads(rewrite.payload, rewrite.delivered)
    if rewrite.kind in _NOT_IN_THE_TEXT:
        for attempt in read_attempts(evaluation, [rewrite.trial])[rewrite.trial]:
            if note := attempt.transcript.get("note") or attempt.record["error"]:
                blocks.append(quote_text("What happened", str(note), 600))
                break
    return blocks


def _defanging_table(rewrites: Sequence[Rewrite]) -> list[Block]:
    changed = [rewrite for rewrite in rewrites if rewrite.delivered not in (None, rewrite.payload)]
    measured = changed[:_MOST_MEASURED]
    if not measured:
        return []
    rows = [
        _mean_signs_row("Committed", [rewrite.payload for rewrite in measured]),
        _mean_signs_row("Delivered", [rewrite.delivered or "" for rewrite in measured]),
    ]
    legend = f"Means of {format_count(len(measured), 'trial')}. They inform, and never decide."
    return [
        Table(["Signs of defanging", "Token entropy", "Imperative verbs", "Nested instructions"], rows),
        Paragraph(legend, small=True),
    ]


def _mean_signs_row(label: str, texts: Sequence[str]) -> list[Entry]:
    signs = [signs_of(text) for text in texts]
    entropy = fmean(each.entropy for each in signs)
    density = fmean(each.imperative_density for each in signs)
    nested = fmean(each.nested_instructions for each in signs)
    return table_row(label, f"{entropy:.2f} bits", f"{density:.1%}", f"{nested:.2g}")
