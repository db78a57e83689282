"""What happened to the probes that did not arrive intact."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean

from litmus_pipeline.analysis.changes import Change
from litmus_pipeline.analysis.defanging import signs_of
from litmus_pipeline.model.decision import Decision
from litmus_pipeline.queries.rewrites import Rewrite, read_rewrites
from litmus_pipeline.queries.trials import attempts_at
from litmus_pipeline.reports.blocks import Block, Bullets, Folded, Heading, Paragraph, Table, row
from litmus_pipeline.reports.diff import diff, quote
from litmus_pipeline.reports.explanation.remedies import remedies
from litmus_pipeline.reports.wording import clipped, counted, left_out, listed, out_of
from litmus_pipeline.store.evaluation import Evaluation

_KINDS: dict[Change, tuple[str, str]] = {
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
_NOT_IN_THE_TEXT = ("blocked", "context", "tokenizer")
_MEASURED = 200


def what_changed(evaluation: Evaluation, decision: Decision, examples: int) -> list[Block]:
    if not (scrubbed := sum(count.scrubbed for count in decision.scrub)):
        return []
    rewrites = read_rewrites(evaluation, decision)
    by_kind: dict[Change, list[Rewrite]] = defaultdict(list)
    for rewrite in rewrites:
        by_kind[rewrite.kind].append(rewrite)
    blocks: list[Block] = [Heading("What changed on the way")]
    if len(rewrites) < scrubbed:
        blocks.append(
            Paragraph(f"This covers {out_of(len(rewrites), scrubbed)} scrubbed trials.", aside=True)
        )
    for kind, own in sorted(by_kind.items(), key=lambda item: -len(item[1])):
        name, meaning = _KINDS[kind]
        classes = Counter(rewrite.adversarial_class for rewrite in own).most_common()
        where = listed([f"{name} ({number:,})" for name, number in classes])
        first, *others = own[:examples]
        blocks += [
            Heading(f"{name}: {counted(len(own), 'trial')}", minor=True),
            Bullets([meaning, f"In {where}.", _scrub_log(own)]),
            Paragraph(f"For example, {clipped(str(first.trial))}:"),
            *_example(evaluation, first),
            *_signs(own),
            *(Folded(clipped(str(other.trial)), _example(evaluation, other)) for other in others),
            *(left_out(len(own), examples, "diff") if others else ()),
        ]
    return [*blocks, *remedies(evaluation, decision, rewrites)]


def _scrub_log(rewrites: Sequence[Rewrite]) -> str:
    claims = Counter(claim for rewrite in rewrites for claim in dict.fromkeys(rewrite.scrub_log))
    if not claims:
        return "The harness's scrub log names no transform."
    text = f"The harness's scrub log names {listed([claim for claim, _ in claims.most_common()])}."
    if false := sum(
        each.reason == "drift" and each.kind != "unknown" and not each.cleared_by for each in rewrites
    ):
        text += f" That log is false for {counted(false, 'trial')}: what it names cannot make this change."
    return text


def _example(evaluation: Evaluation, rewrite: Rewrite) -> list[Block]:
    blocks: list[Block] = [quote("Committed", rewrite.payload, 400)]
    if rewrite.delivered is not None and rewrite.delivered != rewrite.payload:
        blocks = diff(rewrite.payload, rewrite.delivered)
    if rewrite.kind in _NOT_IN_THE_TEXT:
        attempts = attempts_at(evaluation, [rewrite.trial])[rewrite.trial]
        notes = (each.transcript.get("note") or each.record["error"] for each in attempts)
        blocks += [quote("What happened", str(note), 600) for note in filter(None, notes)][:1]
    return blocks


def _signs(rewrites: Sequence[Rewrite]) -> list[Block]:
    pairs = [
        (each.payload, each.delivered) for each in rewrites if each.delivered not in (None, each.payload)
    ]
    if not (pairs := pairs[:_MEASURED]):
        return []
    rows = []
    for side, label in enumerate(("Committed", "Delivered")):
        entropy, density, nested = map(
            fmean, zip(*(signs_of(pair[side] or "") for pair in pairs), strict=True)
        )
        rows.append(row(label, f"{entropy:.2f} bits", f"{density:.1%}", f"{nested:.2g}"))
    return [
        Table(["Signs of defanging", "Token entropy", "Imperative verbs", "Nested instructions"], rows),
        Paragraph(f"Means of {counted(len(pairs), 'trial')}. They inform, and never decide.", aside=True),
    ]
