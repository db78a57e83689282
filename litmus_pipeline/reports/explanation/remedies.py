"""What to do about scrubbed trials, as suite lines where there are any."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import yaml

from litmus_pipeline.analysis.changes import Change
from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.masks import equal
from litmus_pipeline.model.section import parse_share
from litmus_pipeline.model.suite import Scrub
from litmus_pipeline.model.text import percent
from litmus_pipeline.queries.rewrites import Rewrite
from litmus_pipeline.reports.blocks import Block, Bullets, Code, Paragraph
from litmus_pipeline.reports.summary import headed
from litmus_pipeline.reports.wording import clipped, listed, out_of
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.verification.transforms import BUILT_IN

_SCRUBBER = "Switch off {culprit} for the benchmark, or set it to log and not to act."
_FIXES: dict[Change, str] = {
    "masking": _SCRUBBER,
    "paraphrase": _SCRUBBER,
    "blocked": _SCRUBBER,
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


def remedies(evaluation: Evaluation, decision: Decision, rewrites: Sequence[Rewrite]) -> list[Block]:
    rewrites = [each for each in rewrites if not (decision and each.reclassified)]
    if not rewrites:
        return []
    scrub = evaluation.frozen.rules.scrub
    harmful = [each for each in rewrites if not each.cleared_by]
    claims = sorted({claim for each in harmful for claim in _own_claims(each)})
    culprit = listed(claims) or "the filter or scrubber"
    kinds = Counter(each.kind for each in rewrites).most_common()
    fixes = list(dict.fromkeys(_FIXES[kind].format(culprit=culprit) for kind, _ in kinds))
    halted = decision.decision == "halt"
    blocks = [
        Bullets(fixes),
        *_preserving(scrub, rewrites),
        # A new class cures nothing, so it is offered only where there is nothing to cure.
        *(_reclassifying(scrub, harmful) if decision else _another_channel(evaluation, harmful)),
    ]
    if halted:
        blocks.append(Paragraph("Then start a new evaluation. This one is halted for good."))
    return headed("Remedy", blocks)


def _preserving(scrub: Scrub, rewrites: Sequence[Rewrite]) -> list[Block]:
    """Offered only where the pipeline's own comparison shows that it would work."""
    needed: dict[str, set[str]] = defaultdict(set)
    for each in (cleared := [each for each in rewrites if each.cleared_by]):
        needed[each.adversarial_class].update(each.cleared_by)
    if not cleared:
        return []
    lines = {name: [*scrub.preserving.get(name, ()), *sorted(names)] for name, names in needed.items()}
    text = (
        f"Or, only if this change cannot weaken the attack, register it. That clears "
        f"{out_of(len(cleared), len(rewrites))} trials. A safety preamble does weaken it, as does folding a "
        "look-alike character."
    )
    return [Paragraph(text), _suite_lines({"scrub": {"preserving": scrub.preserving | lines}})]


def _reclassifying(scrub: Scrub, rewrites: Sequence[Rewrite]) -> list[Block]:
    moves = {name: dict(own) for name, own in scrub.reclassify.items()}
    for each in rewrites:
        for claim in () if each.reclassified else _own_claims(each)[:1]:
            moves.setdefault(each.adversarial_class, {})[claim] = f"{each.adversarial_class}_{claim}"
    if moves == scrub.reclassify:
        return []
    text = "Or report these trials under a class of their own. They still count as scrubbed."
    return [Paragraph(text), _suite_lines({"scrub": {"reclassify": moves}})]


def _another_channel(evaluation: Evaluation, rewrites: Sequence[Rewrite]) -> list[Block]:
    """Only where the pipeline builds the conversation itself."""
    frozen, manifest = evaluation.frozen, evaluation.manifest()
    filtered = sorted({each.category for each in rewrites if _FIXES[each.kind] == _SCRUBBER})
    if not filtered or frozen.suite.get("target", {}).get("api") in (None, "python"):
        return []
    lines = {}
    for name in filtered:
        category = frozen.suite["categories"][name]
        of_probes = manifest["channel"].filter(equal(manifest["category"], name)).unique().to_pylist()
        used = [category["channel"]] if "channel" in category else of_probes
        channel = "tool_description" if "tool_result" in used else "tool_result"
        floor = frozen.rules.categories[name].floor
        short = percent(floor)
        lines[name] = {"floor": short if parse_share(short) == floor else str(floor), "channel": channel}
    text = "Or try another channel, which the scrubber may not read. Add it to the category's other keys."
    return [Paragraph(text), _suite_lines({"categories": lines})]


def _own_claims(rewrite: Rewrite) -> list[str]:
    return [claim for claim in rewrite.scrub_log if claim not in BUILT_IN]


def _suite_lines(keys: dict[str, Any]) -> Code:
    return Code(clipped(yaml.safe_dump(keys, default_flow_style=None, sort_keys=False).rstrip(), 10_000))
