"""What stays of an evaluation that was pruned: one file in `pruned/`, which holds its name for good.

The file is written before anything is deleted, and from then on the evaluation is not read, whatever is left
of it. It lies outside the evaluation's folder, so that putting back an older backup does not undo it.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field

from litmus_pipeline.model.errors import DamagedError, InputError
from litmus_pipeline.model.progress import listener
from litmus_pipeline.store.checksummed import encode_document, from_stored, read_checked
from litmus_pipeline.store.folder import Folder
from litmus_pipeline.store.frozen import Launch


@dataclass(frozen=True, kw_only=True)
class Tombstone:
    """`pruned/NAME.json`. It holds no payload or reply."""

    name: str
    suite: str
    created: str
    """When the evaluation was created, in UTC, as ISO 8601."""
    pruned: str
    """When it was pruned, in the same form."""
    decision: str
    """Its decision at that time."""
    failed_seeds: list[int]
    """The seeds under which it was below a floor."""
    compared_with: list[str]
    """The names of its reference and its baseline."""
    origin: str | None = None
    """The evaluation that it judged again, if it was a rejudge."""
    rank: list[str] = field(default_factory=list)
    """Its place in the order in which `last_admitted` picks."""
    candidate: str | None = None
    launch: Launch | None = None
    """How it was last started: its suite file, source and date. None if it was never fully created."""
    digest: str
    """The checksum of its `evaluation.json`, which names its folder in `ledgers/`."""


class Tombstones:
    """Reads and writes a store's `pruned/`."""

    def __init__(self, store_folder: Folder) -> None:
        self._folder = store_folder / "pruned"

    def __contains__(self, name: str) -> bool:
        """True if the name was pruned. A damaged tombstone counts too."""
        return self._folder.read(f"{name}.json") is not None

    def __iter__(self) -> Iterator[Tombstone]:
        """Yield each tombstone. Stray copies are passed over, and so, with a warning, are damaged files."""
        for name in self.names():
            try:
                if tombstone := self.find(name):
                    yield tombstone
            except DamagedError:
                listener().say(
                    f"{self._folder / name}.json is damaged, so any decision and failed seeds in it are "
                    f"passed over. Restore it from a backup, or delete it, which frees the name {name}."
                )

    def names(self) -> list[str]:
        return [file.removesuffix(".json") for file in self._folder.names(r"[A-Za-z0-9][\w.-]*\.json")]

    def add(self, tombstone: Tombstone) -> None:
        """Store the tombstone. Of two prunes at once, the first wins, since it saw the evaluation whole."""
        self._folder.create(f"{tombstone.name}.json", encode_document(asdict(tombstone)).content)

    def refuse(self, name: str) -> None:
        """Raise InputError if the name was pruned."""
        if name not in self:
            return
        details = ""
        with suppress(DamagedError):
            if tombstone := self.find(name):
                details = f" on {tombstone.pruned[:10]}, when its decision was `{tombstone.decision}`"
        raise InputError(
            f"{name} was pruned{details}. Without its evidence it admits nothing, and its name cannot be "
            "used again. Start a new evaluation under another name."
        )

    def find(self, name: str) -> Tombstone | None:
        """Return the tombstone, if there is one. Raises DamagedError if it fails its checksum."""
        file = read_checked(self._folder, f"{name}.json")
        fields = file.document() if file else {}
        if fields.get("name") != name:
            return None
        launch = fields.get("launch") and from_stored(Launch, fields["launch"])
        return from_stored(Tombstone, fields | {"launch": launch})
