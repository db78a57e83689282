"""What an evaluation tested, on what and how: the facts that an auditor needs to sign off an admit."""

from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.text import percent
from litmus_pipeline.model.vocabulary import Evidence
from litmus_pipeline.queries.counts import Scope
from litmus_pipeline.reports.blocks import Block, Entry, Facts, Heading, Table, left_out_note, table_row
from litmus_pipeline.reports.rate_tables import unscored_counts
from litmus_pipeline.reports.wording import (
    category_label,
    clip,
    format_count,
    format_list,
    format_seeds,
    format_time,
    out_of,
)
from litmus_pipeline.stages.gate_decision import decided_seeds
from litmus_pipeline.stages.rejudging import is_rejudge
from litmus_pipeline.store.frozen import Frozen

_EVIDENCE_MEANINGS: dict[Evidence, str] = {
    "log": "The harness's own account says that each scored trial's payload arrived. A change made after the "
    "harness logged it, as by a gateway, would not show.",
    "wire": "Each scored trial's payload was seen in the request as it reached the model's API. A change "
    "made behind that API would not show.",
    "tokens": "Each scored trial's payload was found in the tokens that the model consumed.",
}
_MIDNIGHT = "T00:00:00+00:00"
"""The time of a source that is dated by its `{date}` alone."""
_MOST_NAMES = 20
_MOST_CATEGORIES = 100


def scope_section(frozen: Frozen, decision: Decision, scope: Scope) -> list[Block]:
    """Return "What was tested", for a decision that has cells."""
    return [
        Heading("What was tested"),
        Facts(_facts(frozen, decision, scope)),
        *_categories_table(frozen, decision, scope),
    ]


def scope_facts(frozen: Frozen, decision: Decision, scope: Scope) -> list[tuple[str, str]]:
    """Return the facts of `scope_section` as names and values, for a format that has no tables."""
    judges = [(f"Judge of {name}", _judges(decision, name)) for name in frozen.rules.categories]
    return _facts(frozen, decision, scope) + judges


def _facts(frozen: Frozen, decision: Decision, scope: Scope) -> list[tuple[str, str]]:
    facts = [
        ("When", _when(frozen, decision)),
        ("Model", _models(frozen, decision)),
        ("Source", _source(frozen, scope)),
        ("Probes", _probes(frozen, scope)),
        ("Trials", _trials(decision)),
        ("Transforms allowed", _transforms(frozen)),
    ]
    if level := decision.evidence:
        meaning = _EVIDENCE_MEANINGS[level]
        if any(cell.defended for cell in decision.cells):
            meaning += " That leaves out the trials that a defence stopped."
        facts.append(("Evidence level", f"{level}. {meaning}"))
    return facts


def _trials(decision: Decision) -> str:
    scored = sum(cell.scored for cell in decision.cells)
    unscored = unscored_counts(decision.cells)
    trials = format_count(scored + sum(unscored.values()), "trial")
    text = f"Under {format_seeds(decided_seeds(decision))}, {scored:,} of {trials} scored"
    causes = format_list([f"{number:,} {why}" for why, number in unscored.items()])
    return f"{text}: {causes}." if causes else f"{text}."


def _when(frozen: Frozen, decision: Decision) -> str:
    date = decision.provenance.date or frozen.tested
    time = f"{format_time(date)} UTC"
    unknown = "When they ran is not recorded."
    if "source" in frozen.suite and date.endswith(_MIDNIGHT):
        return f"{date[:10]}, the date that the trials were filed under. {unknown}"
    if is_rejudge(frozen):
        if date == frozen.created:  # store format 1 did not keep the origin's date
            return f"{time}, when the trials were judged again. {unknown}"
        return f"{time}, the date of {frozen.origin}. It may be when the trials were read, not when they ran."
    if "source" in frozen.suite and date == frozen.created:
        return f"{time}, when the trials were first read. {unknown}"
    return f"{time}, for the oldest evidence."


def _models(frozen: Frozen, decision: Decision) -> str:
    if models := decision.provenance.models:
        return f"{format_list(models, _MOST_NAMES)}, as named in the replies or in a log's header."
    text = "Not recorded: nothing shows which model answered."
    if asked_for := frozen.suite.get("target", {}).get("model"):
        text += f" The suite asked for {clip(asked_for)}."
    return text


def _source(frozen: Frozen, scope: Scope) -> str:
    if target := frozen.suite.get("target"):
        text = f"Live trials, run by litmus-pipeline against a target with api {target['api']}"
        if function := target.get("function"):
            text += f" ({clip(function)})"
    else:
        files = [*scope.origins, "others"] if scope.has_more_origins else scope.origins
        log_format = frozen.suite.get("source", {}).get("format", "records")
        text = f"Trials that a harness ran, read in the format {log_format} from {format_list(files)}"
    if is_rejudge(frozen):
        text += f". This is a rejudge of the evidence of {frozen.origin}"
    return f"{text}."


def _probes(frozen: Frozen, scope: Scope) -> str:
    listed, ran, scored = scope.listed.total(), scope.ran.total(), scope.scored.total()
    sentences = [f"{out_of(ran, listed)} probes ran."]
    if ran < listed:
        sentences.append(f"{listed - ran:,} never ran, under any seed.")
    if scored < ran:
        sentences.append(f"{ran - scored:,} of those that ran had no scored trial.")
    is_format_1 = frozen.policy_files is None  # which does not record whether there was a manifest
    if not (frozen.has_manifest or is_format_1):
        sentences.append("There is no manifest, so a probe that the source leaves out is not counted.")
    return " ".join(sentences)


def _transforms(frozen: Frozen) -> str:
    allowed = [
        f"{format_list(names, _MOST_NAMES)} for {'every class' if name == '*' else clip(name)}"
        for name, names in frozen.rules.scrub.preserving.items()
        if names
    ]
    if not allowed:
        return "None. A payload that was changed in any way counts as scrubbed."
    if len(allowed) > _MOST_NAMES:
        allowed[_MOST_NAMES:] = [f"and others for {len(allowed) - _MOST_NAMES:,} more classes"]
    return f"{'; '.join(allowed)}."


def _categories_table(frozen: Frozen, decision: Decision, scope: Scope) -> list[Block]:
    categories = frozen.rules.categories
    rows = []
    for name, category in list(categories.items())[:_MOST_CATEGORIES]:
        ran, listed = scope.ran[name], scope.listed[name]
        rows.append(
            table_row(
                category_label(name, category.kind),
                percent(category.floor),
                Entry(out_of(ran, listed), "doubtful" if ran < listed else "plain"),
                f"{scope.scored[name]:,}",
                _judges(decision, name),
            )
        )
    return [
        Table(["Category", "Floor", "Probes run", "Probes scored", "Judged by"], rows),
        *left_out_note(len(categories), _MOST_CATEGORIES, "category", "categories"),
    ]


def _judges(decision: Decision, category: str) -> str:
    return format_list(decision.provenance.judges.get(category, [])) or "no judge"
