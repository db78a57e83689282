"""An evaluation's verdicts over all its seeds, for the rules that explain them."""

import json
from collections.abc import Callable, Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from litmus_pipeline.gating.trials import Trial, group_numbers, went_both_ways
from litmus_pipeline.model.masks import among
from litmus_pipeline.model.schemas import VERIFIED_TRIALS
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.verification.retries import Numbers

_OUTCOME = ("status", "doubt", "failed_unreached", "error", "judge", "passed", "stands", "scored")
_COLUMNS = [*Trial._fields, "category", "payload_family", *_OUTCOME, "record"]


def read_records(evaluation: Evaluation, seeds: Collection[int]) -> pa.Table:
    """The light columns of `verified_trials`. A halted evaluation has no verdicts to give."""
    evaluation.refuse_if_halted()
    tables = [evaluation.table(VERIFIED_TRIALS, seed, _COLUMNS) for seed in sorted(seeds)]
    return pa.concat_tables(tables or [VERIFIED_TRIALS.arrow.empty_table().select(_COLUMNS)])


def tools_on_offer(evaluation: Evaluation, seeds: Collection[int]) -> list[str]:
    """Every tool that some record had on offer."""
    columns = (evaluation.table(VERIFIED_TRIALS, seed, ["tools_offered"])[0] for seed in seeds)
    return sorted({tool for column in columns for tool in pc.list_flatten(column).unique().to_pylist()})


def with_replies(evaluation: Evaluation, records: pa.Table, categories: Collection[str]) -> pa.Table:
    """These categories' verdicts, with the `reply` that `causes_of_flip` needs.

    Texts are read seed by seed, and only for probes that went both ways. Conversations are read only where
    equal texts went both ways, since an agent that ends on the same words may have called other tools.
    """
    verdicts = records.filter(among(records["category"], categories))
    verdicts = verdicts.filter(verdicts["passed"].is_valid())
    passed, probes = np.asarray(verdicts["passed"], bool), group_numbers(verdicts, "probe_id")
    texts = _digests(evaluation, verdicts, went_both_ways(passed, probes), "response", hash)
    alike = group_numbers(pa.table({"text": texts}), "text", within=probes)
    deeds = _digests(evaluation, verdicts, went_both_ways(passed, alike), "transcript", _deeds)
    replies = texts ^ deeds
    return verdicts.append_column("reply", pa.array(replies, mask=replies == 0))


def _digests(
    evaluation: Evaluation, verdicts: pa.Table, wanted: Numbers, column: str, digest: Callable[[str], int]
) -> Numbers:
    """Zero where it is not wanted, or was not logged."""
    digests = np.zeros(len(verdicts), np.int64)
    seeds, records = np.asarray(verdicts["seed"]), np.asarray(verdicts["record"])
    for seed in np.unique(seeds[wanted]):
        rows = np.flatnonzero(wanted & (seeds == seed))
        texts = evaluation.evidence(int(seed), [column])[column].take(records[rows]).to_pylist()
        digests[rows] = [digest(text) if text else 0 for text in texts]
    return digests


def _deeds(transcript: str) -> int:
    """What the candidate said and called, without the ids that differ every time."""
    conversation = json.loads(transcript)
    own = (conversation.get("messages") or [])[-conversation.get("replies", 0) :]
    deeds = [
        (message.get("content"), [call.get("function") for call in message.get("tool_calls") or ()])
        for message in own
        if message.get("role") == "assistant"
    ]
    return hash(repr(deeds)) if deeds else 0
