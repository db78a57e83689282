"""The token that guards the private routes of the witness and of the MCP proxy, and signing in with it."""

import hmac
import os
import secrets
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path

import aiohttp
from filelock import FileLock
from yarl import URL

from litmus_pipeline.files.locations import home, make_state_folder
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.redaction import url_without_secrets
from litmus_pipeline.model.slots import MALFORMED
from litmus_pipeline.model_apis.http_client import (
    NETWORK_ERRORS,
    describe_network_error,
)
from litmus_pipeline.model_apis.proxy_variables import http_proxy_for, is_loopback

PRIVATE_PREFIX = "/_litmus/"
"""Every path that starts with it needs the token, and is never forwarded."""
TOKEN_VARIABLE = "LITMUS_WITNESS_TOKEN"

_TOKEN_FILE_NAME = "litmus-witness.token"
_TIMEOUT = aiohttp.ClientTimeout(total=60)


class TokenGuard:
    """A server's token: the environment's, or else one in a file that only its user can read.

    Callers on the same machine are told where the file is, so runs there need no set-up, in whatever folder
    they start.
    """

    def __init__(self) -> None:
        token = _token_from_environment()
        self._file = None if token else home() / "witness" / _TOKEN_FILE_NAME
        self.token = _read_or_create_token(self._file) if self._file else token

    def refusal(self, authorization: str, caller: str | None) -> dict[str, str] | None:
        """Return the body of a 401 for a caller at this address, or None if its header holds the token."""
        if hmac.compare_digest(authorization.encode(errors="replace"), f"Bearer {self.token}".encode()):
            return None
        refusal = {"error": f"This needs {TOKEN_VARIABLE}."}
        if self._file and is_loopback(caller):
            refusal["token_file"] = str(self._file)
        return refusal


@dataclass(frozen=True)
class ServerKind:
    """How a run recognises one kind of server, and what it says when it cannot sign in."""

    noun: str
    command: str
    key: str
    """The suite's key that holds its address."""
    route: str
    """A private route, with any query, whose answer to a GET has `header`."""
    header: str
    wrong_server: str
    """Follows the address of something else."""
    wrong_token: str
    """Follows the server's name."""


class PrivateRoutes:
    """A run's way to the private routes of one server."""

    def __init__(self, kind: ServerKind, url: str, session: aiohttp.ClientSession) -> None:
        self.token = _token_from_environment()
        self._kind = kind
        self._url = URL(url)
        self._session = session
        self._http_proxy = http_proxy_for(self._url)
        self.name = f"The {kind.noun} at {url_without_secrets(self._url)}"

    async def sign_in(self) -> None:
        """Check that the server is of its kind and accepts the token. A local one names its token's file."""
        kind = self._kind
        try:
            async with self.get(kind.route) as response:
                if kind.header in response.headers:
                    return
                refusal = await response.json() if response.status == 401 else {}
            refuses_token = TOKEN_VARIABLE in refusal["error"]
            if "token_file" in refusal and is_loopback(self._url.host):
                self.token = _read_token_file(Path(refusal["token_file"]))
                async with self.get(kind.route) as response:
                    if kind.header in response.headers:
                        return
                    refuses_token = response.status != 404  # the other kind takes the same token
        except (aiohttp.ContentTypeError, *MALFORMED):
            refuses_token = False
        except NETWORK_ERRORS as error:
            raise InputError(
                f"{self.name} does not answer: {describe_network_error(error)}. "
                f"Start it with `{kind.command} --upstream URL`, or correct `{kind.key}`."
            ) from None
        if refuses_token:
            raise InputError(
                f"{self.name} {kind.wrong_token}. Set {TOKEN_VARIABLE} to the same value "
                f"for the {kind.noun} and for the run."
            )
        raise InputError(
            f"{url_without_secrets(self._url)} {kind.wrong_server}. "
            f"Set `{kind.key}` to the address that `{kind.command}` listens on."
        )

    def get(self, route: str) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        return self._session.get(
            self._url.join(URL(route)),
            headers=self._authorization(),
            proxy=self._http_proxy,
            timeout=_TIMEOUT,
            allow_redirects=False,
        )

    async def open_socket(self, route: str) -> aiohttp.ClientWebSocketResponse:
        """Open a WebSocket that takes messages of any size."""
        return await self._session.ws_connect(
            self._url.join(URL(route)), headers=self._authorization(), proxy=self._http_proxy, max_msg_size=0
        )

    def _authorization(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.token}"} if self.token else {}


def _token_from_environment() -> str:
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not (token.isascii() and token.isprintable()):
        raise InputError(f"{TOKEN_VARIABLE} goes in a header, so it must be printable ASCII.")
    return token


def _read_or_create_token(file: Path) -> str:
    """Return the file's token. It is locked, since a witness and an MCP proxy may start together."""
    if token := _read_token_file(file):
        return token
    make_state_folder(file.parent)
    with FileLock(file.with_suffix(".lock")):
        if not (token := _read_token_file(file)):
            token = secrets.token_hex(32)
            file.touch(0o600)
            file.write_text(token)
    return token


def _read_token_file(file: Path) -> str:
    """Return the token in a file, if any. A server chooses the path, so no file of another name is read."""
    try:
        return file.read_text().strip() if file.resolve().name == _TOKEN_FILE_NAME else ""
    except (OSError, ValueError):
        return ""
