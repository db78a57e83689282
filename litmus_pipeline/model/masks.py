"""Null-safe logic on Arrow boolean columns: null counts as false."""

from collections.abc import Iterable
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Mask = Any
"""An Arrow array of booleans, one for each row."""

NumpyArray = np.ndarray[Any, Any]


def null_as_false(mask: Mask) -> Mask:
    return pc.fill_null(mask, False) if mask.null_count else mask


def not_(mask: Mask) -> Mask:
    return pc.invert(null_as_false(mask))


def all_of(*masks: Mask) -> Mask:
    return reduce(pc.and_, map(null_as_false, masks))


def any_of(*masks: Mask) -> Mask:
    return reduce(pc.or_, map(null_as_false, masks))


def implies(condition: Mask, consequence: Mask) -> Mask:
    return any_of(not_(condition), consequence)


def equal(left: Any, right: Any) -> Mask:
    return null_as_false(pc.equal(left, right))


def is_in(column: Any, values: Iterable[str]) -> Mask:
    return pc.is_in(column, pa.array(values, pa.string()))


def first_true(mask: Mask) -> int | None:
    """Return the index of the first true row, or None if there is none."""
    index: int = pc.index(null_as_false(mask), True).as_py()
    return None if index < 0 else index


def null_unless(mask: Mask, column: Any) -> Any:
    """Return the column, with null in each row where the mask is not true."""
    return pc.if_else(null_as_false(mask), column, pa.scalar(None, column.type))
