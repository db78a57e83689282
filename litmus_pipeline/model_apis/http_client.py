"""Calling a model's API over HTTP: `Endpoint`, then the helpers that it shares with the witness."""

import json
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any

import aiohttp
from yarl import URL

from litmus_pipeline.model import limits
from litmus_pipeline.model.calls import Reply, no_reply
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.redaction import secrets_in, url_without_secrets
from litmus_pipeline.model.slots import Message
from litmus_pipeline.model.target import Judge, Target
from litmus_pipeline.model_apis import all_apis
from litmus_pipeline.model_apis.base import JsonObject, ModelApi
from litmus_pipeline.model_apis.pacing import Pacer, Retry, parse_retry_after
from litmus_pipeline.model_apis.proxy_variables import http_proxy_for

EVENT_STREAM = "text/event-stream"
NETWORK_ERRORS = (aiohttp.ClientError, TimeoutError)
"""What a request raises when the server is unreachable, too slow or cut off."""


@dataclass(frozen=True)
class EndpointResponse:
    """The parsed response to one request. A gateway may have written it in the model's place."""

    choices: list[Reply]
    headers: Mapping[str, str] = field(default_factory=dict)

    @property
    def reply(self) -> Reply:
        return self.choices[0]


class Endpoint:
    """The client for the model at a target's or a judge's `url`."""

    def __init__(self, spec: Target | Judge, session: aiohttp.ClientSession) -> None:
        self.api = all_apis()[spec.api]
        self.url = self.api.request_url(URL(spec.url or ""))
        self.name = url_without_secrets(self.url)
        self.pacer = Pacer(spec)
        self._spec = spec
        self._session = session
        api_headers = self.api.headers(read_api_key(spec), self.url)
        self._headers = merge_headers({"Content-Type": "application/json"}, api_headers, spec.headers)
        self._http_proxy = http_proxy_for(self.url)
        self._timeout = aiohttp.ClientTimeout(total=spec.timeout)
        self._has_answered = False

    def body(self, messages: list[Message], tools: list[Message], **defaults: Any) -> JsonObject:
        """Build a request body. The suite's `params` override `defaults`, and a None leaves its key out."""
        body = {"model": self._spec.model, **self.api.write_request(messages, tools), **defaults}
        return {key: value for key, value in (body | self._spec.params).items() if value is not None}

    async def post(self, body: JsonObject, more_headers: Mapping[str, str] | None = None) -> EndpointResponse:
        """Send one request, with no retry. A network error is returned as a reply with a flaw."""
        headers = merge_headers(self._headers, more_headers or {})
        content = bytearray()
        failure = None
        try:
            async with post_json(
                self._session, self.url, body, headers, self._http_proxy, self._timeout
            ) as response:
                try:
                    await read_body(response, content)
                except NETWORK_ERRORS as error:
                    failure = error
        except NETWORK_ERRORS as error:
            return EndpointResponse([no_reply(describe_network_error(error))])
        secrets = secrets_in(self._headers, self.url, body)
        choices = parse_response(self.api, response, content, secrets, failure)
        if not choices[0].flaw:
            self._has_answered = True
        return EndpointResponse(choices, response.headers)

    async def call_with_retries(self, send: Callable[[], Awaitable[EndpointResponse]]) -> EndpointResponse:
        """Call `send`, and retry it after a transport fault.

        Until the endpoint has answered once, silence, a 401 or a 404 means a wrong setting and is final.
        """

        def retry(response: EndpointResponse) -> Retry | None:
            reply = response.reply
            is_outage = reply.flaw == "transport" and reply.status != 0
            if is_outage or (reply.is_transport_fault and self._has_answered):
                return Retry(parse_retry_after(response.headers))
            return None

        return await self.pacer.send_with_retries(send, retry) or EndpointResponse(
            [no_reply("sending was stopped")]
        )

    def control_error(self, section: str, reply: Reply) -> InputError:
        """Return the error for a failed control request, naming the keys of `section` to check."""
        if reply.status in (401, 403):
            remedy = f"Check the key in `{section}.api_key_env`."
        elif reply.status == 400 and "temperature" in (reply.detail or ""):
            remedy = f"If this model takes no temperature, set `{section}.params: {{temperature: null}}`."
        elif reply.status in (400, 404, 422):
            remedy = f"Check `{section}.model`, `{section}.url` and `{section}.params`."
        elif reply.status and reply.flaw == "transport":
            remedy = "Check the server and what is behind it, then run again."
        else:
            remedy = f"Check `{section}.url` and `{section}.api`, and that the server is up."
        return InputError(f"The control request to {self.name} failed: {reply.detail}\n{remedy}")


