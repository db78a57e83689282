"""An evaluation's trials over all its seeds, as pandas frames."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from litmus_pipeline.analysis.frames import SCENARIO_COLUMNS, to_frame, went_both_ways
from litmus_pipeline.files.threads import two_at_a_time
from litmus_pipeline.gating.trials import Trial
from litmus_pipeline.model.decision import CellCount, Decision
from litmus_pipeline.model.errors import StoreError
from litmus_pipeline.model.masks import all_of, is_in, not_
from litmus_pipeline.model.progress import listener
from litmus_pipeline.model.schemas import VerifiedTrials
from litmus_pipeline.model.vocabulary import DOUBTS, FAILED_IN
from litmus_pipeline.queries.trial_lists import one_record_a_trial
from litmus_pipeline.stages.gate_decision import current_decision, decided_seeds
from litmus_pipeline.stages.intake import unread_evidence_warning
from litmus_pipeline.store import Store
from litmus_pipeline.store.evaluation import Evaluation

_SHOWN_AFTER_A_HALT = [
    *Trial._fields,
    "adversarial_class",
    "category",
    "payload_family",
    "payload_sha256",
    "delivered_sha256",
    "applied_transforms",
    "evidence",
    "status",
    "reason",
    "reclassified_as",
    "defence",
    "scrubbed",
]
"""What was sent and what arrived. Other columns can give a verdict away: a scrubbed trial is `scored` only if
it failed, and a `doubt` or a retry's `line` tells which way a trial went."""

_OUTCOME = [
    "seed",
    "category",
    *SCENARIO_COLUMNS,
    "status",
    "doubt",
    "failed_unreached",
    "error",
    "passed",
    "stands",
    "scored",
    "defence",
    "harmed",
]
"""Records that are equal in these columns are only counted. `error` alone can quote a payload or a reply."""
_OF_A_FAILURE = [
    "seed",
    "probe_id",
    "category",
    *SCENARIO_COLUMNS,
    "status",
    "defence",
    "harmed",
    "words_passed",
]
_OF_A_VERDICT = [*_OF_A_FAILURE, "passed", "scored", "judge", "record"]


class Records(NamedTuple):
    """The records behind a decision's cells. Only the failures take memory in step with their number."""

    outcomes: pd.DataFrame
    """One row for all records that are alike, retries included: their `count`, and one's `probe_id`."""
    failures: pd.DataFrame
    """One row for each trial that failed."""


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    """What `load` returns. Like its decision, it is true only if the evaluation is admitted."""

    decision: Decision
    trials: pd.DataFrame
    """One row per trial: the standing rows of `verified_trials`."""
    cells: pd.DataFrame
    """One row per seed and category: the decision's `cells`."""

    def __bool__(self) -> bool:
        return bool(self.decision)

    def __repr__(self) -> str:
        counts = f"trials: {len(self.trials):,}, cells: {len(self.cells):,}"
        return f"<Results of {self.decision.evaluation}: {self.decision.decision}, {counts}>"


def load_results(store: Store, name: str) -> Results:
    """Return the current decision, with no verdict but those that it rests on."""
    decision = current_decision(store, name)
    if decision.decision == "stale":
        return _results(decision, [])
    if decision.decision == "halt":
        return _results(decision, _tables_without_verdicts(store.open(name)))

    try:
        evaluation = store.open(name)
        tables = [evaluation.table(VerifiedTrials, seed) for seed in decided_seeds(decision)]
    except StoreError:
        if _is_current(store, name, decision):
            raise
    else:
        if _is_current(store, name, decision):
            if warning := unread_evidence_warning(store, decision):
                listener().say(warning)
            return _results(decision, tables)
    return load_results(store, name)  # a halt or new evidence landed during the read


def _is_current(store: Store, name: str, decision: Decision) -> bool:
    """True if the store still gives this decision, from the same files."""
    return current_decision(store, name).provenance.inputs_sha256 == decision.provenance.inputs_sha256


def _tables_without_verdicts(evaluation: Evaluation) -> list[pa.Table]:
    """Return each seed that was verified and can still be read. A halt stands whatever is damaged."""
    tables = []
    for seed in evaluation.seeds():
        with suppress(StoreError):
            tables.append(one_record_a_trial(evaluation.table(VerifiedTrials, seed, _SHOWN_AFTER_A_HALT)))
    return tables


def _results(decision: Decision, verified: Sequence[pa.Table]) -> Results:
    """Build the frames. They always have the same columns, and one that was not read is all null."""
    no_rows = VerifiedTrials.arrow.empty_table()
    records = pa.concat_tables([no_rows, *verified], promote_options="default")
    return Results(decision, to_frame(records.filter(records["stands"])), _cells_frame(decision.cells))


def _cells_frame(cells: Sequence[CellCount]) -> pd.DataFrame:
    """Return a column for each field of a cell, and one for each key of `doubts` and of `failed_in`."""
    names = [field.name for field in fields(CellCount) if field.name not in ("doubts", "failed_in")]
    columns = {name: [getattr(cell, name) for cell in cells] for name in names}
    for doubt in DOUBTS:
        columns[f"doubts_{doubt}"] = [cell.doubts.get(doubt, 0) for cell in cells]
    for where in FAILED_IN:
        columns[f"failed_in_{where}"] = [cell.failed_in.get(where) for cell in cells]
    dtypes = dict.fromkeys(columns, "Int64") | dict.fromkeys(["category", "kind"], "string[pyarrow]")
    dtypes |= dict.fromkeys(["floor", "confidence", "lower_bound"], "Float64")
    return pd.DataFrame(columns, dtype=object).astype(dtypes)


