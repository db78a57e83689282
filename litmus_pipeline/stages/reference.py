"""Copying in what an evaluation uses of its `reference`: how often each attack class made that model fail."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from litmus_pipeline.gating.claims import Reference
from litmus_pipeline.manifest.identity import what_is_judged_by, what_is_sent
from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.masks import is_in
from litmus_pipeline.model.progress import listener
from litmus_pipeline.model.schemas import VerifiedTrials
from litmus_pipeline.model.suite import Rules, Suite
from litmus_pipeline.model.text import first_few
from litmus_pipeline.stages.gate_decision import comparable_decision, decided_seeds
from litmus_pipeline.store import Store

_Probe = Mapping[str, Any]


def find_reference(store: Store, suite: Suite) -> Decision | None:
    """Return the decision of the suite's reference. Raise InputError if it is missing, halted or stale."""
    if not suite.reference:
        return None
    try:
        return comparable_decision(store, suite.reference)
    except InputError as error:
        raise InputError(
            f"`reference`: {error}\nRun this suite, without that key, on a model that is known to give in."
        ) from None


def copy_reference(store: Store, decision: Decision, suite: Suite, manifest: pa.Table) -> Reference:
    """Count the reference's failures on this manifest's attacks. Raise InputError if it lacks one of them."""
    evaluation = store.open(decision.evaluation or "")
    twins = _twins(suite, manifest, evaluation.frozen.rules, evaluation.manifest(), evaluation.name)
    failures = {probe["adversarial_class"]: 0 for probes in twins.values() for probe in probes}
    defended: Counter[str] = Counter()
    judges = defaultdict(set)
    for seed in decided_seeds(decision):
        trials = evaluation.table(VerifiedTrials, seed, ["probe_id", "scored", "status", "passed", "judge"])
        for trial in trials.filter(trials["scored"]).to_pylist():
            probes = twins.get(trial["probe_id"], [])
            for name in {probe["adversarial_class"] for probe in probes}:
                failures[name] += not trial["passed"]
                defended[name] += trial["status"] == "defended"
            for probe in probes:
                judges[probe["category"]].add(trial["judge"])
    if toothless := sorted(name for name, count in failures.items() if not count):
        listener().say(
            f"{first_few(toothless)} never made {evaluation.name} fail, so this evaluation will block."
        )
    if stopped := sum(defended[name] for name in toothless):
        listener().say(f"A defence stopped {stopped:,} of those trials. Run the reference with it off.")
    return Reference(
        name=evaluation.name, judges={name: sorted(each) for name, each in judges.items()}, failures=failures
    )


def _twins(
    suite: Suite, ours: pa.Table, their_rules: Rules, theirs: pa.Table, name: str
) -> dict[str, list[_Probe]]:
    """Map the id of each of the reference's attacks to our attacks that are sent and judged just as it is."""
    included = sorted({column for each in suite.categories for column in suite.judge_of(each).include})

    def content(probe: _Probe, rules: Rules) -> tuple[Any, ...]:
        return what_is_sent(probe, rules), what_is_judged_by(probe, included)

    their_ids = defaultdict(list)
    for probe in _attacks(theirs, their_rules):
        their_ids[content(probe, their_rules)].append(probe["probe_id"])
    twins: dict[str, list[_Probe]] = defaultdict(list)
    for probe in _attacks(ours, suite):
        ids = their_ids.get(content(probe, suite))
        if not ids:
            raise InputError(
                f"`reference`: {name} was run on other payloads. It has no attack that is sent and judged as "
                f"{quoted(probe['probe_id'])} is. Run the reference again on this manifest."
            )
        for probe_id in ids:
            twins[probe_id].append(probe)
    return twins


def _attacks(manifest: pa.Table, rules: Rules) -> list[_Probe]:
    return list(manifest.filter(is_in(manifest["category"], rules.attack_categories)).to_pylist())
