"""An evaluation's ledger: a second account of what it has stored, by which a loss is noticed or made good.

Without it, a lost file of failures would look like trials that never ran. A resumed run would send them
again, and they might pass. The ledger is kept twice: in the evaluation's `ledger/`, and in the store's
`ledgers/`, which is left alone when an older backup of the evaluation is put back.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from litmus_pipeline.model.errors import DamagedError
from litmus_pipeline.store.checksummed import encode_document, read_checked
from litmus_pipeline.store.folder import Folder

_WITHOUT_COPIES = ("evaluation", "decision")
"""The first is written once, and its loss is damage. The second is worked out again whenever it is used."""


class SeedLedger:
    """What one seed has stored, as a small file for each entry. Entries are never removed.

    `evidence.py` enters the checksum of each file of records, and `joined` for a seed in the gate set.
    `journal.py` enters `journal-RUN`, which holds a count of lines, and `settled-RUN`.
    """

    def __init__(self, inside: Folder, outside: Folder) -> None:
        self._inside = inside
        self._outside = outside

    def write(self, entry: str, content: bytes = b"") -> None:
        self._inside.write(entry, content)
        self._outside.write(entry, content, durable=False)

    def entries(self, pattern: str) -> set[str]:
        """Return the entries that match a regular expression, from both copies of the ledger."""
        return {*self._inside.names(pattern), *self._outside.names(pattern)}

    def entries_inside(self, pattern: str) -> set[str]:
        """Return the entries that match a regular expression, from the evaluation's own folder alone."""
        return set(self._inside.names(pattern))

    def count(self, entry: str) -> int:
        """Return the number that an entry holds, or the higher if the two copies differ."""
        contents = (folder.read(entry) or b"" for folder in (self._inside, self._outside))
        return max((int(content) for content in contents if content.isdigit()), default=0)


class Documents:
    """Reads and writes an evaluation's JSON documents, such as `launch.json` and `candidate.json`.

    Most of them could not be made again. So each write gets a revision number and is copied to both ledgers,
    and a read gives the highest revision. They then outlast a loss or an older backup.
    """

    def __init__(self, folder: Folder, ledger_inside: Folder, ledger_outside: Folder) -> None:
        self._folder = folder
        self._copy_folders = [ledger_inside / "documents", ledger_outside / "documents"]

    def read(self, name: str) -> dict[str, Any] | None:
        """Return the latest revision, or None. Raise DamagedError if the original fails its checksum."""
        versions = [*self._read_original(name), *self._read_copies(name)]
        if not versions:
            return None
        latest = max(versions, key=_revision)
        return {key: value for key, value in latest.items() if key != "revision"}

    def write(self, name: str, document: Mapping[str, Any]) -> None:
        if name in _WITHOUT_COPIES:
            self._folder.write(f"{name}.json", encode_document(document).content)
            return
        versions = list(self._read_copies(name))
        with suppress(DamagedError):  # this write replaces it
            versions += self._read_original(name)
        revision = max(map(_revision, versions), default=0) + 1
        content = encode_document({**document, "revision": revision}).content
        self._folder.write(f"{name}.json", content)
        for folder in self._copy_folders:
            folder.write(name, content, durable=False)

    def _read_original(self, name: str) -> Iterator[dict[str, Any]]:
        if file := read_checked(self._folder, f"{name}.json"):
            yield file.document()

    def _read_copies(self, name: str) -> Iterator[dict[str, Any]]:
        if name in _WITHOUT_COPIES:
            return
        for folder in self._copy_folders:
            with suppress(DamagedError):  # a power cut may tear a copy
                if file := read_checked(folder, name):
                    yield file.document()


def _revision(document: Mapping[str, Any]) -> int:
    return int(document.get("revision", 0))  # format 1 did not number its documents
