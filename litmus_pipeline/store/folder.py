"""The store's file operations, which are the same on disk and on S3."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self
from uuid import uuid4

import fsspec
from filelock import FileLock, Timeout

from litmus_pipeline.files import locations
from litmus_pipeline.model.errors import InputError, StoreError, quoted
from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.progress import listener


class Folder:
    """A folder on disk or S3. A write is whole or absent, and any failure is raised as StoreError."""

    def __init__(
        self, filesystem: Any, path: str, local: Path | None, before_change: Callable[[], None] = lambda: None
    ) -> None:
        self._fs = filesystem
        self._path = path
        self._before_change = before_change
        self.local = local
        """The folder's path on this machine, or None on S3."""

    @classmethod
    def at(cls, location: str) -> Self:
        """Return the folder at a local path, or at `s3://BUCKET/PREFIX`."""
        scheme, is_url, path = location.partition("://")
        if not is_url:
            local = Path(location).expanduser().absolute()
            return cls(fsspec.filesystem("file"), local.as_posix(), local)
        if scheme != "s3":
            raise InputError(f"LITMUS_STORE is {quoted(location)}. Name a folder, or s3://BUCKET/PREFIX.")
        try:
            # A cached listing would hide a halt that another process wrote.
            return cls(fsspec.filesystem("s3", use_listings_cache=False), path.rstrip("/"), None)
        except ImportError as error:
            raise InputError("A store on S3 needs the `s3` extra. Install the project with it.") from error

    def __truediv__(self, name: str | int) -> "Folder":
        local = self.local / str(name) if self.local else None
        return Folder(self._fs, f"{self._path}/{name}", local, self._before_change)

    def with_hook(self, before_change: Callable[[], None]) -> "Folder":
        """Return the same folder, set to call the function before each change to anything below it."""
        return Folder(self._fs, self._path, self.local, before_change)

    def __str__(self) -> str:
        return self._path if self.local else f"s3://{self._path}"

    def names(self, pattern: str = r"[^.].*") -> list[str]:
        """List, in order, what is directly inside and matches a regular expression: by default, no dotfiles.

        File managers and sync tools leave files of their own anywhere, so callers say what they look for.
        """
        with self._as_store_error("listed"), suppress(FileNotFoundError, NotADirectoryError):
            paths = os.listdir(self.local) if self.local else self._fs.ls(self._path)  # noqa: PTH208
            names = (path.rstrip("/").rpartition("/")[2] for path in paths if path.rstrip("/") != self._path)
            return sorted(name for name in names if re.fullmatch(pattern, name))
        return []

    def read(self, name: str) -> bytes | None:
        """Return a file's bytes, or None if it is absent."""
        with self._as_store_error("read"), suppress(FileNotFoundError):
            return bytes(self._fs.cat_file(f"{self._path}/{name}"))
        return None

    def write(self, name: str, content: bytes, *, durable: bool = True) -> None:
        """Write or replace a file. A `durable` one outlasts a power cut; what can be made again need not."""
        self._before_change()
        with self._as_store_error("written"):
            if self.local:
                with _draft(self.local, content, durable) as draft:
                    draft.replace(self.local / name)
            else:
                self._fs.pipe_file(f"{self._path}/{name}", content)

    def create(self, name: str, content: bytes) -> None:
        """Write the file unless it exists. Of several writers, the first wins."""
        self._before_change()
        with self._as_store_error("written"), suppress(FileExistsError):
            if self.local:
                with _draft(self.local, content, durable=True) as draft:
                    os.link(draft, self.local / name)
            else:
                self._fs.pipe_file(f"{self._path}/{name}", content, mode="create")

    def remove(self, name: str) -> None:
        """Remove a file or a whole folder, if it exists."""
        self._before_change()
        with self._as_store_error("changed"), suppress(FileNotFoundError):
            self._fs.rm(f"{self._path}/{name}", recursive=True)

    @contextmanager
    def lock(self, purpose: str) -> Iterator[None]:
        """Hold a lock that keeps two runs from doing the same work. No decision depends on it.

        It is re-entrant, and is released when its process dies. For S3 it holds on this machine only.
        """
        if self.local:
            lock_folder = self.local / ".locks"
        else:
            lock_folder = locations.home() / "locks" / sha256(str(self))[:16]
        lock = FileLock(lock_folder / purpose, is_singleton=True)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            listener().step("Waiting for another run of this evaluation")
            lock.acquire()
        except OSError as error:
            raise StoreError(f"The store at {self} cannot be written: {error.strerror}.") from error
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def _as_store_error(self, verb: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # S3's client has errors of its own
            cause = getattr(error, "strerror", None) or error
            raise StoreError(f"The store at {self} cannot be {verb}: {cause}.") from error


@contextmanager
def _draft(folder: Path, content: bytes, durable: bool) -> Iterator[Path]:
    """Write the content to a hidden file in the folder, for the caller to rename or link into place."""
    if not folder.is_dir():
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except FileExistsError as error:  # which `create` would take for success
            raise NotADirectoryError(f"{folder} is not a folder") from error
    draft = folder / f".draft-{uuid4().hex}"
    try:
        with draft.open("wb") as stream:
            stream.write(content)
            if durable:
                stream.flush()
                os.fsync(stream.fileno())
        yield draft
    finally:
        draft.unlink(missing_ok=True)
    if durable and os.name == "posix":  # the new name must outlast a power cut too
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
