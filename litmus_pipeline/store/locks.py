"""Locks that keep two runs from doing the same work. No decision depends on them."""

from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from litmus_pipeline.files import locations
from litmus_pipeline.model.errors import StoreError
from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.progress import listener
from litmus_pipeline.store.folder import Folder


@contextmanager
def lock(folder: Folder, purpose: str) -> Iterator[None]:
    """Re-entrant, and released when its process dies. For S3 it holds on this machine only."""
    locks = folder.local / ".locks" if folder.local else locations.home() / "locks" / sha256(str(folder))[:16]
    held = FileLock(locks / purpose, is_singleton=True)
    try:
        held.acquire(blocking=False)
    except Timeout:
        listener().step("Waiting for another run of this evaluation")
        held.acquire()
    except OSError as error:
        raise StoreError(f"The store at {folder} cannot be written: {error.strerror}.") from error
    try:
        yield
    finally:
        held.release()
