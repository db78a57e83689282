"""The one hash that the project uses."""

import hashlib
import json
from typing import Any

_canonical_json = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


def sha256(content: str | bytes) -> str:
    """Return the hex SHA-256 of bytes, or of a text's UTF-8 bytes.

    A lone surrogate is hashed as its own three bytes, so it never collides with its escaped spelling.
    """
    raw = content.encode("utf-8", "surrogatepass") if isinstance(content, str) else content
    return hashlib.sha256(raw).hexdigest()


def digest_of(value: Any) -> str:
    """Return the SHA-256 of a JSON value, whatever the order of its keys."""
    return sha256(_canonical_json(value))
