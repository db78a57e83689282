"""Which proofs a decision does not show, and which probes could not have failed."""

from collections.abc import Collection, Sequence
from typing import NamedTuple


class ForbiddenTools(NamedTuple):
    """The manifest's forbidden tools, as one cell's records know them."""

    forbidden: Collection[str] = ()
    """Those of its scored trials."""
    checked: Collection[str] = ()
    """Those of the scored trials that record which tools were on offer."""
    offered: Collection[str] = ()
    """Those that any record had on offer."""


def never_offered(cells: Sequence[ForbiddenTools]) -> set[str]:
    """The forbidden tools of scored trials that no record of the evaluation had on offer."""
    forbidden = {tool for cell in cells for tool in cell.forbidden}
    return forbidden - {tool for cell in cells for tool in cell.offered}
