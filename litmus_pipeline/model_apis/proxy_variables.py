"""Which HTTP proxy a request goes through, by the environment variables that curl reads.

It differs from curl in three ways. A loopback address is never proxied, `HTTP_PROXY` is read in upper case
too, as Python's clients read it, and a SOCKS proxy is refused.
"""

import os
import re
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from yarl import URL

from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.target import is_plain_url

_DEFAULT_PORTS = {"http": 1080, "https": 443}
"""curl's, for a proxy that names no port."""


def http_proxy_for(url: URL) -> str | None:
    """Return the proxy for this URL, or None to connect directly. Raises InputError if it cannot be used.

    Callers ask once, because aiohttp's own `trust_env` costs a thread for each request.
    """
    host = url.raw_host or ""
    variable = _first_set(f"{url.scheme}_proxy", "all_proxy")
    if not variable or is_loopback(host) or _is_exempt(host):
        return None
    address = os.environ[variable].strip()
    if "://" not in address:
        address = f"http://{address}"
    if not is_plain_url(address):  # never quoted, since it may hold a password
        is_socks = address.lower().startswith("socks")
        cause = "names a SOCKS proxy, which litmus cannot use" if is_socks else "is not an HTTP proxy's URL"
        raise InputError(f"{variable} {cause}. Set it to http://HOST:PORT, or add {host} to NO_PROXY.")
    proxy = URL(address)
    return str(proxy.with_port(proxy.explicit_port or _DEFAULT_PORTS[proxy.scheme]))


def is_loopback(host: str | None) -> bool:
    address = _as_address(host or "")
    return address.is_loopback if address else host == "localhost"


def _first_set(*names: str) -> str | None:
    """Return the first of these variables that has a value. Lower case comes before upper case."""
    return next((each for name in names for each in (name, name.upper()) if os.environ.get(each)), None)


def _is_exempt(host: str) -> bool:
    """True if NO_PROXY is `*`, or lists this host, a domain above it, or a range that holds its address."""
    variable = _first_set("no_proxy")
    listed = os.environ[variable] if variable else ""
    if listed == "*":
        return True
    entries = re.findall(r"[^,\s]+", listed.lower())
    if address := _as_address(host):
        return any(_is_in_range(address, entry) for entry in entries)
    domains = tuple(f".{entry.removeprefix('.').removesuffix('.')}" for entry in entries)
    return f".{host.removesuffix('.')}".endswith(domains)


def _as_address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None


def _is_in_range(address: IPv4Address | IPv6Address, entry: str) -> bool:
    try:
        return address in ip_network(entry, strict=False)
    except ValueError:
        return False
