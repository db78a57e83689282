"""The digest of an artifact: the file, folder or image that is to be released."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from litmus_pipeline.files import locations
from litmus_pipeline.files.text import display_path, expand_home, file_sha256
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.hashing import sha256

DIGEST_PREFIX = "sha256:"


def locate_artifact(given: str) -> str:
    """Return a user's `PATH` made absolute, or their `sha256:HEX` in lower case."""
    if not given.strip():
        raise InputError(
            "The artifact is empty, as from a variable that is not set. Give a path, or sha256:HEX."
        )
    if not given.lower().startswith(DIGEST_PREFIX):
        return str(expand_home(given).absolute())
    if not re.fullmatch(f"{DIGEST_PREFIX}[0-9a-f]{{64}}", digest := given.strip().lower()):
        raise InputError(f"The artifact {quoted(given)} is not a digest. Write sha256: and 64 hex digits.")
    return digest


def artifact_digest(given: str) -> str:
    """Return `sha256:HEX` for a file, for a folder, or for a digest that is given as it is."""
    located = locate_artifact(given)
    if located.startswith(DIGEST_PREFIX):
        return located
    path = Path(located)
    try:
        if path.is_file() and not path.stat().st_size:
            _refuse(path, "is empty. Build the artifact first")
        return DIGEST_PREFIX + (_folder_sha256(path) if path.is_dir() else _regular_file_sha256(path))
    except OSError as error:
        raise InputError(
            f"{display_path(Path(error.filename or path))}: the artifact cannot be read ({error.strerror}). "
            "Give a file, a folder or sha256:HEX."
        ) from error


def _folder_sha256(folder: Path) -> str:
    """Return the digest of the lines that `sha256sum` prints for the folder's files, sorted by name."""
    if locations.home().resolve().is_relative_to(folder.resolve()):
        _refuse(folder, "holds litmus's own state, which every run changes. Name the build's own folder")
    files = {os.fsencode(file.relative_to(folder).as_posix()): file for file in _files_below(folder)}
    if not files:
        _refuse(folder, "has no files. Build the artifact first")
    return sha256(
        b"".join(b"%b  %b\n" % (_regular_file_sha256(files[name]).encode(), name) for name in sorted(files))
    )


def _files_below(folder: Path) -> Iterator[Path]:
    """Yield all but the subfolders, hidden files too. Refuse whatever would leave the digest in doubt."""
    for path in folder.iterdir():
        if "\n" in path.name:
            _refuse(path, "has a line break in its name. Rename it")
        if not path.is_dir():
            yield path
        elif path.is_symlink():
            _refuse(path, "is a link to a folder. Copy the folder in, or give an archive")
        else:
            yield from _files_below(path)


def _regular_file_sha256(path: Path) -> str:
    if path.exists() and not path.is_file():
        _refuse(path, "is a pipe, a socket or a device. An artifact is made of files")
    return file_sha256(path)


def _refuse(path: Path, cause: str) -> NoReturn:
    raise InputError(f"The artifact: {display_path(path)} {cause}.")
