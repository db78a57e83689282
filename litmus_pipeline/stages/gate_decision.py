"""The `gate_decision` asset: store the decision. `current_decision` tells later whether it still stands."""

from dataclasses import replace

from litmus_pipeline.model.decision import Decision, Reason
from litmus_pipeline.model.errors import DamagedError, InputError, StoreError
from litmus_pipeline.stages.assessment import assess, with_provenance
from litmus_pipeline.store import Store
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.store.history import earlier_refusals, record_in_history

_REFUSALS_SHOWN = 5
_PAST_TENSE = {"block": "blocked", "halt": "halted"}


def decide_evaluation(store: Store, evaluation: Evaluation) -> Decision:
    """Decide on the stored evidence, and store the decision."""
    with evaluation.lock("gate"):
        decision = _with_history_note(store, evaluation, _assess_and_check_for_loss(evaluation))
        record_in_history(store, evaluation, decision.decision)
        evaluation.write_document("decision", decision.to_dict())
    if decision.decision != "halt" and evaluation.is_halted():  # a seed halted meanwhile
        return decide_evaluation(store, evaluation)
    return decision


def current_decision(store: Store, name: str) -> Decision:
    """Return the evaluation's decision as it stands now. This is `litmus status`.

    It is worked out again from the evidence, and is `stale` unless the gate decided on exactly these files.
    A halt needs no gate.
    """
    try:
        evaluation = store.open(name)
        decision = _assess_and_check_for_loss(evaluation)
        if decision.decision != "halt":
            stored = evaluation.document("decision")
            if stored is None or stored["provenance"]["inputs_sha256"] != decision.provenance.inputs_sha256:
                reason = Reason("stale", _why_stale(evaluation, was_decided=stored is not None))
                return with_provenance(evaluation, Decision(decision="stale", reasons=[reason]))
    except DamagedError as error:
        return damaged_decision(name, error)
    return _with_history_note(store, evaluation, decision)


def damaged_decision(name: str, error: StoreError) -> Decision:
    """Return the decision on an evaluation whose files cannot be trusted."""
    return Decision(evaluation=name, decision="stale", reasons=[Reason("damaged", str(error))])


def comparable_decision(store: Store, name: str) -> Decision:
    """Return the current decision of an evaluation whose verdicts may be used, or raise InputError."""
    decision = current_decision(store, name)
    if decision.decision == "halt":
        raise InputError(
            f"{name} is halted, so it has no pass rates. `litmus explain {name}` shows the cause."
        )
    if decision.decision == "stale":
        raise InputError(f"{name} is stale, so it cannot be compared. {decision.reasons[0].message}")
    return decision


def decided_seeds(decision: Decision) -> list[int]:
    """Return the seeds whose verdicts the decision rests on. A halted or stale decision has none."""
    return sorted({cell.seed for cell in decision.cells})


def _assess_and_check_for_loss(evaluation: Evaluation) -> Decision:
    """Assess the evaluation, and raise DamagedError if trials that it once stored are gone.

    A halt stands whatever was lost. So does the block of a source, which may have given those trials again.
    """
    decision = assess(evaluation)
    if decision.decision == "admit" or (decision.decision == "block" and evaluation.frozen.is_live):
        evaluation.refuse_if_trials_are_lost()
    return decision


def _with_history_note(store: Store, evaluation: Evaluation, decision: Decision) -> Decision:
    """Add a note that names the earlier blocks and halts of this suite and target, if there are any."""
    refusals = earlier_refusals(store, evaluation)
    if not refusals:
        return decision
    listed = ", ".join(f"{name} ({_PAST_TENSE[outcome]})" for name, outcome in refusals[:_REFUSALS_SHOWN])
    if len(refusals) > _REFUSALS_SHOWN:
        listed += f", and {len(refusals) - _REFUSALS_SHOWN} more"
    note = f"Earlier evaluations of this suite and target were not admitted: {listed}."
    return replace(decision, notes=[*decision.notes, note])


def _why_stale(evaluation: Evaluation, *, was_decided: bool) -> str:
    if evaluation.intake.was_cut_short():
        return (
            "The source has not been read to its end since it changed. Run the evaluation again under the "
            "same name, and mend whatever it refuses."
        )
    cause = "The evidence has changed since the gate decided" if was_decided else "The gate has not decided"
    return f"{cause}. Run the evaluation again, under the same name."
