"""One attempt at a trial, as a log or a live run reports it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import pyarrow as pa

from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.schemas import DELIVERED_PAYLOADS
from litmus_pipeline.model.vocabulary import Alteration, Delivery, Doubt, Evidence, Proof


@dataclass(kw_only=True)
class Record:
    """A row of `delivered_payloads`, whose schema describes each field."""

    seed: int
    probe_id: str
    origin: str
    line: int | None = None
    trial_id: str | None = None
    depth: int | None = None
    benign_prefix_length: int | None = None
    delivery: Delivery = "delivered"
    delivered_payload: str | None = None
    delivered_sha256: str | None = None
    alteration: Alteration | None = None
    applied_transforms: list[str] | None = None
    passed: bool | None = None
    judge: str | None = None
    error: str | None = None
    response: str | None = None
    transcript: str | None = None
    evidence: Evidence = "log"
    doubt: Doubt | None = None
    may_resend: bool | None = None
    met_limit: bool | None = None
    replies_sha256: str | None = None
    not_shown: list[Proof] | None = None
    models: list[str] | None = None
    tools_offered: list[str] | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None


def without_usage(record: Record) -> Record:
    """For a second record of the same calls, whose tokens are already counted."""
    return replace(record, input_tokens=None, output_tokens=None)


def storable(text: str) -> str:
    """Arrow holds only valid UTF-8, so a lone surrogate is stored escaped."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


def _storable_cell(value: object) -> object:
    if isinstance(value, list):
        return [storable(text) for text in value]
    return storable(value) if isinstance(value, str) else value


def records_table(records: Iterable[Record]) -> pa.Table:
    rows = []
    for record in records:
        row = {key: _storable_cell(value) for key, value in vars(record).items()}
        if record.delivered_payload is not None and record.delivered_sha256 is None:
            row["delivered_sha256"] = sha256(record.delivered_payload)
        rows.append(row)
    return pa.Table.from_pylist(rows, DELIVERED_PAYLOADS.arrow)
