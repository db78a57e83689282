"""Getting the next batch of a file on a second thread."""

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from contextvars import copy_context
from typing import TypeVar

_Batch = TypeVar("_Batch")


def read_ahead(batches: Generator[_Batch, None, None]) -> Iterator[_Batch]:
    """Yield the batches in order, getting each while the caller works on the one before.

    An error in getting one is raised when the caller asks for that one.
    """
    context = copy_context()  # it holds the listener that messages go to

    def next_batch() -> _Batch | None:
        return context.run(lambda: next(batches, None))

    with closing(batches), ThreadPoolExecutor(1) as thread:
        following = thread.submit(next_batch)
        while (batch := following.result()) is not None:
            following = thread.submit(next_batch)
            yield batch
