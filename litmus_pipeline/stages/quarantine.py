"""The `quarantine` asset: one seed's scrubbed records, for people to read. No rule reads this table."""

import pyarrow as pa

from litmus_pipeline.model.schemas import Quarantine, VerifiedTrials
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.verification.statuses import quarantine_table


def write_quarantine(evaluation: Evaluation, seed: int) -> pa.Table:
    """Write and return the seed's scrubbed records, each with its payload and what arrived instead."""
    evidence = evaluation.delivered(seed)
    if not evidence.parts:
        return Quarantine.arrow.empty_table()
    inputs = evaluation.inputs(evidence)
    verified = evaluation.table_file(VerifiedTrials, seed, inputs)
    texts = evidence.table(["delivered_payload"])["delivered_payload"]
    table = quarantine_table(verified.table(VerifiedTrials), texts, evaluation.manifest())
    evaluation.write_table(Quarantine, seed, table, inputs | {VerifiedTrials.name: verified.digest})
    return table