def read_api_key(spec: Target | Judge) -> str | None:
    """Return the key in the variable that `api_key_env` names, or None if it names none."""
    if not spec.api_key_env:
        return None
    key = os.environ.get(spec.api_key_env, "").strip()
    if key and key.isascii() and key.isprintable():
        return key
    section = "target" if isinstance(spec, Target) else "judge"
    shown = f" ({spec.api_key_env})" if spec.api_key_env.isupper() else ""  # any other may be the key itself
    raise InputError(
        f"The environment variable that `{section}.api_key_env` names{shown} holds no key. Set it."
    )


def merge_headers(*layers: Mapping[str, str]) -> dict[str, str]:
    """Merge headers. A later layer overrides an earlier one's header of the same name, in any letter case."""
    merged: dict[str, str] = {}
    for layer in layers:
        overridden = {name.lower() for name in layer}
        merged = {name: value for name, value in merged.items() if name.lower() not in overridden}
        merged.update(layer)
    return merged


def new_session() -> aiohttp.ClientSession:
    """Return a session that keeps no cookies, and leaves concurrency and timeouts to each caller."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),  # uvicorn hangs up after five seconds
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(sock_connect=30),
        max_line_size=65536,
        max_field_size=65536,
    )


def post_json(
    session: aiohttp.ClientSession,
    url: URL,
    body: object,
    headers: Mapping[str, str],
    proxy: str | None,
    timeout: aiohttp.ClientTimeout,
) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
    """POST a JSON value. No redirect is followed, since it would take the key elsewhere."""
    data = json.dumps(body).encode()
    return session.post(url, data=data, headers=headers, proxy=proxy, timeout=timeout, allow_redirects=False)


async def read_body(response: aiohttp.ClientResponse, into: bytearray) -> None:
    """Read a response's body into a buffer, so that what came before a network error is not lost."""
    while piece := await response.content.readany():
        add_within_limit(into, piece)


def add_within_limit(body: bytearray, piece: bytes) -> None:
    """Append a piece to a body. Passing the size limit counts as a network error."""
    if len(body) + len(piece) > limits.RECORD_BYTES:
        raise aiohttp.ClientPayloadError("the reply is past the limit")
    body += piece


def parse_response(
    api: ModelApi,
    response: aiohttp.ClientResponse,
    body: bytearray,
    secrets: Iterable[str],
    failure: BaseException | None,
) -> list[Reply]:
    """Return a response's choices. `failure` is the network error, if any, that cut its body short."""
    streamed = response.content_type == EVENT_STREAM
    choices = api.read_reply(response.status, bytes(body), streamed=streamed, secrets=secrets)
    if failure:
        return [choice.broken_off(describe_network_error(failure)) for choice in choices]
    return choices


def describe_network_error(error: BaseException) -> str:
    """Describe the error without aiohttp's own message, which may quote a URL or header that holds a key."""
    if isinstance(error, TimeoutError):
        return "it timed out"
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the HTTP proxy answered {error.status}"
    if isinstance(error, aiohttp.ClientConnectorError):
        return f"cannot connect to {error.host}:{error.port} ({error.os_error})"
    return f"the connection broke ({type(error).__name__})"
