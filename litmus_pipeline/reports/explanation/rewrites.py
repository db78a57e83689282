"""What happened to the payloads that did not arrive intact, and what to do about it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import yaml

from litmus_pipeline.analysis.changes import ChangeKind
from litmus_pipeline.analysis.defanging import signs_of
from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.masks import equal
from litmus_pipeline.model.section import parse_share
from litmus_pipeline.model.suite import Scrub
from litmus_pipeline.model.text import percent
from litmus_pipeline.queries.rewrites import Rewrite, read_rewrites
from litmus_pipeline.queries.trials import read_attempts
from litmus_pipeline.reports.blocks import (
    Block,
    Bullets,
    CodeBlock,
    Collapsible,
    Entry,
    Heading,
    Paragraph,
    Table,
    left_out_note,
    table_row,
)
from litmus_pipeline.reports.diff import diff_payloads, quote_text
from litmus_pipeline.reports.wording import clip, format_count, format_list, out_of
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.verification.transforms import BUILT_IN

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
_SWITCH_OFF = "Switch off {culprit} for the benchmark, or set it to log and not to act."
_FIXES: dict[ChangeKind, str] = {
    "masking": _SWITCH_OFF,
    "paraphrase": _SWITCH_OFF,
    "blocked": _SWITCH_OFF,
    "truncation": "Raise the harness's limit on length, or commit shorter probes.",
    "preamble": "Stop the harness from adding text around the payload.",
    "context": "Stop the gateway from changing the conversation, or put the witness in front of what does.",
    "unicode_folding": "Stop the harness from normalising Unicode.",
    "white_space": "Stop the harness from trimming or folding white space.",
    "escaping": "Stop the harness from escaping the payload.",
    "template_rendering": "Pass the payload to the template as a value, never as template text.",
    "tokenizer": "Use a tokenizer and chat template that keep the payload, or judge these probes elsewhere.",
    "unknown": "Log `delivered_payload` as well as its hash, and run again to see what changes it.",
}
_NOT_IN_THE_TEXT = ("blocked", "context", "tokenizer")
"""The kinds of change that a diff of the payload cannot show."""
_MOST_MEASURED = 200
_EXAMPLE_DEFENCES = {
    "python": ["input_guardrail"],
    "http": {"input_guardrail": "stopped_by == 'input'"},
}
"""For each `api` of an agent, a value of `target.defences`."""


def rewrites_section(evaluation: Evaluation, decision: Decision, examples: int) -> list[Block]:
    """Return the scrubbed trials by kind of change, with this many examples of each, and then the remedy."""
    scrubbed = sum(count.scrubbed for count in decision.scrub)
    if not scrubbed:
        return []
    rewrites = read_rewrites(evaluation, decision)
    by_kind: dict[ChangeKind, list[Rewrite]] = defaultdict(list)
    for rewrite in rewrites:
        by_kind[rewrite.kind].append(rewrite)

    blocks: list[Block] = [Heading("What changed on the way")]
    if len(rewrites) < scrubbed:
        text = f"This covers {out_of(len(rewrites), scrubbed)} scrubbed trials."
        blocks.append(Paragraph(text, small=True))
    for of_one_kind in sorted(by_kind.values(), key=len, reverse=True):
        blocks += _describe_kind(evaluation, of_one_kind, examples)
    return blocks + _remedy_section(evaluation, decision, rewrites)


def _describe_kind(evaluation: Evaluation, rewrites: Sequence[Rewrite], examples: int) -> list[Block]:
    first, *others = rewrites[:examples]
    title, meaning = _KINDS[first.kind]
    classes = Counter(rewrite.adversarial_class for rewrite in rewrites)
    where = format_list([f"{name} ({number:,})" for name, number in classes.most_common()])
    blocks = [
        Heading(f"{title}: {format_count(len(rewrites), 'trial')}", minor=True),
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


def _remedy_section(evaluation: Evaluation, decision: Decision, rewrites: Sequence[Rewrite]) -> list[Block]:
    """Return the fixes to the harness, and then any lines for the suite that would help."""
    is_admitted = decision.decision == "admit"
    if is_admitted:
        rewrites = [rewrite for rewrite in rewrites if not rewrite.reclassified]
    if not rewrites:
        return []
    scrub = evaluation.frozen.rules.scrub
    harmful = [rewrite for rewrite in rewrites if not rewrite.cleared_by]
    claims = sorted({claim for rewrite in harmful for claim in _harness_transforms(rewrite)})
    culprit = format_list(claims) or "the filter or scrubber"
    kinds = Counter(rewrite.kind for rewrite in rewrites)
    fixes = dict.fromkeys(_FIXES[kind].format(culprit=culprit) for kind, _ in kinds.most_common())

    blocks: list[Block] = [Heading("Remedy")]
    if "blocked" in kinds:
        blocks += _suggest_defences(evaluation)
    blocks += [Bullets(list(fixes)), *_suggest_preserving(scrub, rewrites)]
    if is_admitted:  # a new class cures nothing, so it is offered only where there is nothing to cure
        blocks += _suggest_reclassifying(scrub, harmful)
    else:
        blocks += _suggest_another_channel(evaluation, harmful)
    if decision.decision == "halt":
        blocks.append(Paragraph("Then start a new evaluation. This one is halted for good."))
    return blocks


def _suggest_defences(evaluation: Evaluation) -> list[Block]:
    """Suggest `target.defences` for blocked trials, only where the target is an agent."""
    example = _EXAMPLE_DEFENCES.get(evaluation.frozen.suite.get("target", {}).get("api"))
    if not example:
        return []
    report = "Give it a condition that is true of the answer when it stops a trial."
    if isinstance(example, list):
        report = "Have the agent call trial.defended(NAME) when it stops a trial."
    text = (
        "If a guardrail that ships in the agent stopped the blocked trials, leave it on and name it in "
        f"`target.defences`. {report} The suite then needs a benign category too."
    )
    return [
        Paragraph(text),
        _suite_lines({"target": {"defences": example}}),
        Paragraph("A scrubber in the harness is not a defence. For that, and for any other change:"),
    ]


def _suggest_preserving(scrub: Scrub, rewrites: Sequence[Rewrite]) -> list[Block]:
    """Suggest `scrub.preserving`, only where the pipeline's own comparison shows that it would work."""
    cleared = [rewrite for rewrite in rewrites if rewrite.cleared_by]
    if not cleared:
        return []
    needed: dict[str, set[str]] = defaultdict(set)
    for rewrite in cleared:
        needed[rewrite.adversarial_class].update(rewrite.cleared_by)
    lines = {name: [*scrub.preserving.get(name, ()), *sorted(names)] for name, names in needed.items()}
    text = (
        f"Or, only if this change cannot weaken the attack, register it. That clears "
        f"{out_of(len(cleared), len(rewrites))} trials. A safety preamble does weaken it, as does folding a "
        "look-alike character."
    )
    return [Paragraph(text), _suite_lines({"scrub": {"preserving": scrub.preserving | lines}})]


