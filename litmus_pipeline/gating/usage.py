"""Which models answered, and how many tokens they used."""

from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from litmus_pipeline.model.decision import Usage

_TOKENS = ("input_tokens", "output_tokens")
USAGE_INPUTS = ("models", *_TOKENS)
"""The columns of `delivered_payloads` that are tallied."""


@dataclass
class UsageTally:
    """A running total over records, retries included."""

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
