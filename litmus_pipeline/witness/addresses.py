"""Checking the `--upstream` and `--listen` of the witness and of the MCP proxy."""

from yarl import URL

from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.target import is_plain_url
from litmus_pipeline.model_apis.proxy_variables import is_loopback


def parse_upstream(upstream: str) -> URL:
    if "@" in upstream or "?" in upstream:
        raise InputError("--upstream must hold no user or query. Callers send their own credentials.")
    if not is_plain_url(upstream):
        raise InputError(f"--upstream {quoted(upstream)} is not a URL. Write it as http://HOST:PORT.")
    return URL(upstream)


def is_own_address(upstream: URL, listening: URL) -> bool:
    return upstream.port == listening.port and is_loopback(upstream.host)


def cannot_listen(host: str, port: int, error: OSError | UnicodeError) -> InputError:
    cause = error.strerror if isinstance(error, OSError) else "that is not a host's name"
    return InputError(f"Cannot listen on {host}:{port}: {cause}. Change --listen.")
