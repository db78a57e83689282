"""The store's file operations, which are the same on disk and on S3."""

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from stat import S_ISDIR
from typing import Any, NamedTuple, Self
from uuid import uuid4

import fsspec
from filelock import FileLock, Timeout

from litmus_pipeline.files import locations
from litmus_pipeline.model.errors import InputError, StoreError
from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.progress import listener
from litmus_pipeline.model.redaction import redacting_errors
from litmus_pipeline.store import s3

_S3_ACTIONS = {
    "listed": "s3:ListBucket",
    "read": "s3:GetObject",
    "written": "s3:PutObject",
    "changed": "s3:DeleteObject",
}
"""The permission that each operation needs, by the word that its error uses."""
_CLOCK_TICK_SECONDS = 2
"""The coarsest step in which a file system records times."""

Bytes = bytes | memoryview


class FileFacts(NamedTuple):
    size: int
    written: datetime


class Folder:
    """A folder on disk or S3. A write is whole or absent, and any failure is raised as StoreError."""

    def __init__(
        self,
        filesystem: Any,
        path: str,
        local: Path | None,
        before_change: Callable[[], None] = lambda: None,
        top: Path | None = None,
    ) -> None:
        self._fs = filesystem
        self._path = path
        self._before_change = before_change
        self._top = top or local
        """The folder that `at` was given. Its permissions guard all that is below it."""
        self.local = local
        """The folder's path on this machine, or None on S3."""

    @classmethod
    def at(cls, location: str) -> Self:
        """Return the folder at a local path, or at `s3://BUCKET/PREFIX`."""
        scheme, is_url, path = location.partition("://")
        if not is_url:
            local = Path(location).expanduser().absolute()
            return cls(fsspec.filesystem("file"), local.as_posix(), local)
        if scheme != "s3" or not re.fullmatch(r"[\w.-]+", path.strip("/").partition("/")[0]):
            raise InputError(  # it is not quoted, since it may hold a password
                "LITMUS_STORE must be a folder, or s3://BUCKET/PREFIX with no user or password. Give "
                "credentials in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        try:
            # A cached listing would hide a halt that another process wrote. With more concurrency, each
            # read would first ask for the file's size.
            filesystem = fsspec.filesystem("s3", use_listings_cache=False, max_concurrency=1)
        except ImportError as error:
            raise InputError("A store on S3 needs the `s3` extra. Install the project with it.") from error
        return cls(filesystem, path.strip("/"), None)

    def __truediv__(self, name: str | int) -> "Folder":
        local = self.local / str(name) if self.local else None
        return Folder(self._fs, f"{self._path}/{name}", local, self._before_change, self._top)

    def with_hook(self, before_change: Callable[[], None]) -> "Folder":
        """Return the same folder, set to call the function before each change to anything below it."""
        return Folder(self._fs, self._path, self.local, before_change, self._top)

    def __str__(self) -> str:
        return self._path if self.local else f"s3://{self._path}"

    def names(self, pattern: str = r"[^.].*") -> list[str]:
        """List, in order, what is directly inside and matches a regular expression: by default, no dotfiles.

        File managers and sync tools leave files of their own anywhere, so callers say what they look for.
        """
        with self._as_store_error("listed"), suppress(FileNotFoundError, NotADirectoryError):
            found = os.listdir(self.local) if self.local else s3.names(self._fs, self._path)  # noqa: PTH208
            names = {name.rstrip("/") for name in found}
            return sorted(name for name in names if re.fullmatch(pattern, name))
        return []

    def files(self) -> dict[str, FileFacts]:
        """Return each file anywhere below, by its path from here. Dotfiles, such as locks, are left out."""
        found = {}
        with self._as_store_error("listed"):
            if self.local:
                for path in filter(Path.is_file, self.local.rglob("*")):
                    with suppress(FileNotFoundError):  # a run may have removed it since
                        stat = path.stat()
                        facts = FileFacts(stat.st_size, datetime.fromtimestamp(stat.st_mtime, UTC))
                        found[path.relative_to(self.local).as_posix()] = facts
            else:
                for name, entry in s3.objects(self._fs, self._path).items():
                    found[name] = FileFacts(entry["Size"], entry["LastModified"])
        return {name: facts for name, facts in found.items() if "/." not in f"/{name}"}

    def stamp(self) -> str:
        """Return a text that is another after any change to anything below. It reads no file's content.

        A change within one tick of the clock leaves no trace, so a folder that has just changed never has the
        same stamp twice.
        """
        with self._as_store_error("listed"):
            if not self.local:
                return sha256(repr(s3.objects(self._fs, self._path)))
            settled_at = time.time() - _CLOCK_TICK_SECONDS
            states = []
            for path, state in _states_below(str(self.local)):
                if max(state.st_ctime, state.st_mtime if os.name == "nt" else 0) > settled_at:
                    return uuid4().hex
                states.append((path, state.st_ino, state.st_size, state.st_mtime_ns, state.st_ctime_ns))
            return sha256(repr(sorted(states)))

    def read(self, name: str) -> bytes | None:
        """Return a file's bytes, or None if it is absent."""
        with self._as_store_error("read"), suppress(FileNotFoundError):
            return bytes(self._fs.cat_file(f"{self._path}/{name}"))
        return None

    def write(self, name: str, content: Bytes, *, durable: bool = True) -> None:
        """Write or replace a file. A `durable` one outlasts a power cut; what can be made again need not."""
        self._before_change()
        with self._as_store_error("written"):
            if self.local:
                with _draft(self._made(self.local), content, durable) as draft:
                    draft.replace(self.local / name)
            else:
                self._fs.pipe_file(f"{self._path}/{name}", bytes(content))

    def create(self, name: str, content: Bytes) -> None:
        """Write the file unless it exists. Of several writers, the first wins."""
        self._before_change()
        with self._as_store_error("written"), suppress(FileExistsError):
            if self.local:
                with _draft(self._made(self.local), content, durable=True) as draft:
                    os.link(draft, self.local / name)
                return
            try:
                self._fs.pipe_file(f"{self._path}/{name}", bytes(content), mode="create")
            except OSError:  # servers word a lost race in different ways, and s3fs knows only Amazon's
                if name not in s3.names(self._fs, self._path, name):
                    raise

    def remove(self, *names: str) -> None:
        """Remove those of these files or whole folders that exist. One that stays is an error."""
        if not names:
            return
        self._before_change()
        with self._as_store_error("changed"):
            if not self.local:
                s3.remove(self._fs, self._path, names)
                return
            for name in names:
                if (path := self.local / name).is_symlink():
                    listener().say(f"{path} is a link, so what it points to stays: {path.readlink()}")
                    path.unlink(missing_ok=True)
                with suppress(FileNotFoundError):
                    self._fs.rm(f"{self._path}/{name}", recursive=True)

    def remove_or_warn(self, *names: str) -> None:
        """Remove what no decision depends on. A failure is only reported, so that it cannot hide a halt."""
        try:
            self.remove(*names)
        except StoreError as error:
            listener().say(str(error))

    @contextmanager
    def lock(self, purpose: str) -> Iterator[None]:
        """Hold a lock that keeps two runs from doing the same work. No decision depends on it.

        It is re-entrant, and is released when its process dies. For S3 it holds on this machine only.
        """
        lock = FileLock(self._lock_folder() / purpose, is_singleton=True)
        try:
            self._made(self._lock_folder())
            lock.acquire(blocking=False)
        except Timeout:
            listener().step("Waiting for another run of this evaluation")
            lock.acquire()
        except OSError as error:
            raise StoreError(f"The store at {self} cannot be written: {error.strerror or error}.") from error
        try:
            yield
        finally:
            lock.release()

    def is_locked(self) -> bool:
        """True if a run holds any of this folder's locks."""
        for path in self._lock_folder().glob("*"):
            try:
                with FileLock(path, blocking=False):
                    pass
            except Timeout:
                return True
            except OSError:  # whoever may not open a lock may still read the store
                continue
        return False

    def _made(self, folder: Path) -> Path:
        """Return a local folder, after creating it if it is absent."""
        if not folder.is_dir():
            try:
                locations.make_state_folder(self._top or folder)
                folder.mkdir(parents=True, exist_ok=True)
            except FileExistsError as error:  # which `create` would take for success
                raise NotADirectoryError(f"{folder} is not a folder") from error
        return folder

    def _lock_folder(self) -> Path:
        return self.local / ".locks" if self.local else locations.home() / "locks" / sha256(str(self))[:16]

    @contextmanager
    def _as_store_error(self, verb: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # S3's client has errors of its own
            cause = str(getattr(error, "strerror", None) or error).rstrip(".")
            message = f"The store at {self} cannot be {verb}: {cause}."
            if isinstance(error, PermissionError) and not self.local:
                message += f" Check the credentials, which need `{_S3_ACTIONS[verb]}`."
            with redacting_errors(StoreError):  # a sensor's error is stored with its causes
                raise StoreError(message) from error


def _states_below(path: str, parents: frozenset[int] = frozenset()) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the state of a file, or of a folder and all that is in it but dotfiles. Links are followed.

    What cannot be read is passed over, since no decision can have been read from it either.
    """
    with suppress(OSError):
        state = os.stat(path)  # noqa: PTH116
        yield path, state
        is_loop = state.st_ino in parents and os.path.islink(path)  # noqa: PTH114
        if S_ISDIR(state.st_mode) and not is_loop:
            for name in os.listdir(path):  # noqa: PTH208
                if not name.startswith("."):
                    yield from _states_below(f"{path}/{name}", parents | {state.st_ino})


@contextmanager
def _draft(folder: Path, content: Bytes, durable: bool) -> Iterator[Path]:
    """Write the content to a hidden file in the folder, for the caller to rename or link into place."""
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
