"""The token that guards the log.

Without LITMUS_WITNESS_TOKEN the witness makes one, in a file that only its user can read, and tells a
caller on the same machine where that file is. So runs there need no set-up, in whatever folder they start.
"""

import os
import secrets
from pathlib import Path

from litmus_pipeline.files.locations import home
from litmus_pipeline.model.errors import InputError

TOKEN_VARIABLE = "LITMUS_WITNESS_TOKEN"
_FILE_NAME = "litmus-witness.token"


def token_from_environment() -> str | None:
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not (token.isascii() and token.isprintable()):
        raise InputError(f"{TOKEN_VARIABLE} goes in a header, so it must be printable ASCII.")
    return token or None


def own_token() -> tuple[str, Path | None]:
    """The witness's token, and the file that holds it if the environment does not."""
    if token := token_from_environment():
        return token, None
    file = home() / "witness" / _FILE_NAME
    if not (token := token_in(file)):
        file.parent.mkdir(parents=True, exist_ok=True)
        token = secrets.token_hex(32)
        file.touch(0o600)
        file.write_text(token)
    return token, file


def token_in(file: Path) -> str | None:
    """A server names the file, so no file but a witness's token is ever read."""
    try:
        return file.read_text().strip() if file.resolve().name == _FILE_NAME else None
    except (OSError, ValueError):
        return None
