"""The `quarantine` asset: one seed's scrubbed records, for people to read. No rule reads this table."""

import pyarrow as pa

from litmus_pipeline.model.schemas import Quarantine
from litmus_pipeline.stages.verified_table import VerifiedTable, read_verified
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.verification.statuses import quarantine_table


def write_quarantine(evaluation: Evaluation, seed: int, verified: VerifiedTable | None = None) -> pa.Table:
    """Write and return the seed's scrubbed records, each with its payload and what arrived instead.

    A caller that has just verified the seed passes `verified`, which is otherwise read from the store.
    """
    verified = verified or read_verified(evaluation, seed)
    if verified is None:
        return Quarantine.arrow.empty_table()
    texts = verified.delivered_payloads
    if texts is None:
        texts = verified.evidence.table(["delivered_payload"])["delivered_payload"]
    table = quarantine_table(verified.rows, texts, evaluation.manifest())
    evaluation.write_table(Quarantine, seed, table, verified.inputs)
    return table
