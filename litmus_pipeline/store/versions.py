"""The store's format version, and reading what another release wrote."""

import json
from collections.abc import Mapping
from dataclasses import fields
from typing import TYPE_CHECKING, Any, TypeVar

from litmus_pipeline.model.errors import StoreError, quoted
from litmus_pipeline.store.checksummed import damaged
from litmus_pipeline.store.folder import Folder

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

FORMAT = 2
"""It rises only for a change that an older release must not ignore."""

_Stored = TypeVar("_Stored", bound="DataclassInstance")


def from_stored(kind: type[_Stored], stored: Mapping[str, Any]) -> _Stored:
    """A stored object as a dataclass. Absent fields get their defaults, and unknown ones are ignored."""
    return kind(**{field.name: stored[field.name] for field in fields(kind) if field.name in stored})


def format_of(store: Folder) -> int | None:
    """The format that a store is marked with. A later one than this release reads is refused."""
    if (content := store.read("format.json")) is None:
        return None
    try:
        found = json.loads(content)["format"]
    except (ValueError, TypeError, KeyError):
        raise damaged(store, "format.json", "is unreadable") from None
    return check_format(found, f"The store at {store}")


def check_format(found: object, subject: str) -> int:
    if not isinstance(found, int) or not 1 <= found <= FORMAT:
        raise StoreError(
            f"{subject} has format {quoted(found)}, and this release reads formats up to {FORMAT}. "
            "Upgrade litmus-pipeline."
        )
    return found


def mark_format(store: Folder) -> None:
    """Mark a store with today's format, so that a release which would misread it refuses it."""
    if format_of(store) != FORMAT:
        store.write("format.json", json.dumps({"format": FORMAT}).encode())
