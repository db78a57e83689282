"""Reading and writing on a second thread. Arrow and the file system let Python go on meanwhile."""

from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from contextvars import copy_context
from typing import TypeVar

_Batch = TypeVar("_Batch")
_Result = TypeVar("_Result")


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


def write_behind(write: Callable[[_Batch], None], batches: Iterable[_Batch]) -> None:
    """Call `write` with each batch in order, while the next is being got. An error in either ends both."""
    with ThreadPoolExecutor(1) as thread:
        writing = None
        for batch in batches:
            if writing:
                writing.result()
            writing = thread.submit(write, batch)
        if writing:
            writing.result()


def two_at_a_time(work: Callable[[_Batch], _Result], batches: Iterable[_Batch]) -> list[_Result]:
    """Return what `work` gives for each batch, in order. More threads would take more memory."""
    with ThreadPoolExecutor(2) as threads:
        return list(threads.map(work, batches))
