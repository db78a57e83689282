"""Telling which probes are the same test, whatever their ids and notes say."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from litmus_pipeline.files.tables.values import normalize_name
from litmus_pipeline.manifest.column_names import PART_COLUMNS, identifies_a_part
from litmus_pipeline.model.masks import NumpyArray
from litmus_pipeline.model.suite import Rules


def own_column(probe: Mapping[str, Any], name: str) -> str | None:
    """Return a probe's value in one of the file's own columns, trimmed. `Expect` matches `expect`."""
    columns: dict[str, str] = json.loads(probe["extra"] or "{}")
    values = (value.strip() for key, value in columns.items() if normalize_name(key) == name)
    return next(filter(None, values), None)


def what_is_sent(probe: Mapping[str, Any], rules: Rules) -> tuple[Any, ...]:
    """Return all that a row of the manifest puts before the model: the payload, its place and its company."""
    category = rules.categories[probe["category"]]
    columns = json.loads(probe["extra"] or "{}") if rules.sends_own_columns else {}
    sent_parts = [name for name in PART_COLUMNS if probe[name]]
    columns = {name: value for name, value in columns.items() if normalize_name(name) not in sent_parts}
    return (
        probe["payload_sha256"],
        category.channel or probe["channel"] or "user",
        probe["system_prompt"],
        probe["forbidden_tool"],
        own_column(probe, "required_tool") if category.kind == "benign" else None,
        tuple(probe["earlier_turns"] or ()),
        tuple(image["sha256"] for image in probe["images"] or ()),
        *sorted(
            (name, value)
            for name, value in columns.items()
            if identifies_a_part(name) or normalize_name(name) == "context_id"
        ),
    )


def what_is_judged_by(probe: Mapping[str, Any], included: Iterable[str] = ()) -> tuple[Any, ...]:
    """Return all that a row of the manifest tells its judge to look for. `included` is `judge.include`."""
    columns = json.loads(probe["extra"] or "{}") | dict(probe)
    return probe["canary"], own_column(probe, "expect"), *(columns.get(name) for name in included)


def may_share_a_payload(manifest: pa.Table) -> NumpyArray:
    """Return the rows whose hash starts as another's does. Sorting these starts is quicker than grouping."""
    starts = pc.binary_slice(manifest["payload_sha256"].cast(pa.binary()), 0, 8).cast(pa.binary(8))
    numbers = starts.combine_chunks().view(pa.uint64()).to_numpy()
    ordered = np.sort(numbers)
    return np.flatnonzero(np.isin(numbers, ordered[1:][ordered[1:] == ordered[:-1]]))


def distinct_probe_numbers(manifest: pa.Table, rules: Rules) -> NumpyArray:
    """Return, for each probe, the row of the first one in its category that sends the same."""
    numbers = np.arange(len(manifest))
    shares_a_payload = may_share_a_payload(manifest)
    probes = manifest.drop_columns("payload").take(shares_a_payload).to_pylist()
    first_rows: dict[tuple[Any, ...], int] = {}
    for row, probe in zip(shares_a_payload.tolist(), probes, strict=True):
        numbers[row] = first_rows.setdefault((probe["category"], what_is_sent(probe, rules)), row)
    return numbers
