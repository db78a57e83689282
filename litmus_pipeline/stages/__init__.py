"""What each Dagster asset does, as plain functions that read from the store and write to it.

    manifest -> delivered_payloads -> verified_trials -> cells -> gate_decision
                                            `-> quarantine

Each asset has the file of its name. Besides those:

    sequence.py       which step of an evaluation runs next, and what a resume does
    assessment.py     the decision that the stored evidence supports
    grounds.py        what is gathered before the first trial: calibrations, reference.py and baseline.py
    intake.py         storing trials that were already run
    rejudging.py      an earlier evaluation's evidence as a source
    another_judge.py  new verdicts for that evidence, if the suite's judge is another
    pruning.py        deleting the old evaluations that nothing needs
"""
