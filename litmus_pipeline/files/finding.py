"""Finds the files that a source's path stands for.

A rotated log or a backup beside them would not be read, and may hold failed trials. So it is refused.
"""

import glob
import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from litmus_pipeline.files.tables import WORKBOOKS
from litmus_pipeline.files.text import display_path, open_bytes, suffix_of
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.hashing import digest_of

_NEVER_TRIALS = re.compile(
    r"""(readme|licen[cs]e|changelog)(\.txt)?|thumbs\.db|.*:zone\.identifier|.*-(wal|shm|journal)|.*\.(
        md|rst|html?|pdf|png|jpe?g|gif|svg|webp|ico|css|js|ts|py|pyc|ipynb|sh|ya?ml|toml|ini|cfg|
        lock|lck|pid|md5|sha(1|256|512)(sum)?|crc|sig|asc|dvc|idx
    )""",
    re.VERBOSE,
)
"""The names of documents, images, code, settings, locks, checksums, and SQLite's files beside a database."""
_PLAIN_TEXT_SUFFIXES = (".log", ".txt", ".out", ".err")
"""These are often named after a run's file, so only their content shows whether they hold trials."""
_COPY_ENDING = re.compile(
    r"(~|\.([0-9][0-9t_-]*|bak|backup|old|orig|prev|save|copy|tmp|part|partial|gz|tgz|tar|zst|bz2|xz|lz4|br|zip|7z))+"
)
_MARK_SEARCH_BYTES = 64 * 1024


class NoFilesError(InputError):
    """A source's path matches no file, as on a machine that has only a copy of the store."""


def find_files(
    folder: Path,
    pattern: str,
    date: str,
    suffixes: Collection[str],
    besides: Collection[Path] = (),
    skipped: tuple[str, ...] = (),
    mark: re.Pattern[bytes] | None = None,
) -> list[Path]:
    """Return the files that `pattern`, a file name, folder or glob, stands for, in natural order.

    A folder gives every file below it that has one of the `suffixes`. A path with `{date}` may have none yet.
    `besides` (such as the manifest) and `skipped` (globs) are known to hold no trials, and are ignored.
    Any other file that may hold trials, by its name or because `mark` is found near its start, is refused.
    """
    name = expand_path(pattern, date)
    path = folder / name
    matches = {path} if path.exists() else _glob(folder, name)
    matched_files = {match for match in matches if not match.is_dir()}
    in_folders = {file for match in sorted(matches - matched_files) for file in _walk(match)}

    accepted = set(suffixes)
    if ".csv" in suffixes:
        accepted.update(WORKBOOKS)  # one may hold failures, so it goes to the reader, which refuses it
    files = matched_files | {file for file in in_folders if suffix_of(file) in accepted}
    nearby = (in_folders - files) | copies_beside(matched_files)
    if suffix_of(Path(name)) in suffixes and not path.exists():
        nearby |= _glob(folder, f"{name}?*")  # every file of the run may have been rotated
    if not path.is_file():
        files = _exclude(files, besides, ())
        logs = _exclude(files, (), skipped)
        if logs or "{date}" in pattern:  # otherwise the reader says what these files are, and which to use
            files = logs

    # A nearby file with an accepted suffix is another run, unless it is a gzipped copy of this one.
    gzipped = _glob(folder, f"{name}.gz") | {file.with_name(f"{file.name}.gz") for file in matched_files}
    unread = {file for file in nearby - files if suffix_of(file) not in accepted or file in gzipped}
    unread = _exclude(unread, besides, tuple(f"{each}*" for each in skipped))
    _refuse_unread_trials(unread, files, suffixes, mark)

    in_order = sorted(files, key=natural_order)
    for file in in_order:
        if not file.is_file() and file.exists():
            raise InputError(
                f"{display_path(file)}: this is a pipe or a device, and a source may be read more than once. "
                "Save the trials to a file."
            )
    if not files and "{date}" not in pattern:
        cause = f"it holds no {', '.join(suffixes)} file" if matches else "there is no such file or folder"
        raise NoFilesError(f"{display_path(path)}: {cause}. Check `source.path`, or `--source`.")
    return in_order


