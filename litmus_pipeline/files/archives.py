"""Reads the JSON members of a zip file, within the size limits."""

import copy
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from litmus_pipeline.files.json_text import parse_json
from litmus_pipeline.files.text import check_expansion, count_values, display_path, open_bytes
from litmus_pipeline.model import limits
from litmus_pipeline.model.errors import InputError, quoted

_ZSTANDARD = 93
_BROKEN_ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)


@contextmanager
def open_archive(path: Path) -> Iterator["Archive"]:
    """Open a zip file. One that would expand past the limit is refused."""
    if path.suffix.lower() == ".gz":
        raise InputError(f"{display_path(path)}: this is an archive inside another. Unpack it with gunzip.")
    with open_bytes(path) as stream:
        with _refuse_if_broken(display_path(path)):
            file = zipfile.ZipFile(stream)
        check_expansion(path, path.stat().st_size, sum(member.file_size for member in file.infolist()))
        yield Archive(file, path)


class Archive:
    """An open zip file."""

    def __init__(self, file: zipfile.ZipFile, path: Path) -> None:
        self._file = file
        self._path = path
        self._values = 0
        self.members = file.infolist()
        """In the order in which they were written. A name may be repeated."""

    def json(self, member: zipfile.ZipInfo) -> Any:
        """Return the member's content, parsed as JSON."""
        place = f"{display_path(self._path)}, {quoted(member.filename)}"
        if member.file_size > limits.RECORD_BYTES:
            raise InputError(f"{place}: it is over the limit of {limits.RECORD_BYTES >> 20} MiB. Shorten it.")
        with _refuse_if_broken(place):
            content = self._unpack(member)
            text = content.decode("utf-8-sig")
        self._values += count_values(content)
        check_expansion(self._path, self._path.stat().st_size, len(content), self._values)
        return parse_json(text, place)

    def _unpack(self, member: zipfile.ZipInfo) -> bytes:
        """Unpack a member, up to the size that it declares, since the limits were checked on that size."""
        if member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            with self._file.open(member) as stream:
                content = stream.read(member.file_size)
        elif member.compress_type == _ZSTANDARD:  # `zipfile` has it only from Python 3.14
            packed: Any = copy.copy(member)  # described as stored, so that its bytes come as they are
            packed.compress_type = zipfile.ZIP_STORED
            packed.file_size = member.compress_size
            packed.CRC = None
            with self._file.open(packed) as stream:
                frames = pa.BufferReader(stream.read(limits.RECORD_BYTES))
            content = pa.CompressedInputStream(frames, "zstd").read(member.file_size)
        else:
            raise zipfile.BadZipFile("it is packed with neither deflate nor zstd")
        if zlib.crc32(content) != member.CRC:
            raise zipfile.BadZipFile("its checksum is wrong")
        return content


@contextmanager
def _refuse_if_broken(place: str) -> Iterator[None]:
    try:
        yield
    except _BROKEN_ARCHIVE_ERRORS as error:
        raise InputError(
            f"{place}: this archive is broken. Copy it again or, if it is being written, wait."
        ) from error
