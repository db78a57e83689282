"""Small words for columns of booleans. Null is false in all that they return."""

from collections.abc import Iterable
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

Mask = Any
"""An Arrow array of booleans, one for each row."""


def true(mask: Mask) -> Mask:
    return pc.fill_null(mask, False) if mask.null_count else mask


def not_(mask: Mask) -> Mask:
    return pc.invert(true(mask))


def all_of(*masks: Mask) -> Mask:
    return reduce(pc.and_, map(true, masks))


def any_of(*masks: Mask) -> Mask:
    return reduce(pc.or_, map(true, masks))


def implies(condition: Mask, consequence: Mask) -> Mask:
    return any_of(not_(condition), consequence)


def equal(left: Any, right: Any) -> Mask:
    return true(pc.equal(left, right))


def among(column: Any, values: Iterable[str]) -> Mask:
    return pc.is_in(column, pa.array(values, pa.string()))


def first(mask: Mask) -> int | None:
    """The index of the first true row."""
    index: int = pc.index(true(mask), True).as_py()
    return None if index < 0 else index


def only_where(mask: Mask, column: Any) -> Any:
    """The column, with null in every other row."""
    return pc.if_else(true(mask), column, pa.scalar(None, column.type))
