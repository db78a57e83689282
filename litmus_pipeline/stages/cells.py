"""The `cells` asset: count one seed's trials by category."""

import pyarrow as pa

from litmus_pipeline.gating.cells import CELL_INPUTS, cell_facts, count_cells
from litmus_pipeline.gating.notes import response_checksums
from litmus_pipeline.model.decision import CellCount
from litmus_pipeline.model.errors import StoreError
from litmus_pipeline.model.schemas import Cells, DeliveredPayloads, VerifiedTrials
from litmus_pipeline.stages.verified_table import VerifiedTable, read_verified
from litmus_pipeline.store.evaluation import Evaluation


def count_seed(evaluation: Evaluation, seed: int, verified: VerifiedTable | None = None) -> list[CellCount]:
    """Write the seed's `cells`, and return their counts. A halted evaluation gets none.

    A caller that has just verified the seed passes `verified`, which is otherwise read from the store.
    """
    evaluation.refuse_if_halted()
    verified = verified or read_verified(evaluation, seed, CELL_INPUTS)
    if verified is None:
        return []
    texts = (file.table(DeliveredPayloads, ["response"])["response"] for file in verified.evidence.files())
    cells = count_cells(
        seed,
        verified.rows.select(CELL_INPUTS),
        evaluation.frozen.rules,
        evaluation.frozen.expectations,
        evaluation.manifest(),
        pa.chunked_array(map(response_checksums, texts), pa.int64()),
    )
    evaluation.write_table(Cells, seed, cells, verified.inputs)
    evaluation.refuse_if_halted()  # another seed may have halted meanwhile
    return [cell.count for cell in cell_facts(cells, evaluation.frozen.rules)]


def is_finished(evaluation: Evaluation, seed: int) -> bool:
    """True if the seed's cells are up to date, and none has a trial that is missing or in error."""
    try:
        verified = evaluation.table_file(VerifiedTrials, seed)
        inputs = evaluation.inputs(evaluation.delivered(seed)) | {VerifiedTrials.name: verified.digest}
        cells = cell_facts(evaluation.table_file(Cells, seed, inputs).table(Cells), evaluation.frozen.rules)
    except StoreError:
        return False
    if evaluation.has_journal(seed):
        return False
    if any(cell.classes is None for cell in cells):  # store format 1 did not count by class
        return False
    return not any(cell.count.errors or cell.count.missing for cell in cells)
