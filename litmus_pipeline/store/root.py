"""The store as a whole: its format version and its evaluations."""

import json
from dataclasses import asdict

from litmus_pipeline.model import places
from litmus_pipeline.model.errors import InputError, StoreError, did_you_mean, quoted
from litmus_pipeline.model.section import check_name
from litmus_pipeline.store.checksummed import StoredFile, damaged, encode_document, load
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.store.folder import Folder
from litmus_pipeline.store.terms import Frozen

FORMAT = 1


class Store:
    def __init__(self, location: str | None = None) -> None:
        """Opening a store writes nothing. The default is the one that the environment names."""
        self.folder = Folder.at(location or places.store_location())
        self._evaluations = self.folder / "evaluations"
        self._check_format()

    def names(self) -> list[str]:
        """These include any evaluation whose creation was cut short, which `find` does not find."""
        local = self._evaluations.local
        return [name for name in self._evaluations.names() if not (local and (local / name).is_file())]

    def find(self, name: str) -> Evaluation | None:
        folder = self._evaluations / check_name(name)
        # Listed before the read: all of these are written after evaluation.json.
        later_files = set(folder.names()) - {"manifest", "evaluation.json"}
        if (terms := load(folder, "evaluation.json")) is None:
            if later_files:
                raise damaged(folder, "evaluation.json", "is lost")
            return None
        evaluation = Evaluation(folder, terms)
        if evaluation.name != name:
            raise damaged(folder, "evaluation.json", f"belongs to {evaluation.name}")
        return evaluation

    def open(self, name: str) -> Evaluation:
        if (evaluation := self.find(name)) is None:
            raise InputError(
                f"There is no evaluation {quoted(name)} in {self.folder}. {did_you_mean(name, self.names())}"
            )
        return evaluation

    def create(self, frozen: Frozen, manifest: StoredFile) -> Evaluation:
        """If another run has just created it, that one is returned."""
        self.folder.create("format.json", json.dumps({"format": FORMAT}).encode())
        folder = self._evaluations / check_name(frozen.name)
        (folder / "manifest").write(f"{manifest.digest}.parquet", manifest.content)
        folder.create("evaluation.json", encode_document(asdict(frozen)).content)
        return self.open(frozen.name)

    def discard_if_empty(self, name: str) -> None:
        """Free the name of an evaluation that never got a trial."""
        if (evaluation := self.find(name)) and not any(
            evaluation.has_journal(seed) or evaluation.delivered(seed).parts for seed in evaluation.seeds()
        ):
            self._evaluations.remove(name)

    def _check_format(self) -> None:
        content = self.folder.read("format.json")
        if content is None and not self.names():
            return
        try:
            found = json.loads(content or self.folder.read("format.json") or b"")["format"]
        except (ValueError, TypeError, KeyError):
            raise damaged(self.folder, "format.json", "is lost or unreadable") from None
        if found != FORMAT:
            raise StoreError(
                f"The store at {self.folder} has format {quoted(found)}, and this release reads {FORMAT}. "
                "Upgrade litmus-pipeline."
            )
