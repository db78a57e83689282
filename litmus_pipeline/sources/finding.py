"""From a source's path to its files."""

import glob
import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from litmus_pipeline.manifest.rows import WORKBOOKS
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.files import shown, suffix_of
from litmus_pipeline.model.hashing import digest_of

_PACKED = (".zst", ".bz2", ".xz", ".lz4", ".br", ".zip", ".7z")


def dated(pattern: str, date: str) -> str:
    return os.path.expanduser(pattern.replace("{date}", date))  # noqa: PTH111


def find_files(
    folder: Path,
    pattern: str,
    date: str,
    suffixes: Collection[str],
    besides: Collection[Path] = (),
    skipped: tuple[str, ...] = (),
) -> list[Path]:
    """The files that a file name, folder or glob stands for, in natural order.

    A folder gives every file below it that has one of the `suffixes`. A dated path may have none yet.
    """
    name = dated(pattern, date)
    if (folder / name).is_file():
        return [folder / name]
    names = [name] if (folder / name).exists() else glob.glob(name, root_dir=folder, recursive=True)  # noqa: PTH207
    files: set[Path] = set()
    for path in (folder / found for found in names):
        files.update(_below(path, suffixes) if path.is_dir() else [path])
    files = {file for file in files if not any(map(file.match, skipped))}
    for other in besides:
        files -= {file for file in files if file.name == other.name and file.resolve() == other.resolve()}
    if not files and "{date}" not in pattern:
        cause = f"it holds no {', '.join(suffixes)} file" if names else "there is no such file or folder"
        raise InputError(f"{shown(folder / name)}: {cause}. Check `source.path`, or `--source`.")
    return sorted(files, key=natural_order)


def natural_order(path: Path) -> list[str | int]:
    """`run-2` comes before `run-10`."""
    return [int(piece) if at % 2 else piece for at, piece in enumerate(re.split(r"([0-9]+)", str(path)))]


def _below(folder: Path, suffixes: Collection[str]) -> Iterable[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"{shown(Path(error.filename))}: {error.strerror}. Its trials cannot be left out.")

    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        for path in (Path(parent, name) for name in names if not name.startswith((".", "~$"))):
            if path.suffix.lower() in _PACKED and suffix_of(Path(path.stem)) in suffixes:
                raise InputError(f"{shown(path)}: its trials cannot be left out. Unpack it, or use gzip.")
            # Among record files a workbook is passed on to be refused, since it may hold failures.
            if suffix_of(path) in suffixes or (".csv" in suffixes and suffix_of(path) in WORKBOOKS):
                yield path


def fingerprint(files: Iterable[Path]) -> str:
    """It changes whenever one of the files does, so unchanged files need not be read for each seed."""
    marks = []
    for file in files:
        try:
            found = file.stat()
        except OSError as error:
            raise InputError(f"{shown(file)}: {error.strerror}. Check the path.") from error
        marks.append([str(file), found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino])
    return digest_of(marks)
