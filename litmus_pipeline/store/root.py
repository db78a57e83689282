"""The store as a whole: its evaluations."""

from collections.abc import Iterator
from dataclasses import asdict
from functools import cache

from litmus_pipeline.files import locations
from litmus_pipeline.model.errors import InputError, did_you_mean, quoted
from litmus_pipeline.model.section import check_name
from litmus_pipeline.store.checksummed import StoredFile, damaged, encode_document, load
from litmus_pipeline.store.evaluation import LATER_FILES, Evaluation
from litmus_pipeline.store.folder import Folder
from litmus_pipeline.store.frozen import Frozen
from litmus_pipeline.store.versions import FORMAT, format_of, mark_format

__all__ = ["FORMAT", "Store"]


class Store:
    def __init__(self, location: str | None = None) -> None:
        """Opening a store writes nothing. The default is the one that the environment names."""
        root = Folder.at(location or locations.store_location())
        self.folder = root.watched(cache(lambda: mark_format(root)))
        self._evaluations = self.folder / "evaluations"
        # The mark is read twice, since another run may be creating the store.
        if format_of(root) is None and any(self.evaluations()) and format_of(root) is None:
            raise damaged(root, "format.json", "is lost")

    def names(self) -> list[str]:
        """The folders among the evaluations. `find` does not find one that is stray or was never finished."""
        local = self._evaluations.local
        return [name for name in self._evaluations.names() if not (local and (local / name).is_file())]

    def evaluations(self) -> Iterator[Evaluation]:
        """Every evaluation, with any copy that was made of its folder."""
        return filter(None, map(self._read, self.names()))

    def find(self, name: str) -> Evaluation | None:
        evaluation = self._read(check_name(name))
        if evaluation and evaluation.name != name:
            raise damaged(evaluation.folder, "evaluation.json", f"belongs to {evaluation.name}")
        return evaluation

    def open(self, name: str) -> Evaluation:
        if (evaluation := self.find(name)) is None:
            raise InputError(
                f"There is no evaluation {quoted(name)} in {self.folder}. {did_you_mean(name, self.names())}"
            )
        return evaluation

    def create(self, frozen: Frozen, *manifests: StoredFile) -> Evaluation:
        """If another run has just created it, that one is returned."""
        folder = self._evaluations / check_name(frozen.name)
        for manifest in manifests:
            (folder / "manifest").write(f"{manifest.digest}.parquet", manifest.content)
        folder.create("evaluation.json", encode_document(asdict(frozen)).content)
        return self.open(frozen.name)

    def discard_if_empty(self, name: str) -> None:
        """Free the name of an evaluation that never got a trial."""
        if (evaluation := self.find(name)) and not any(
            evaluation.has_journal(seed) or evaluation.delivered(seed).parts for seed in evaluation.seeds()
        ):
            self._evaluations.remove(name)
            (self.folder / "ledgers").remove(evaluation.digest)

    def _read(self, name: str) -> Evaluation | None:
        folder = self._evaluations / name
        held = set(folder.names())  # listed before the read, since another run may be creating it
        if terms := load(folder, "evaluation.json") if held else None:
            return Evaluation(folder, terms, self.folder / "ledgers" / terms.digest)
        if held & LATER_FILES:
            raise damaged(folder, "evaluation.json", "is lost")
        return None
