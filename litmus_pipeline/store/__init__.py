"""The store: every evaluation's evidence, on disk or S3. It, not Dagster, is the authority on what happened.

`Store` finds and creates evaluations. `evaluation.py` has all that can be done with one.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict
from functools import cache

from litmus_pipeline.files import locations
from litmus_pipeline.model.errors import DamagedError, InputError, StoreError, did_you_mean, quoted
from litmus_pipeline.model.section import check_name
from litmus_pipeline.store.checksummed import (
    FORMAT,
    StoredFile,
    check_format,
    damage_error,
    encode_document,
    from_stored,
    read_checked,
)
from litmus_pipeline.store.evaluation import WRITTEN_AFTER_CREATION, Evaluation
from litmus_pipeline.store.folder import FileFacts, Folder
from litmus_pipeline.store.frozen import Frozen, Launch
from litmus_pipeline.store.pruned import Tombstone, Tombstones


class Store:
    """The evaluations in one folder or S3 prefix: by default, the one that the environment names."""

    def __init__(self, location: str | None = None, *, read_only: bool = False) -> None:
        root = Folder.at(location or locations.store_location())
        # Opening a store writes nothing. The first change to it marks it with today's format.
        prepare = _refuse_change if read_only else _write_format
        self.folder = root.with_hook(before_change=cache(lambda: prepare(root)))
        self._evaluations = self.folder / "evaluations"
        self.tombstones = Tombstones(self.folder)
        # The format is read twice, since another run may be creating the store.
        if _read_format(root) is None and any(self.evaluations()) and _read_format(root) is None:
            raise damage_error(root, "format.json", "is lost")

    def open(self, name: str) -> Evaluation:
        """Return the evaluation, or raise InputError if there is none of that name, or it was pruned."""
        evaluation = self.find(name)
        if evaluation is None:
            self.tombstones.refuse(name)
            raise InputError(
                f"There is no evaluation {quoted(name)} in {self.folder}. {did_you_mean(name, self.names())}"
            )
        return evaluation

    def find(self, name: str) -> Evaluation | None:
        """Return the evaluation, or None if it is absent or pruned. A copy of another's folder is damage."""
        evaluation = self._read(check_name(name))
        if evaluation and evaluation.name != name:
            raise damage_error(evaluation.folder, "evaluation.json", f"belongs to {evaluation.name}")
        return evaluation

    def is_pruned(self, name: str) -> bool:
        """True if an evaluation of this name was pruned, so that the name cannot be used again."""
        return check_name(name) in self.tombstones

    def names(self) -> list[str]:
        """List the evaluations that are not pruned. A stray or half-created one is listed, but not found."""
        local = self._evaluations.local
        folders = {name for name in self._evaluations.names() if not (local and (local / name).is_file())}
        return sorted(folders.difference(self.tombstones.names()))

    def evaluations(self) -> Iterator[Evaluation]:
        """Yield every evaluation, and any copy that was made of its folder."""
        return filter(None, map(self._read, self.names()))

    def open_all(self) -> tuple[dict[str, Evaluation], dict[str, DamagedError]]:
        """Return, by name, the evaluations that open, and the error of each that is too damaged to."""
        evaluations, damaged = {}, {}
        for name in self.names():
            try:
                evaluations[name] = self.open(name)
            except DamagedError as error:
                damaged[name] = error
            except InputError:  # a stray folder, or one that is being created
                continue
        return evaluations, damaged

    def launch_of(self, name: str) -> Launch | None:
        """Return how an evaluation was last started, if that can still be read. It need not open."""
        folder = self._evaluations / name
        for place, file_name in ((folder, "launch.json"), (folder / "ledger" / "documents", "launch")):
            with suppress(DamagedError):
                if file := read_checked(place, file_name):
                    return from_stored(Launch, file.document())
        return None

    def launch_stamp(self, name: str) -> str:
        """Return a text that is another each time that the evaluation is started.

        On S3 it is always empty, since it would take a request for each evaluation.
        """
        return (self._evaluations / name / "launch.json").stamp() if self.folder.local else ""

    def create(
        self, frozen: Frozen, *manifests: StoredFile, baseline: StoredFile | None = None
    ) -> Evaluation:
        """Create the evaluation and return it. If another run has just created it, return that one."""
        folder = self._evaluations / check_name(frozen.name)
        self.tombstones.refuse(frozen.name)
        for manifest in manifests:
            (folder / "manifest").write(f"{manifest.digest}.parquet", manifest.content)
        if baseline:
            (folder / "baseline").write(f"{baseline.digest}.parquet", baseline.content)
        folder.create("evaluation.json", encode_document(asdict(frozen)).content)
        return self.open(frozen.name)

    def discard_if_empty(self, name: str) -> None:
        """Delete the evaluation if it never got a trial, so that its name can be used again."""
        evaluation = self.find(name)
        if evaluation is None:
            return
        if any(
            evaluation.has_journal(seed) or evaluation.delivered(seed).parts for seed in evaluation.seeds()
        ):
            return
        self._evaluations.remove(name)
        (self.folder / "ledgers").remove(evaluation.digest)

    def delete_pruned(self, tombstone: Tombstone) -> None:
        """Delete a pruned evaluation's files. Its own folder goes last, to show in `leftovers`."""
        (self.folder / "ledgers").remove(tombstone.digest)
        (self.folder / "notified").remove(tombstone.name)
        self._evaluations.remove(tombstone.name)

    def leftovers(self, tombstones: Iterable[Tombstone]) -> Iterator[tuple[Tombstone, dict[str, FileFacts]]]:
        """Yield each pruned evaluation that still has a folder, with the files in it."""
        folders = set(self._evaluations.names())
        return (
            (each, (self._evaluations / each.name).files()) for each in tombstones if each.name in folders
        )

    def _read(self, name: str) -> Evaluation | None:
        folder = self._evaluations / name
        contents = set(folder.names())  # listed before the read, since another run may be creating it
        if not contents:
            return None
        frozen_file = read_checked(folder, "evaluation.json")
        if name in self.tombstones:  # asked after the read, since a prune may be deleting it
            return None
        if frozen_file:
            return Evaluation(folder, frozen_file, self.folder)
        if contents & WRITTEN_AFTER_CREATION:
            raise damage_error(folder, "evaluation.json", "is lost")
        return None


def _read_format(root: Folder) -> int | None:
    """Return the format in the store's `format.json`, if it has one. Raise if it is a later release's."""
    content = root.read("format.json")
    if content is None:
        return None
    try:
        found = json.loads(content)["format"]
    except (ValueError, TypeError, KeyError):
        raise damage_error(root, "format.json", "is unreadable") from None
    return check_format(found, f"The store at {root}")


def _refuse_change(root: Folder) -> None:
    raise StoreError(f"The store at {root} is open for reading only.")


def _write_format(root: Folder) -> None:
    """Mark the store with today's format, so that a release which would misread it refuses it."""
    if _read_format(root) != FORMAT:
        root.write("format.json", json.dumps({"format": FORMAT}).encode())
