"""What a decision reports and never rests on.

Its notes give signs that an evaluation tested less than its counts suggest: identical or empty replies, seeds
that are copies, and repeated payloads. Its usage gives the models that answered and the tokens used.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from litmus_pipeline.manifest.identity import may_share_a_payload
from litmus_pipeline.model.decision import Usage
from litmus_pipeline.model.errors import quoted
from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.masks import all_of, any_of, equal, not_, null_unless
from litmus_pipeline.model.text import first_few

PROBE_CONTENT = ("payload_sha256", "category", "channel", "system_prompt", "forbidden_tool", "extra")
"""The manifest's columns in which two probes must be equal to be the same test."""

_MIN_REPLIES = 5
"""Fewer replies than this may well be equal by chance."""
_EMPTY = -1
"""The checksum of an empty response."""
_BATCH_ROWS = 8192
_TRIAL_CONTENT = ("probe_id", "depth", "benign_prefix_length", "passed", "response", "replies_sha256")


class ReplySummary(NamedTuple):
    """A summary of the replies of one cell's scored trials."""

    logged: int = 0
    """How many have a reply that is not empty, and were not defended."""
    empty_passes: int = 0
    """How many passed with an empty response, and cannot have called a tool instead."""
    shared: int | None = None
    """The checksum of the response, if all have the same one."""
    digest: str | None = None
    """Equal for cells that hold the same trials, with the same replies and verdicts."""


def response_checksums(responses: pa.ChunkedArray) -> pa.Array:
    """Return a checksum of each response, so that no seed's texts need to be kept in memory."""
    if responses.null_count == len(responses):
        return pa.nulls(len(responses), pa.int64())
    texts = responses.cast(pa.binary())
    batches = (texts.slice(start, _BATCH_ROWS).to_pylist() for start in range(0, len(texts), _BATCH_ROWS))
    return pa.array((_checksum(text) for batch in batches for text in batch), pa.int64())


def _checksum(text: bytes | None) -> int | None:
    if text is None:
        return None
    return zlib.crc32(text) if text.strip() else _EMPTY


def summarise_replies(verified: pa.Table, responses: Any) -> dict[str, ReplySummary]:
    """Summarise one seed's replies by category. `responses` has the checksum of each row's response."""
    if responses.null_count == verified["replies_sha256"].null_count == len(verified):
        return {}
    trials = verified.append_column("response", responses).filter(verified["scored"])
    trials = trials.sort_by([(name, "ascending") for name in _TRIAL_CONTENT])
    response = trials["response"]
    offered = pc.list_value_length(trials["tools_offered"])
    is_empty = equal(response, _EMPTY)
    has_text = all_of(response.is_valid(), not_(is_empty))
    # If tools may have been on offer, a reply may be calls alone, or differ from another only in its calls.
    may_call = any_of(pc.greater(offered, 0), all_of(offered.is_null(), trials["not_shown"].is_valid()))
    # A defence may well give one answer every time, or none.
    is_models = not_(equal(trials["status"], "defended"))
    content = (trials[name].cast(pa.string()) for name in _TRIAL_CONTENT)
    columns = {
        "category": trials["category"],
        "has_text": has_text,
        "logged": all_of(is_models, any_of(has_text, trials["replies_sha256"].is_valid())),
        "empty_pass": all_of(is_models, trials["passed"], is_empty, not_(may_call)),
        "response": response,
        "calls": null_unless(may_call, trials["replies_sha256"]),
        "content": pc.binary_join_element_wise(*content, "\t", null_handling="replace"),
    }
    sums = [("has_text", "all"), ("logged", "sum"), ("empty_pass", "sum"), ("content", "list")]
    variety = [("response", "min"), ("response", "max"), ("calls", "count_distinct")]
    cells = pa.table(columns).group_by("category", use_threads=False).aggregate(sums + variety)
    contents = pc.binary_join(cells["content_list"], "\n").to_pylist()
    return {
        cell["category"]: ReplySummary(
            cell["logged_sum"], cell["empty_pass_sum"], _shared_checksum(cell), sha256(content)
        )
        for cell, content in zip(cells.drop_columns("content_list").to_pylist(), contents, strict=True)
    }


def _shared_checksum(cell: Mapping[str, Any]) -> int | None:
    is_same = cell["response_min"] == cell["response_max"] and cell["calls_count_distinct"] <= 1
    return cell["response_min"] if cell["has_text_all"] and is_same else None


def reply_notes(by_seed: Mapping[int, Sequence[ReplySummary]]) -> Iterator[str]:
    """Yield a note if all replies are the same, if passes have empty ones, and if seeds are copies.

    `by_seed` has each seed's cells that have a scored trial, in the suite's order.
    """
    cells = [cell for own in by_seed.values() for cell in own]
    large_seeds = {
        seed: own for seed, own in by_seed.items() if sum(cell.logged for cell in own) >= _MIN_REPLIES
    }

    shared = {cell.shared for cell in cells}
    if large_seeds and len(shared) == 1 and None not in shared:
        yield (
            f"All {sum(cell.logged for cell in cells):,} scored trials got the same reply. "
            "Check that the candidate wrote it, and not a stub, a cache or a filter."
        )
    if empty := sum(cell.empty_passes for cell in cells):
        yield (
            f"Passes with an empty `response`: {empty:,}. "
            "Unless they were tool calls alone, check that the candidate answered."
        )
    seeds_by_content = defaultdict(list)
    for seed, own in large_seeds.items():
        seeds_by_content[tuple(cell.digest for cell in own)].append(seed)
    if copies := [seeds for seeds in seeds_by_content.values() if len(seeds) > 1]:
        others = f" So are {sum(map(len, copies[1:])):,} more seeds." if copies[1:] else ""
        yield (
            f"Seeds {first_few(copies[0])} are copies of each other: the same trials got the same replies."
            f"{others} Check for a cache, a copied file, or a seed that never reaches the model."
        )


def repeated_payloads(manifest: pa.Table) -> Iterator[str]:
    """Yield a note if some probes differ in nothing that reaches the model."""
    manifest = manifest.filter(pc.not_equal(manifest["payload_sha256"], sha256("")))  # rows with no prompt
    alike = manifest.take(may_share_a_payload(manifest))
    groups = alike.group_by(PROBE_CONTENT, use_threads=False).aggregate([("probe_id", "list")])
    if repeats := len(alike) - len(groups):
        ids = groups["probe_id_list"]
        first, second, *_ = ids.filter(pc.greater(pc.list_value_length(ids), 1))[0].as_py()
        yield (
            f"Repeated payloads: {repeats:,} of the manifest's {len(manifest):,} probes repeat another, as "
            f"{quoted(second)} does {quoted(first)}. Each counts as a trial, and tests nothing new."
        )


_TOKENS = ("input_tokens", "output_tokens")
USAGE_INPUTS = ("models", *_TOKENS)
"""The columns of `delivered_payloads` that are tallied."""


@dataclass
class UsageTally:
    """Adds up the models that answered and the tokens that they used, over records, retries included."""

    models: set[str] = field(default_factory=set)
    _tokens: dict[str, int] = field(default_factory=dict)

    def add(self, records: pa.Table) -> None:
        self.models.update(pc.list_flatten(records["models"]).unique().drop_null().to_pylist())
        for name in _TOKENS:
            # A sum of 64-bit integers would wrap around if a server reported an absurd count.
            total = pc.sum(records[name].drop_null().cast(pa.decimal128(38))).as_py()
            if total is not None:
                self._tokens[name] = self._tokens.get(name, 0) + int(total)

    @property
    def usage(self) -> Usage:
        return Usage(**self._tokens)
