"""What every source looks like to the pipeline."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Protocol

import pyarrow as pa


@dataclass(frozen=True)
class SourceSummary:
    """What a source says of itself as a whole."""

    manifest: pa.Table
    """The one that it was given, or else its own account of what it meant to send."""
    model: str | None = None
    notes: list[str] = field(default_factory=list)
    planned_seeds: range = range(0)
    """Those that the harness set out to run. They join the gate set, with trials or without."""
    tested: str = ""
    """When its oldest trial ran, in ISO 8601 and UTC. Empty if it does not say."""


class Reader(Protocol):
    def batches(self) -> Iterator[pa.Table]:
        """`delivered_payloads`, in batches of bounded size. Each probe is one of the account's manifest."""

    def account(self) -> SourceSummary:
        """Known once the batches have been read."""
