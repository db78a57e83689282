"""`gate_decision`: decide, and tell later whether that decision still stands."""

from litmus_pipeline.model.decision import Decision, Reason
from litmus_pipeline.model.errors import DamagedError
from litmus_pipeline.stages import history
from litmus_pipeline.stages.assessment import assess, with_provenance
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.store.root import Store


def decide_evaluation(store: Store, evaluation: Evaluation) -> Decision:
    with evaluation.lock("gate"):
        decision = history.with_earlier_refusals(store, evaluation, _assess_whole(evaluation))
        history.record(store, evaluation, decision)
        evaluation.write_document("decision", decision.to_dict())
    if decision.decision != "halt" and evaluation.is_halted():  # a seed halted meanwhile
        return decide_evaluation(store, evaluation)
    return decision


def current_decision(store: Store, name: str) -> Decision:
    """Worked out again from the store, and given only if the gate decided on exactly these files."""
    try:
        evaluation = store.open(name)
        decision = _assess_whole(evaluation)
        if decision.decision != "halt":
            stored = evaluation.document("decision")
            if stored is None or stored["provenance"]["inputs_sha256"] != decision.provenance.inputs_sha256:
                reason = Reason("stale", _why_stale(evaluation, was_decided=stored is not None))
                return with_provenance(evaluation, Decision(decision="stale", reasons=[reason]))
    except DamagedError as error:
        return Decision(evaluation=name, decision="stale", reasons=[Reason("damaged", str(error))])
    return history.with_earlier_refusals(store, evaluation, decision)


def _assess_whole(evaluation: Evaluation) -> Decision:
    """The assessment, unless it overlooks lost trials.

    A halt stands whatever was lost. So does the block of a source, which may have given those trials again.
    """
    decision = assess(evaluation)
    is_live = "target" in evaluation.frozen.suite
    if decision.decision == "admit" or (decision.decision == "block" and is_live):
        evaluation.refuse_if_trials_are_lost()
    return decision


def _why_stale(evaluation: Evaluation, *, was_decided: bool) -> str:
    if evaluation.intake_was_cut_short():
        return (
            "The source has not been read to its end since it changed. Run the evaluation again under the "
            "same name, and mend whatever it refuses."
        )
    cause = "The evidence has changed since the gate decided" if was_decided else "The gate has not decided"
    return f"{cause}. Run the evaluation again, under the same name."
