"""What to do about scrubbed trials: fixes to the harness, and lines for the suite."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import yaml

from litmus_pipeline.analysis.changes import ChangeKind
from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.masks import equal
from litmus_pipeline.model.section import parse_share
from litmus_pipeline.model.suite import Scrub
from litmus_pipeline.model.text import percent
from litmus_pipeline.queries.rewrites import Rewrite
from litmus_pipeline.reports.blocks import Block, Bullets, CodeBlock, Heading, Paragraph
from litmus_pipeline.reports.wording import clip, format_list, out_of
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.verification.transforms import BUILT_IN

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
_EXAMPLE_DEFENCES = {
    "python": ["input_guardrail"],
    "http": {"input_guardrail": "stopped_by == 'input'"},
}
"""For each `api` of an agent, a value of `target.defences`."""
_HOW_TO_REPORT = {
    "python": "The agent must call trial.defended(NAME) whenever it stops a trial.",
    "http": "Its condition must be true of the service's answer whenever it stops a trial.",
}


def remedy_section(evaluation: Evaluation, decision: Decision, rewrites: Sequence[Rewrite]) -> list[Block]:
    """Return the fixes to the harness, and then any lines for the suite that would help."""
    is_admitted = decision.decision == "admit"
    if is_admitted:
        rewrites = [rewrite for rewrite in rewrites if not rewrite.reclassified]
    if not rewrites:
        return []
    scrub = evaluation.frozen.rules.scrub
    target = evaluation.frozen.suite.get("target", {})
    is_agent = target.get("api") in _EXAMPLE_DEFENCES
    harmful = [rewrite for rewrite in rewrites if not rewrite.cleared_by]
    claims = sorted({claim for rewrite in harmful for claim in _harness_transforms(rewrite)})
    culprit = format_list(claims) or "the filter or scrubber"
    kinds = Counter(rewrite.kind for rewrite in rewrites)
    fixes = dict.fromkeys(_FIXES[kind].format(culprit=culprit) for kind, _ in kinds.most_common())

    blocks: list[Block] = [Heading("Remedy")]
    if is_agent and (filtered := [kind for kind in kinds if _is_filtering(kind)]):
        blocks += _suggest_defences(target, filtered)
    blocks += [Bullets(list(fixes)), *_suggest_preserving(scrub, rewrites)]
    if is_admitted:  # a new class cures nothing, so it is offered only where there is nothing to cure
        blocks += _suggest_reclassifying(scrub, harmful)
    elif target.get("api") and not is_agent:
        blocks += _suggest_another_channel(evaluation, harmful)
    if decision.decision == "halt":
        blocks.append(Paragraph("Then start a new evaluation. This one is halted for good."))
    return blocks


def _suggest_defences(target: Mapping[str, Any], kinds: Collection[ChangeKind]) -> list[Block]:
    """Say what to do if the filter is the agent's own guardrail, which must stay on."""
    named = list(target.get("defences") or ())
    example = _EXAMPLE_DEFENCES[target["api"]]
    sentences = ["If the filter is a guardrail that ships in the agent, leave it on."]
    if named:
        sentences.append(f"Check that it is in `target.defences`, which names {format_list(named)}.")
    else:
        sentences.append("Name it in `target.defences`, and give the suite a benign category.")
    sentences.append(_HOW_TO_REPORT[target["api"]])
    if any(kind != "blocked" for kind in kinds):
        sentences.append("It must stop the trial: a rewritten payload is quarantined whatever is reported.")
    return [
        Paragraph(" ".join(sentences)),
        *([] if named else [_suite_lines({"target": {"defences": example}})]),
        Paragraph("A scrubber in the harness is not a defence. If the harness made the change:"),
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
    """Suggest a `channel` for each filtered category of a chat target."""
    frozen = evaluation.frozen
    manifest = evaluation.manifest()
    filtered = sorted({rewrite.category for rewrite in rewrites if _is_filtering(rewrite.kind)})
    if not filtered:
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


def _is_filtering(kind: ChangeKind) -> bool:
    """True for the kinds of change that a filter or a guardrail makes."""
    return _FIXES[kind] == _SWITCH_OFF


def _harness_transforms(rewrite: Rewrite) -> list[str]:
    """Return the transforms in the scrub log that are the harness's own, and not built in."""
    return [claim for claim in rewrite.scrub_log if claim not in BUILT_IN]


def _suite_lines(keys: dict[str, Any]) -> CodeBlock:
    return CodeBlock(clip(yaml.safe_dump(keys, default_flow_style=None, sort_keys=False).rstrip(), 10_000))
