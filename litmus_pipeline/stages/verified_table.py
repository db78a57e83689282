"""A seed's `verified_trials`, as `quarantine` and `cells` take it."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from litmus_pipeline.model.schemas import VerifiedTrials
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.store.evidence import SeedEvidence


class VerifiedTable(NamedTuple):
    """The table, with the evidence that it was made from."""

    rows: pa.Table
    evidence: SeedEvidence
    inputs: dict[str, str]
    """The digests that a table made from this one must name, so that it goes stale with either."""
    delivered_payloads: pa.ChunkedArray | None = None
    """The evidence's column `delivered_payload`, if it has been read already."""


def read_verified(
    evaluation: Evaluation, seed: int, columns: Sequence[str] | None = None
) -> VerifiedTable | None:
    """Read the stored table, or raise StaleError. None if the seed has no records."""
    evidence = evaluation.delivered(seed)
    if not evidence.parts:
        return None
    inputs = evaluation.inputs(evidence)
    file = evaluation.table_file(VerifiedTrials, seed, inputs)
    return VerifiedTable(
        file.table(VerifiedTrials, columns), evidence, inputs | {VerifiedTrials.name: file.digest}
    )
