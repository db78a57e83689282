"""The list of what one seed has stored, by which a loss shows."""

from litmus_pipeline.store.folder import Folder


class SeedLedger:
    """A small file for each entry. Entries are never removed.

    The store keeps a copy outside the evaluation's folder, where restoring an older backup leaves it alone.
    """

    def __init__(self, own: Folder, copy: Folder) -> None:
        self._own, self._copy = own, copy

    def write(self, entry: str, content: bytes = b"") -> None:
        self._own.write(entry, content)
        self._copy.write(entry, content, durable=False)

    def own_entries(self, pattern: str) -> set[str]:
        """The entries in the evaluation's folder that match a regular expression."""
        return set(self._own.names(pattern))

    def entries(self, pattern: str) -> set[str]:
        """The entries in either place that match a regular expression."""
        return {*self._own.names(pattern), *self._copy.names(pattern)}

    def count(self, entry: str) -> int:
        """The higher of the numbers that the two places hold for an entry."""
        contents = (folder.read(entry) or b"" for folder in (self._own, self._copy))
        return max((int(content) for content in contents if content.isdigit()), default=0)