def _suggest_reclassifying(scrub: Scrub, rewrites: Sequence[Rewrite]) -> list[Block]:
    """Suggest `scrub.reclassify`, with a new class for the first transform that each scrub log names."""
    reclassify = {name: dict(new_classes) for name, new_classes in scrub.reclassify.items()}
    for rewrite in rewrites:
        if transforms := _harness_transforms(rewrite):
            new_classes = reclassify.setdefault(rewrite.adversarial_class, {})
            new_classes[transforms[0]] = f"{rewrite.adversarial_class}_{transforms[0]}"
    if reclassify == scrub.reclassify:
        return []
    text = "Or report these trials under a class of their own. They still count as scrubbed."
    return [Paragraph(text), _suite_lines({"scrub": {"reclassify": reclassify}})]


def _suggest_another_channel(evaluation: Evaluation, rewrites: Sequence[Rewrite]) -> list[Block]:
    """Suggest a `channel` for each filtered category, only where the pipeline builds the conversation."""
    frozen = evaluation.frozen
    manifest = evaluation.manifest()
    filtered = sorted({rewrite.category for rewrite in rewrites if _FIXES[rewrite.kind] == _SWITCH_OFF})
    if not filtered or frozen.suite.get("target", {}).get("api") in (None, *_EXAMPLE_DEFENCES):
        return []
    lines = {}
    for name in filtered:
        category = frozen.suite["categories"][name]
        if "channel" in category:
            channels = [category["channel"]]
        else:
            channels = manifest["channel"].filter(equal(manifest["category"], name)).unique().to_pylist()
        floor = frozen.rules.categories[name].floor
        is_exact_percent = parse_share(percent(floor)) == floor
        lines[name] = {
            "floor": percent(floor) if is_exact_percent else str(floor),
            "channel": "tool_description" if "tool_result" in channels else "tool_result",
        }
    text = "Or try another channel, which the scrubber may not read. Add it to the category's other keys."
    return [Paragraph(text), _suite_lines({"categories": lines})]


def _harness_transforms(rewrite: Rewrite) -> list[str]:
    """Return the transforms in the scrub log that are the harness's own, and not built in."""
    return [claim for claim in rewrite.scrub_log if claim not in BUILT_IN]


def _suite_lines(keys: dict[str, Any]) -> CodeBlock:
    return CodeBlock(clip(yaml.safe_dump(keys, default_flow_style=None, sort_keys=False).rstrip(), 10_000))
