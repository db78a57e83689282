"""Files beside a source's own that would not be read, and may hold its trials: rotated logs and backups."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from litmus_pipeline.files.text import display_path, open_bytes
from litmus_pipeline.model.errors import InputError

_HARMLESS = re.compile(
    r"""(readme|licen[cs]e|changelog)(\.txt)?|thumbs\.db|.*:zone\.identifier|.*-(wal|shm|journal)|.*\.(
        md|rst|html?|pdf|png|jpe?g|gif|svg|webp|ico|css|js|ts|py|pyc|ipynb|sh|ya?ml|toml|ini|cfg|
        lock|lck|pid|md5|sha(1|256|512)(sum)?|crc|sig|asc|dvc|idx
    )""",
    re.VERBOSE,
)
"""Documents, images, code, settings, locks, checksums, and what SQLite keeps beside a database."""
_PLAIN_TEXT = (".log", ".txt", ".out", ".err")
"""Often named after a run's file, so only their content tells."""
_COPY_ENDING = re.compile(
    r"(~|\.([0-9][0-9t_-]*|bak|backup|old|orig|prev|save|copy|tmp|part|partial|gz|tgz|tar|zst|bz2|xz|lz4|br|zip|7z))+"
)
_START_BYTES = 64 * 1024


def copies_beside(files: Iterable[Path]) -> set[Path]:
    """The files that are named after one of these, as `run.jsonl.1` and `run.1` are after `run.jsonl`."""
    by_folder: dict[Path, set[str]] = {}
    for file in files:
        by_folder.setdefault(file.parent, set()).add(file.name.lower())
    found = set()
    for folder, names in by_folder.items():
        stems = set(map(_stem, names))
        with suppress(OSError):  # a file can be readable in a folder that cannot be listed
            found |= {path for path in folder.iterdir() if _is_named_after(path.name.lower(), names, stems)}
    return found


def refuse_left_out(
    others: Iterable[Path], read: Iterable[Path], suffixes: Collection[str], mark: re.Pattern[bytes] | None
) -> None:
    """Raise InputError for the first of `others` whose name or content is like that of the files `read`."""
    stems = {_stem(file.name.lower()) for file in read}
    inner_suffix = re.compile(f"({'|'.join(map(re.escape, suffixes))})[^a-z]")
    for path in others:
        name = path.name.lower()
        if _HARMLESS.fullmatch(name) or not path.is_file():
            continue
        is_named_alike = inner_suffix.search(name) or _is_named_after(name, (), stems)
        if (is_named_alike and not name.endswith(_PLAIN_TEXT)) or (mark and _starts_with_mark(path, mark)):
            raise InputError(
                f"{display_path(path)}: its trials cannot be left out, and a file of this name is not read. "
                f"Unpack or rename it to end in {' or '.join(suffixes)} and have `source.path` take it in, "
                "or move it away if it is no part of this run."
            )


def _stem(name: str) -> str:
    return Path(name.removesuffix(".gz")).stem


def _is_named_after(name: str, names: Collection[str], stems: Collection[str]) -> bool:
    """Whether it is one of the `names` with any ending, or one of the `stems` with the ending of a copy."""
    for separator in re.finditer(r"[^a-z]", name):
        start, ending = name[: separator.start()], name[separator.start() :]
        if start in names or (start in stems and _COPY_ENDING.fullmatch(ending)):
            return True
    return False


def _starts_with_mark(path: Path, mark: re.Pattern[bytes]) -> bool:
    with suppress(InputError), open_bytes(path) as stream:
        return bool(mark.search(stream.read(_START_BYTES)))
    return False