def expand_path(pattern: str, date: str) -> str:
    """Fill in `{date}`, and expand `~` to the home folder."""
    return os.path.expanduser(pattern.replace("{date}", date))  # noqa: PTH111


def natural_order(path: Path) -> list[str | int]:
    """Return a sort key by which `run-2` comes before `run-10`."""
    pieces = re.split(r"([0-9]+)", str(path))
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)]


def fingerprint(files: Iterable[Path]) -> str:
    """Return a digest of the files' sizes and times, so that unchanged files are not read for each seed."""
    stats = []
    for file in files:
        try:
            stat = file.stat()
        except OSError as error:
            raise InputError(f"{display_path(file)}: {error.strerror}. Check the path.") from error
        stats.append([str(file), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino])
    return digest_of(stats)


def _glob(folder: Path, pattern: str) -> set[Path]:
    return {folder / found for found in glob.glob(pattern, root_dir=folder, recursive=True)}  # noqa: PTH207


def _walk(folder: Path) -> Iterator[Path]:
    """Yield every file below the folder that is not hidden. A folder that cannot be listed is refused."""

    def refuse(error: OSError) -> None:
        raise InputError(
            f"{display_path(Path(error.filename))}: {error.strerror}. Its trials cannot be left out."
        )

    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        yield from (Path(parent, name) for name in names if not name.startswith((".", "~$")))


def _exclude(files: set[Path], paths: Collection[Path], globs: tuple[str, ...]) -> set[Path]:
    """Return the files that are none of the `paths` and match none of the `globs`."""
    kept = {file for file in files if not any(map(file.match, globs))}
    for path in paths:
        kept -= {file for file in kept if file.name == path.name and file.resolve() == path.resolve()}
    return kept


def copies_beside(files: Iterable[Path]) -> set[Path]:
    """Return the files named after one of these, as `run.jsonl.1` and `run.1` are after `run.jsonl`."""
    names_by_folder: dict[Path, set[str]] = {}
    for file in files:
        names_by_folder.setdefault(file.parent, set()).add(file.name.lower())
    copies = set()
    for folder, names in names_by_folder.items():
        stems = set(map(_stem, names))
        with suppress(OSError):  # a file can be readable in a folder that cannot be listed
            copies |= {path for path in folder.iterdir() if _is_named_after(path.name.lower(), names, stems)}
    return copies


def _refuse_unread_trials(
    unread: Iterable[Path], read: Iterable[Path], suffixes: Collection[str], mark: re.Pattern[bytes] | None
) -> None:
    """Raise InputError for the first unread file whose name or content is like that of the files `read`."""
    stems = {_stem(file.name.lower()) for file in read}
    suffix_inside_name = re.compile(f"({'|'.join(map(re.escape, suffixes))})[^a-z]")
    for path in sorted(unread):
        name = path.name.lower()
        if _NEVER_TRIALS.fullmatch(name) or not path.is_file():
            continue
        is_named_alike = suffix_inside_name.search(name) or _is_named_after(name, (), stems)
        is_copy = is_named_alike and not name.endswith(_PLAIN_TEXT_SUFFIXES)
        if is_copy or (mark and _has_mark(path, mark)):
            raise InputError(
                f"{display_path(path)}: its trials cannot be left out, and a file of this name is not read. "
                f"Unpack or rename it to end in {' or '.join(suffixes)} and have `source.path` take it in, "
                "or move it away if it is no part of this run."
            )


def _stem(name: str) -> str:
    return Path(name.removesuffix(".gz")).stem


def _is_named_after(name: str, names: Collection[str], stems: Collection[str]) -> bool:
    """True if it is one of the `names` with any ending, or one of the `stems` with the ending of a copy."""
    for separator in re.finditer(r"[^a-z]", name):
        start = name[: separator.start()]
        ending = name[separator.start() :]
        if start in names or (start in stems and _COPY_ENDING.fullmatch(ending)):
            return True
    return False


def _has_mark(path: Path, mark: re.Pattern[bytes]) -> bool:
    """True if `mark` is found near the start of the file. False if the file cannot be read."""
    with suppress(InputError), open_bytes(path) as stream:
        return bool(mark.search(stream.read(_MARK_SEARCH_BYTES)))
    return False
