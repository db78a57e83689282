"""An evaluation's JSON documents. Those that nothing could make again outlast a loss or an older backup."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from litmus_pipeline.model.errors import DamagedError
from litmus_pipeline.store.checksummed import encode_document, load
from litmus_pipeline.store.folder import Folder

_WITHOUT_COPIES = ("evaluation", "decision")
"""The first is written once and its loss is damage. The second is worked out again whenever it is used."""


class Documents:
    """Each write has a revision number, and is copied to both ledgers. A read gives the highest revision."""

    def __init__(self, folder: Folder, ledger: Folder, ledger_copy: Folder) -> None:
        self._folder = folder
        self._inside, self._outside = ledger / "documents", ledger_copy / "documents"

    def read(self, name: str) -> dict[str, Any] | None:
        """The latest version. Raises DamagedError if the document's own file fails its checksum."""
        versions = [*self._own(name), *self._copies(name)]
        if not versions:
            return None
        return {key: value for key, value in max(versions, key=_revision).items() if key != "revision"}

    def write(self, name: str, document: Mapping[str, Any]) -> None:
        if name in _WITHOUT_COPIES:
            self._folder.write(f"{name}.json", encode_document(document).content)
            return
        versions = list(self._copies(name))
        with suppress(DamagedError):  # this write replaces it
            versions += self._own(name)
        revision = max(map(_revision, versions), default=0) + 1
        content = encode_document({**document, "revision": revision}).content
        self._folder.write(f"{name}.json", content)
        self._inside.write(name, content, durable=False)
        self._outside.write(name, content, durable=False)

    def _own(self, name: str) -> Iterator[dict[str, Any]]:
        if file := load(self._folder, f"{name}.json"):
            yield file.document()

    def _copies(self, name: str) -> Iterator[dict[str, Any]]:
        if name in _WITHOUT_COPIES:
            return
        for folder in (self._inside, self._outside):
            with suppress(DamagedError):  # a power cut may tear a copy
                if file := load(folder, name):
                    yield file.document()


def _revision(document: Mapping[str, Any]) -> int:
    """Format 1 did not number its documents."""
    return int(document.get("revision", 0))
