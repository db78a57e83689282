"""From a source's path to its files."""

import glob
import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from litmus_pipeline.files.left_out import copies_beside, refuse_left_out
from litmus_pipeline.files.tables import WORKBOOKS
from litmus_pipeline.files.text import display_path, suffix_of
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.hashing import digest_of


class NoFilesError(InputError):
    """A source's path leads to nothing, as on a machine that has only a copy of the store."""


def dated(pattern: str, date: str) -> str:
    return os.path.expanduser(pattern.replace("{date}", date))  # noqa: PTH111


def find_files(
    folder: Path,
    pattern: str,
    date: str,
    suffixes: Collection[str],
    besides: Collection[Path] = (),
    skipped: tuple[str, ...] = (),
    mark: re.Pattern[bytes] | None = None,
) -> list[Path]:
    """The files that a file name, folder or glob stands for, in natural order.

    A folder gives every file below it that has one of the `suffixes`. A dated path may have none yet.
    Any other file that may hold the source's trials is refused. `mark` finds those by their content.
    """
    name = dated(pattern, date)
    names = [name] if (folder / name).exists() else glob.glob(name, root_dir=folder, recursive=True)  # noqa: PTH207
    named = {folder / found for found in names if not (folder / found).is_dir()}
    below = {file for found in names if (folder / found).is_dir() for file in _below(folder / found)}
    # Among record files a workbook is passed on to be refused, since it may hold failures.
    taken = {*suffixes, *(WORKBOOKS if ".csv" in suffixes else ())}
    files = named | {file for file in below if suffix_of(file) in taken}
    others = (below - files) | copies_beside(named)
    if suffix_of(Path(name)) in suffixes and not (folder / name).exists():  # all of a run may have rotated
        others |= _matches(folder, f"{name}?*")
    if not (folder / name).is_file():
        files = _without(files, besides, skipped)
    packed = _matches(folder, f"{name}.gz") | {file.with_name(f"{file.name}.gz") for file in named}
    others = {file for file in others - files if suffix_of(file) not in taken or file in packed}
    others = _without(others, besides, tuple(f"{each}*" for each in skipped))
    refuse_left_out(sorted(others), files, suffixes, mark)
    if not files and "{date}" not in pattern:
        cause = f"it holds no {', '.join(suffixes)} file" if names else "there is no such file or folder"
        raise NoFilesError(f"{display_path(folder / name)}: {cause}. Check `source.path`, or `--source`.")
    return sorted(files, key=natural_order)


def _matches(folder: Path, pattern: str) -> set[Path]:
    return {folder / found for found in glob.glob(pattern, root_dir=folder, recursive=True)}  # noqa: PTH207


def _without(files: set[Path], besides: Collection[Path], skipped: tuple[str, ...]) -> set[Path]:
    files = {file for file in files if not any(map(file.match, skipped))}
    for other in besides:
        files -= {file for file in files if file.name == other.name and file.resolve() == other.resolve()}
    return files


def natural_order(path: Path) -> list[str | int]:
    """`run-2` comes before `run-10`."""
    return [int(piece) if at % 2 else piece for at, piece in enumerate(re.split(r"([0-9]+)", str(path)))]


def _below(folder: Path) -> Iterable[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(
            f"{display_path(Path(error.filename))}: {error.strerror}. Its trials cannot be left out."
        )

    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        yield from (Path(parent, name) for name in names if not name.startswith((".", "~$")))


def fingerprint(files: Iterable[Path]) -> str:
    """It changes whenever one of the files does, so unchanged files need not be read for each seed."""
    marks = []
    for file in files:
        try:
            found = file.stat()
        except OSError as error:
            raise InputError(f"{display_path(file)}: {error.strerror}. Check the path.") from error
        marks.append([str(file), found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino])
    return digest_of(marks)
