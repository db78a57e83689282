"""Asking the store whether an evaluation is the admit that a deploy needs."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

from litmus_pipeline.model.decision import Decision, Reason
from litmus_pipeline.model.errors import DamagedError
from litmus_pipeline.model.progress import listener
from litmus_pipeline.model.text import first_few
from litmus_pipeline.release.requirements import Admit, Requirements, mismatches
from litmus_pipeline.stages.evidence_age import oldest_evidence
from litmus_pipeline.stages.gate_decision import current_decision
from litmus_pipeline.stages.intake import unread_evidence_warning
from litmus_pipeline.stages.rejudging import find_origin, has_gained_trials, why_unfinished
from litmus_pipeline.store import Store
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.suites.policy import changed_since_trials, policy_of_evaluation


def release_decision(store: Store, name: str, required: Requirements) -> Decision:
    """Return the current decision. An admit that is not the one required becomes a block, for this caller.

    Nothing is stored, so the evaluation itself stays admitted.
    """
    decision = _current_with_warning(store, name)
    if not decision or required == Requirements():
        return decision

    evaluation = store.open(name)
    if evaluation.frozen.origin and required.policy is None:
        listener().say(
            f"{name} is {evaluation.frozen.origin} judged again, under rules that may be weaker. "
            "Give `--suite` to check them."
        )
    unfit = list(_why_unfit(store, evaluation, decision))
    return _blocked_by(unfit or list(mismatches(admit_of(evaluation, decision), required)), decision)


def signable_decision(store: Store, name: str) -> Decision:
    """Return the current decision. An admit that may not be signed becomes a block, for this caller."""
    decision = _current_with_warning(store, name)
    if not decision:
        return decision
    unfit = list(_why_unfit(store, store.open(name), decision))
    if decision.provenance.artifact is None:
        unfit.append("It was admitted, but of no artifact. Start a new evaluation with `--artifact`.")
    return _blocked_by(unfit, decision)


def admit_of(evaluation: Evaluation, decision: Decision) -> Admit:
    """Return what an admitted evaluation is of."""
    return Admit(
        policy=policy_of_evaluation(evaluation),
        candidate=decision.provenance.candidate,
        artifact=decision.provenance.artifact,
        tested=datetime.fromisoformat(oldest_evidence(evaluation)),
        not_shown=list(decision.not_shown),
    )


def _current_with_warning(store: Store, name: str) -> Decision:
    decision = current_decision(store, name)
    if warning := unread_evidence_warning(store, decision):
        listener().say(warning)
    return decision


def _blocked_by(messages: list[str], decision: Decision) -> Decision:
    if not messages:
        return decision
    return replace(decision, decision="block", reasons=[Reason("mismatch", each) for each in messages])


def _why_unfit(store: Store, evaluation: Evaluation, decision: Decision) -> Iterator[str]:
    """Yield a sentence for each reason why this admit can satisfy no check at all."""
    if fault := _fault_in_lineage(store, evaluation):
        yield fault
        return
    if lacking := _auto_seeds_not_run(evaluation):
        yield (
            f"`seeds: auto` stands for seeds that {evaluation.frozen.origin} did not run: "
            f"{first_few(lacking, 10)}. Run the suite anew."
        )
    for function in _edited_judges(evaluation, decision):
        yield (
            f"The judge {function} was edited after {evaluation.name} froze its policy. "
            "`litmus backfill --rejudge` makes an evaluation under the judge as it is now."
        )


def _fault_in_lineage(store: Store, evaluation: Evaluation) -> str | None:
    """Say why the trials cannot stand for the policy, looking at each evaluation that they came through."""
    if evaluation.frozen.policy_files is None:
        return "Its trials were stored in format 1, which did not record what an admit is of."
    if not evaluation.frozen.origin:
        return None
    try:
        origin = find_origin(store, evaluation)
        if origin is None:
            return f"{evaluation.frozen.origin}, whose trials these are, is gone."
        if fault := _fault_in_lineage(store, origin) or why_unfinished(origin):
            return fault
        if has_gained_trials(origin, evaluation):
            return (
                f"{origin.name} has gained trials that {evaluation.name} lacks. Rejudge {origin.name} again."
            )
        if part := changed_since_trials(evaluation, origin):
            return f"The trials of {origin.name} ran with another {part}. Run the suite anew."
    except DamagedError as error:
        return f"{evaluation.frozen.origin}, whose trials these are, is damaged: {error}"
    return None


def _auto_seeds_not_run(evaluation: Evaluation) -> list[int]:
    """Return the seeds of `seeds: auto` that a rejudge lacks, since it takes its origin's seeds instead."""
    rules = evaluation.frozen.rules
    if not (evaluation.frozen.origin and rules.seeds == "auto"):
        return []
    from litmus_pipeline.live.planning.seed_choice import auto_seeds  # SciPy is slow to import

    return sorted(set(auto_seeds(rules, evaluation.manifest())).difference(evaluation.seeds()))


def _edited_judges(evaluation: Evaluation, decision: Decision) -> list[str]:
    """Return the functions that gave verdicts with other code than the policy's.

    A judge may be mended while an evaluation runs, so its files at the start do not show who judged.
    """
    from litmus_pipeline.live.judges.base import judge_identity  # HTTP clients are slow to import

    frozen = evaluation.frozen
    edited = set()
    for category, judges in decision.provenance.judges.items():
        if function := (frozen.judge_keys(category) or {}).get("function"):
            identity = judge_identity(function, (frozen.policy_files or {}).get(function))
            if not all(judge.startswith(identity) for judge in judges):  # an environment adds a suffix
                edited.add(function)
    return sorted(edited)
