"""Reading a file's next batch on a second thread, while the caller works on the last one."""

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import TypeVar

_Batch = TypeVar("_Batch")


def read_ahead(batches: Generator[_Batch, None, None]) -> Iterator[_Batch]:
    """Yield the batches in order. An error in reading one is raised when the caller asks for that one."""
    with closing(batches), ThreadPoolExecutor(1) as thread:
        following = thread.submit(next, batches, None)
        while (batch := following.result()) is not None:
            following = thread.submit(next, batches, None)
            yield batch
