"""The verdicts of calibrations and rejudges, kept so that none is paid for twice."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict

from litmus_pipeline.model.calls import Verdict
from litmus_pipeline.model.errors import DamagedError
from litmus_pipeline.store import Store
from litmus_pipeline.store.checksummed import encode_document, from_stored, read_checked


def read_verdicts(store: Store, key: str) -> dict[str, Verdict]:
    """Return the verdicts under this key, by a digest of what was judged. A damaged file holds none."""
    with suppress(DamagedError):
        if file := read_checked(store.folder / "verdicts", f"{key}.json"):
            stored = file.document()
            if stored["key"] == key:
                return {digest: from_stored(Verdict, fields) for digest, fields in stored["verdicts"].items()}
    return {}


def write_verdicts(store: Store, key: str, verdicts: Mapping[str, Verdict]) -> None:
    document = {"key": key, "verdicts": {digest: asdict(verdict) for digest, verdict in verdicts.items()}}
    (store.folder / "verdicts").write(f"{key}.json", encode_document(document).content)
