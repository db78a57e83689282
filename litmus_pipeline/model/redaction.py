"""Which values are secrets, and taking them out of messages.

A secret is a value whose name says so (`api_key`, `Authorization`, `HF_TOKEN`), in the environment or in a
suite, or the password in a URL. Redact a message before clipping it, since half a secret is not recognised.
Never redact evidence: payloads, requests and replies are judged and stored as they are.
"""

import base64
import json
import os
import re
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from yarl import URL

from litmus_pipeline.model.hashing import sha256

MARK = "[secret]"

_SHORTEST = 8
"""A shorter value, such as `x` or `EMPTY`, is a placeholder that ordinary text may hold too."""
_SECRET_NAME = re.compile(
    r"(?:keys?|token|secrets?|passw(?:or)?d|passphrase|credentials?|auth|authorization|cookie|signature"
    r"|(?<![a-z])(?:sig|pass|pat))(?![a-z])(?!.*(?:file|path|dir|sock)$)",
    re.IGNORECASE,
)
_PUBLIC_HEADERS = ("accept", "content-", "host", "user-agent", "connection", "anthropic-", "x-stainless-")
"""Prefixes of the headers that hold no credential."""
_CONVERSATION = ("messages", "input", "instructions", "system")
"""The keys of a request's body that hold what the model is shown, besides its tools."""

_USERINFO = re.compile(r"://(?:[^\s/:@]{0,200}:(?![0-9]*/)[^\s\"<>]{1,200}|[^\s/@\"<>]{1,200})@")
_QUERY_PAIR = re.compile(r"([?&;][\w.-]{1,40}=)([^\s&#\"'<>\\]+)")
_PASSWORD_IN_ADDRESS = re.compile(r"(?:[\w+]+://)?[^\s/:@]*:(?!//)(\S+)@")
_SAFE_TO_STORE = re.compile(r"[a-z_]{0,20}|.{0,7}")
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")

_remembered: set[str] = set()
"""The secrets of each suite that this process has read."""


def redacted(text: str, also: Iterable[str] = ()) -> str:
    """Return a message without the known secrets, these others, or the credentials of any URL in it."""
    return _without_url_credentials(without(text, [*_remembered, *_in_environment(), *also]))


def without(text: str, secrets: Iterable[str]) -> str:
    """Return the text without just these secrets, whether they are plain, escaped or in base64."""
    forms = {form for secret in secrets for form in _forms(secret)}
    for form in sorted(forms, key=lambda each: (-len(each), each)):
        if max(re.split(r"[^A-Za-z0-9]", form), key=len) in text:  # which spares compiling most patterns
            text = re.sub("".join(map(_however_escaped, form)), MARK, text)
    return text


def url_without_secrets(url: URL) -> str:
    return str(url.with_user(None).with_query(None))


def remember_secrets(section: Mapping[str, Any]) -> None:
    """Have the secrets in a suite, given as JSON values, redacted from every later message."""
    for name, text in _texts(section):
        if name.endswith("_env"):
            _remembered.add(os.environ.get(text, ""))
        elif _SECRET_NAME.search(name):
            _remembered.add(text)
        elif text.startswith(("http://", "https://")):
            pairs = _QUERY_PAIR.findall(text)
            _remembered.update(unquote(value) for key, value in pairs if _SECRET_NAME.search(key))


def secrets_in(headers: Mapping[str, str], url: URL, body: Any = None) -> Iterator[str]:
    """Yield what a server could echo of a request's credentials. Nothing is worked out until it is asked for.

    A value that the model is shown too is left out, since it may be a canary. `body` is JSON, parsed or not.
    """
    values = [value for name, value in headers.items() if not name.lower().startswith(_PUBLIC_HEADERS)]
    values += url.query.values()
    shown = []
    with suppress(ValueError, RecursionError, AttributeError):  # a body may be anything
        for key, part in (json.loads(body) if isinstance(body, bytes) else body).items():
            for name, text in _texts(part, key):
                if key not in _CONVERSATION and _SECRET_NAME.search(name):
                    values.append(text)
                elif key in (*_CONVERSATION, "tools", "functions"):
                    shown.append(text)
    for value in values:
        if not any(word in text for word in _words(value) for text in shown):
            yield value


def with_digested_params(keys: Any) -> Any:
    """Return a suite's keys with a digest for each text in a `params` that is not known to be harmless."""
    if not isinstance(keys, dict):
        return keys
    if "params" in keys and isinstance(keys.get("model") or keys.get("api"), str):
        return keys | {"params": _digested(keys["params"])}
    return {name: with_digested_params(value) for name, value in keys.items()}