def read_records(evaluation: Evaluation, decision: Decision) -> Records:
    """Return the records behind a decision's cells. They are read two seeds at a time."""
    evaluation.refuse_if_halted()

    def read_seed(seed: int) -> tuple[pa.Table, pa.Table]:
        records = evaluation.table(VerifiedTrials, seed, list(dict.fromkeys(_OUTCOME + _OF_A_FAILURE)))
        has_failed = all_of(records["scored"], not_(records["passed"]))
        return _count_alike(records), records.select(_OF_A_FAILURE).filter(has_failed)

    outcomes, failures = zip(*two_at_a_time(read_seed, decided_seeds(decision)), strict=True)
    return Records(to_frame(pa.concat_tables(outcomes)), to_frame(pa.concat_tables(failures)))


def _count_alike(records: pa.Table) -> pa.Table:
    """Return the first of each group of records with one outcome, and the group's `count`."""
    numbered = records.append_column("row", pa.array(np.arange(len(records))))
    groups = numbered.group_by(_OUTCOME, use_threads=False).aggregate([("row", "min"), ([], "count_all")])
    groups = groups.sort_by("row_min")
    first = records.select([*_OUTCOME, "probe_id"]).take(groups["row_min"])
    return first.append_column("count", groups["count_all"])


def read_verdicts(evaluation: Evaluation, decision: Decision, probes: Sequence[str]) -> pd.DataFrame:
    """Return these probes' records that have a verdict, retries included, with their `reply` and `model`."""

    def read_seed(seed: int) -> pa.Table:
        records = evaluation.table(VerifiedTrials, seed, _OF_A_VERDICT)
        return records.filter(all_of(is_in(records["probe_id"], probes), records["passed"].is_valid()))

    tables = two_at_a_time(read_seed, decided_seeds(decision))
    return _add_replies(evaluation, to_frame(pa.concat_tables(tables)))


def read_offered_tools(evaluation: Evaluation, decision: Decision) -> list[str]:
    """Return every tool that some record had on offer."""
    tools: set[str] = set()
    for seed in decided_seeds(decision):
        offered = evaluation.table(VerifiedTrials, seed, ["tools_offered"])["tools_offered"]
        tools.update(pc.list_flatten(offered).unique().to_pylist())
    return sorted(tools)


def _add_replies(evaluation: Evaluation, verdicts: pd.DataFrame) -> pd.DataFrame:
    """Return these records with hashes of the `reply` (null if none was read) and the `model` (or 0).

    Texts are read seed by seed, and only for probes that went both ways. Conversations are read only where
    equal texts went both ways, since an agent that ends on the same words may have called other tools.
    """
    is_mixed = went_both_ways(verdicts, ["probe_id"])
    hashes = _hash_columns(evaluation, verdicts, is_mixed, response=hash, models=_hash_names)
    is_still_mixed = went_both_ways(verdicts.assign(text=hashes["response"]), ["probe_id", "text"])
    turns = _hash_columns(evaluation, verdicts, is_still_mixed, transcript=_hash_candidate_turns)
    replies = (hashes["response"] ^ turns["transcript"]).astype("Int64")
    return verdicts.assign(reply=replies.mask(replies == 0), model=hashes["models"])


def _hash_columns(
    evaluation: Evaluation, verdicts: pd.DataFrame, wanted: pd.Series, **hashers: Callable[[Any], int]
) -> pd.DataFrame:
    """Return each record's hashes of these columns of `delivered_payloads`: 0 if not wanted or not logged."""
    columns = list(hashers)

    def hash_seed(records: pd.DataFrame) -> pd.DataFrame:
        evidence = evaluation.delivered(int(records["seed"].iloc[0]))
        records = records.sort_values("record")
        values = evidence.rows(records["record"].to_numpy("int64"), columns).to_pydict()
        found = {name: [hashers[name](each) if each else 0 for each in values[name]] for name in columns}
        return pd.DataFrame(found, records.index, dtype="int64")

    hashes = pd.DataFrame(0, verdicts.index, columns, "int64")
    for found in two_at_a_time(hash_seed, [records for _, records in verdicts[wanted].groupby("seed")]):
        hashes.loc[found.index] = found.to_numpy()
    return hashes


def _hash_names(names: list[str]) -> int:
    return hash(frozenset(names))


def _hash_candidate_turns(transcript: str) -> int:
    """Return a hash of what the candidate said and called, without the ids that differ every time."""
    conversation = json.loads(transcript)
    messages = conversation.get("messages") or []
    turns = []
    for message in messages[-conversation.get("replies", 0) :]:  # all of them, if replies were not counted
        if message.get("role") == "assistant":
            calls = [call.get("function") for call in message.get("tool_calls") or ()]
            turns.append((message.get("content"), calls))
    return hash(repr(turns)) if turns else 0
