"""Opens a user's file as bytes or text: gunzipped, decoded, and within the size limits."""

import gzip
import hashlib
import io
import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from litmus_pipeline.model import limits
from litmus_pipeline.model.errors import InputError


def display_path(path: Path) -> str:
    """Return the path for a message: relative, if it is below the working folder."""
    working_folder = os.path.join(os.getcwd(), "")  # noqa: PTH109, PTH118
    return os.path.normpath(path).removeprefix(working_folder).encode(errors="backslashreplace").decode()


def expand_home(path: str | Path) -> Path:
    """Expand `~` to the home folder. `Path.expanduser` would raise on a name such as `~old.csv`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def suffix_of(path: Path) -> str:
    """Return the suffix that gives the format: `.csv` for both `a.CSV` and `a.csv.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def file_sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def count_values(content: bytes) -> int:
    """Return how many lines and values JSON, YAML or CSV may have, by counting what separates them."""
    return len(content) - len(content.translate(None, b"\n\r,;\t{["))


def check_expansion(
    path: Path, packed: int, unpacked: int, values: int = 0, free_bytes: int = limits.RECORD_BYTES
) -> None:
    """Refuse a compressed file whose `packed` bytes hold too many `unpacked` bytes, or too many values.

    A line or a value takes far more time and memory than a byte of a long text.
    """
    if unpacked > max(free_bytes, packed * limits.EXPANSION_RATIO):
        limit = f"{limits.EXPANSION_RATIO} times its size"
    elif values > max(limits.FREE_VALUES, packed * limits.VALUES_PER_BYTE):
        limit = f"{limits.VALUES_PER_BYTE} lines and values for each of its bytes"
    else:
        return
    remedy = "save it as JSON Lines" if suffix_of(path) == ".parquet" else "unpack it first"
    raise InputError(f"{display_path(path)}: it expands past the limit of {limit}. If it is sound, {remedy}.")


class _LimitedGunzip(io.RawIOBase):
    """Gunzips a file, checking at each step that the part read so far has not expanded past the limits."""

    def __init__(self, path: Path, packed: BinaryIO) -> None:
        self._path = path
        self._packed = packed
        self._unpacked = gzip.GzipFile(fileobj=packed, mode="rb")
        self._values = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._unpacked.tell()

    def readinto(self, buffer: Any) -> int:
        content = self._unpacked.read(min(len(buffer), limits.MIB))
        self._values += count_values(content)
        check_expansion(self._path, self._packed.tell(), self.tell(), self._values)
        buffer[: len(content)] = content
        return len(content)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        """Move by reading, so that what is skipped is checked too."""
        if whence != io.SEEK_SET:
            offset += self.seek(sys.maxsize) if whence == io.SEEK_END else self.tell()
        if offset < self.tell():
            self._unpacked.rewind()
            self._values = 0
        while self.read(min(offset - self.tell(), limits.MIB)):
            pass
        return self.tell()


@contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    """Open a file, gunzipping a `.gz`. An error in reading it inside the block becomes an InputError."""
    try:
        with path.open("rb") as stream:
            is_gzip = path.suffix.lower() == ".gz"
            yield io.BufferedReader(_LimitedGunzip(path, stream), 1 << 16) if is_gzip else stream
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{display_path(path)}: this gzip file is broken. Copy it again.") from error
    except OSError as error:
        raise InputError(f"{display_path(path)}: {error.strerror or error}. Check the path.") from error
    except UnicodeError as error:
        raise decoding_error(display_path(path), error) from error


def decoding_error(place: str, error: UnicodeError) -> InputError:
    """Return the error for text that is not in the expected encoding."""
    return InputError(
        f"{place}: this is not {getattr(error, 'encoding', 'readable')} text. Save it as UTF-8 or, for a "
        "manifest or source, set its `encoding` key (such as cp1252 or utf-16). A guess would change hashes."
    )


@contextmanager
def open_text(path: Path, encoding: str = "utf-8") -> Iterator["io.TextIOWrapper[BinaryIO]"]:
    """Open a file as text. Line ends stay as they are, since they may be part of a payload."""
    with open_bytes(path) as stream:
        yield io.TextIOWrapper(stream, "utf-8-sig" if is_utf8(encoding) else encoding, newline="")


def is_utf8(encoding: str) -> bool:
    return encoding.lower().replace("-", "").replace("_", "") in ("utf8", "utf8sig")


def read_text(path: Path, encoding: str = "utf-8", limit: int = limits.DOCUMENT_BYTES) -> str:
    """Return a file's whole text. It is refused if it has more than `limit` bytes once gunzipped."""
    with open_text(path, encoding) as stream:
        # A seek finds the size of a gzip file without holding its content.
        stream.buffer.seek(limit)
        if not stream.buffer.read(1):
            stream.buffer.seek(0)
            return stream.read()
    raise InputError(
        f"{display_path(path)}: a file of this kind is read whole, and the limit is {limit >> 20} MiB. "
        "Split it, or save it as JSON Lines."
    )


def too_long(place: str, line: int, unit: str = "line") -> InputError:
    """Return the error for a record that is over the size limit."""
    return InputError(
        f"{place}, {unit} {line}: this record is over the limit of {limits.RECORD_BYTES >> 20} MiB. "
        "Shorten it."
    )
