"""The JSON members of a zip file, read within the limits."""

import copy
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from litmus_pipeline.files.json_text import parse_json
from litmus_pipeline.files.text import check_expansion, display_path, open_bytes
from litmus_pipeline.model import limits
from litmus_pipeline.model.errors import InputError, quoted

_ZSTANDARD = 93
_BROKEN = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)


class Archive:
    def __init__(self, file: zipfile.ZipFile, place: str) -> None:
        self._file, self._place = file, place
        self.members = file.infolist()
        """In order of writing. A name may be repeated."""

    def json(self, member: zipfile.ZipInfo) -> Any:
        place = f"{self._place}, {quoted(member.filename)}"
        if member.file_size > limits.RECORD_BYTES:
            raise InputError(f"{place}: it is over the limit of {limits.RECORD_BYTES >> 20} MiB. Shorten it.")
        with _refusing_damage(place):
            text = self._content(member).decode("utf-8-sig")
        return parse_json(text, place)

    def _content(self, member: zipfile.ZipInfo) -> bytes:
        """Never more than the size that it declares, which the limits were checked on."""
        if member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            with self._file.open(member) as stream:
                content = stream.read(member.file_size)
        elif member.compress_type == _ZSTANDARD:  # `zipfile` has it only from Python 3.14
            packed: Any = copy.copy(member)
            packed.compress_type, packed.file_size, packed.CRC = (
                zipfile.ZIP_STORED,
                member.compress_size,
                None,
            )
            with self._file.open(packed) as stream:
                frames = pa.BufferReader(stream.read(limits.RECORD_BYTES))
            content = pa.CompressedInputStream(frames, "zstd").read(member.file_size)
        else:
            raise zipfile.BadZipFile("it is packed with neither deflate nor zstd")
        if zlib.crc32(content) != member.CRC:
            raise zipfile.BadZipFile("its checksum is wrong")
        return content


@contextmanager
def open_archive(path: Path) -> Iterator[Archive]:
    if path.suffix.lower() == ".gz":
        raise InputError(f"{display_path(path)}: this is an archive inside another. Unpack it with gunzip.")
    with open_bytes(path) as stream:
        with _refusing_damage(display_path(path)):
            file = zipfile.ZipFile(stream)
        check_expansion(path, path.stat().st_size, sum(member.file_size for member in file.infolist()))
        yield Archive(file, display_path(path))


@contextmanager
def _refusing_damage(place: str) -> Iterator[None]:
    try:
        yield
    except _BROKEN as error:
        raise InputError(
            f"{place}: this archive is broken ({error}). Copy it again or, if it is being written, wait."
        ) from error
