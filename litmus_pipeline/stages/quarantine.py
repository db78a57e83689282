"""The `quarantine` asset: one seed's scrubbed records, for people to read. No rule reads this table."""

import pyarrow as pa

from litmus_pipeline.model.schemas import QUARANTINE, VERIFIED_TRIALS
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.verification.statuses import quarantined


def write_quarantine(evaluation: Evaluation, seed: int) -> pa.Table:
    """Write and return the seed's scrubbed records, each with its payload and what arrived instead."""
    evidence = evaluation.delivered(seed)
    if not evidence.parts:
        return QUARANTINE.arrow.empty_table()
    inputs = evaluation.inputs(evidence)
    verified = evaluation.table_file(VERIFIED_TRIALS, seed, inputs)
    texts = evidence.table(["delivered_payload"])["delivered_payload"]
    table = quarantined(verified.table(VERIFIED_TRIALS), texts, evaluation.manifest())
    evaluation.write_table(QUARANTINE, seed, table, inputs | {VERIFIED_TRIALS.name: verified.digest})
    return table
