"""Grouping a stream into batches that are worth working on, and small enough to hold."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

_Item = TypeVar("_Item")


def batched_by_size(
    items: Iterable[_Item], size_of: Callable[[_Item], int], limit: int
) -> Iterator[list[_Item]]:
    """Yield the items in order. Each batch but the last ends with the item that takes it over the limit."""
    batch: list[_Item] = []
    size = 0
    for item in items:
        batch.append(item)
        size += size_of(item)
        if size > limit:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
