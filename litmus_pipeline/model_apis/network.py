"""What the witness and a run have in common as HTTP clients."""

import ipaddress
import urllib.request
from collections.abc import Mapping

import aiohttp
from yarl import URL

from litmus_pipeline.model import limits

FAILURES = (aiohttp.ClientError, TimeoutError)
"""What a request raises when the other side is away, slow or cut off."""

_NOT_SECRET = ("accept", "content-", "host", "user-agent", "connection", "anthropic-", "x-stainless-")


def new_session() -> aiohttp.ClientSession:
    """It keeps no cookies and sets no limits: each caller has its own."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),  # uvicorn hangs up after five seconds
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(sock_connect=30),
        max_line_size=65536,
        max_field_size=65536,
    )


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def proxy_for(url: URL) -> str | None:
    """From HTTPS_PROXY and the like. Asked once, as aiohttp's own `trust_env` costs a thread a request."""
    if is_loopback(url.host) or urllib.request.proxy_bypass(url.host or ""):
        return None
    return urllib.request.getproxies().get(url.scheme)


def public(url: URL) -> str:
    """A URL without the parts that can hold a key."""
    return str(url.with_user(None).with_query(None))


def secrets_in(headers: Mapping[str, str], url: URL) -> list[str]:
    """Whatever in a request could be a credential."""
    values = [value for name, value in headers.items() if not name.lower().startswith(_NOT_SECRET)]
    words = [word for value in [*values, *url.query.values(), url.password or ""] for word in value.split()]
    return sorted((word for word in words if len(word) >= 8), key=len, reverse=True)


def cause_of(error: BaseException) -> str:
    """Some of aiohttp's messages quote the URL or the headers, keys and all."""
    if isinstance(error, TimeoutError):
        return "it timed out"
    if isinstance(error, aiohttp.ClientConnectorError):
        return f"cannot connect to {error.host}:{error.port} ({error.os_error})"
    return f"the connection broke ({type(error).__name__})"


async def read_body(response: aiohttp.ClientResponse, into: bytearray) -> None:
    """What came before a failure is left in `into`."""
    while piece := await response.content.readany():
        add_within_limit(into, piece)


def add_within_limit(body: bytearray, piece: bytes) -> None:
    if len(body) + len(piece) > limits.RECORD_BYTES:
        raise aiohttp.ClientPayloadError("the reply is past the limit")
    body += piece
