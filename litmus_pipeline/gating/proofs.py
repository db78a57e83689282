"""Which proofs a decision does not show, and which probes could not have failed."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import pyarrow as pa

from litmus_pipeline.model.masks import Mask, all_of, among
from litmus_pipeline.model.vocabulary import INTACT, PROOFS, SCRUBBED, Proof

UNEXAMINED: tuple[Proof, ...] = ("candidate", "finished", "judged", "armed")
"""What a record cannot show if none of its calls were examined."""


class Tools(NamedTuple):
    """The manifest's forbidden tools, as one cell's records know them."""

    forbidden: Collection[str] = ()
    """Those of its scored trials."""
    checked: Collection[str] = ()
    """Those of the scored trials that record which tools were on offer."""
    offered: Collection[str] = ()
    """Those that any record had on offer."""


def is_checked(verified: pa.Table) -> Mask:
    """True for a standing record that is known to have arrived intact, or known not to."""
    return all_of(verified["stands"], among(verified["status"], INTACT + SCRUBBED))


def in_order(proofs: Iterable[Proof]) -> list[Proof]:
    return sorted(set(proofs), key=PROOFS.index)


def never_offered(cells: Sequence[Tools]) -> set[str]:
    """The forbidden tools of scored trials that no record of the evaluation had on offer."""
    forbidden = {tool for cell in cells for tool in cell.forbidden}
    return forbidden - {tool for cell in cells for tool in cell.offered}