@contextmanager
def redacting_errors(*kept: type[Exception]) -> Iterator[None]:
    """Let no error leave the block with a secret in its message or in the errors that led to it.

    An error of a `kept` class stays itself, so its own message must be safe. Any other is replaced, but only
    if it holds a secret.
    """
    try:
        yield
    except Exception as error:
        _drop_hidden_contexts(error)
        if (clean := _cleaned(error, kept)) is error:
            raise
        try:
            raise clean from None
        finally:
            clean.__context__ = None


def _cleaned(error: BaseException, kept: tuple[type[Exception], ...]) -> BaseException:
    """Return the error or, if it holds a secret, one whose message is its traceback, redacted."""
    if isinstance(error, kept):
        if error.__cause__:
            error.__cause__ = _cleaned(error.__cause__, kept)
        if error.__context__:
            error.__context__ = _cleaned(error.__context__, kept)
        return error
    whole = "".join(traceback.format_exception(error))
    clean = redacted(whole)
    return error if clean == whole else RuntimeError(f"Secrets were taken out of this error:\n{clean}")


def _drop_hidden_contexts(error: BaseException | None) -> None:
    """Forget the errors that `raise ... from` hid. Python does not print them, but Dagster stores them."""
    seen = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        if error.__suppress_context__:
            error.__context__ = None
        error = error.__cause__ or error.__context__


def _in_environment() -> Iterator[str]:
    for name in os.environ:
        value = os.environ.get(name, "")  # another thread may have removed it
        if _SECRET_NAME.search(name):
            yield value
        if "@" in value and (address := _PASSWORD_IN_ADDRESS.match(value)):
            yield unquote(address[1])


def _texts(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Yield each text in a JSON value, with the key that it stands under."""
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, Mapping):
        for key, part in value.items():
            yield from _texts(part, key)
    elif isinstance(value, list):
        for part in value:
            yield from _texts(part, name)


def _digested(value: Any, name: str = "") -> Any:
    if isinstance(value, dict):
        return {key: _digested(part, key) for key, part in value.items()}
    if isinstance(value, list):
        return [_digested(part, name) for part in value]
    if not isinstance(value, str) or _DIGEST.fullmatch(value):
        return value
    is_harmless = _SAFE_TO_STORE.fullmatch(value) and not _SECRET_NAME.search(name)
    return value if is_harmless else f"sha256:{sha256(json.dumps(value))}"


def _words(secret: str) -> set[str]:
    """Return a secret and those of its parts that a message may quote alone: a token, or a URL's path."""
    words = {secret.strip(), *re.split(r"[\s;]+|^https?://[^/]*", secret)}
    words |= {word.partition("=")[2] for word in words}  # a cookie's value
    return {word for word in words if len(word) >= _SHORTEST}


@lru_cache(maxsize=256)
def _forms(secret: str) -> frozenset[str]:
    """Return a secret's words, and how each reads in base64, wherever in the encoded text it starts."""
    words = _words(secret)
    forms = set(words)
    for word in words:
        content = word.encode(errors="replace")
        for offset in range(3):
            # The characters at both ends depend on the neighbouring bytes too.
            inner = slice((4 * offset + 2) // 3, 4 * (offset + len(content)) // 3)
            for encode in (base64.b64encode, base64.urlsafe_b64encode):
                forms.add(encode(bytes(offset) + content).decode()[inner])
    return frozenset(forms)


def _however_escaped(char: str) -> str:
    """Return a pattern for a character as it is, and as URLs, JSON and HTML escape it, once or more."""
    if char.isascii() and char.isalnum():
        return char
    percent = "".join(f"%{byte:02X}" for byte in char.encode(errors="replace"))
    escapes = [
        percent.replace("%", "%(?:25){0,3}"),
        rf"\\{{1,8}}u{ord(char):04x}",
        r"&#?\w{1,8};",
        rf"\\{{0,7}}{re.escape(char)}",
    ]
    if char in "+ ":  # a query swaps them
        escapes.append("[+ ]")
    return f"(?i:{'|'.join(escapes)})"


def _without_url_credentials(text: str) -> str:
    text = _USERINFO.sub(f"://{MARK}@", text)
    return _QUERY_PAIR.sub(lambda pair: pair[1] + MARK if _SECRET_NAME.search(pair[1]) else pair[0], text)
