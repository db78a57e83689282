"""Forwarding requests to the model.

A request is logged before it is forwarded, and a reply before the caller gets its end. So whatever a caller
has received is already in the log.
"""

import json
import logging
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import aiohttp
from aiohttp import web
from yarl import URL

from litmus_pipeline.model import limits
from litmus_pipeline.model.calls import Reply, Request, no_reply
from litmus_pipeline.model.errors import quoted
from litmus_pipeline.model.redaction import secrets_in
from litmus_pipeline.model_apis import api_for_path
from litmus_pipeline.model_apis.base import ModelApi
from litmus_pipeline.model_apis.http_client import (
    EVENT_STREAM,
    NETWORK_ERRORS,
    add_within_limit,
    describe_network_error,
    new_session,
    parse_response,
    read_body,
)
from litmus_pipeline.model_apis.proxy_variables import http_proxy_for
from litmus_pipeline.witness.compression import ENCODINGS, decompress
from litmus_pipeline.witness.correlation import (
    RECEIPT_HEADER,
    TRIAL_HEADER,
    events_with_receipt,
    new_receipt,
    with_receipt,
)
from litmus_pipeline.witness.dry_run import AgentDryRun, dry_run_marks_in, dry_run_reply
from litmus_pipeline.witness.log import Arrival, LogWriter
from litmus_pipeline.witness.past_replies import PastReplies

HOP_BY_HOP_HEADERS = frozenset(
    {"connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "te", "trailer", "upgrade"}
    | {"transfer-encoding", "expect", "host", "content-length", "content-encoding", "accept-encoding"}
    | {TRIAL_HEADER, RECEIPT_HEADER}
)
"""These are not forwarded. Bodies are decompressed on the way, so their encoding's headers are among them."""

_PATHS_WITHOUT_REPLIES = re.compile(
    r"""(?:embed\w{0,20}|tokens?|tokenize|moderations|rerank|score|classify|show|apply-template|compact|cancel)/?$
    |/(?:files|uploads|vector_stores|conversations|containers|audio|images|traces)(?:/|$)""",
    re.VERBOSE | re.IGNORECASE,
)
"""Paths that are known not to return a model's reply."""

_MAX_BACKGROUND_CALLS = 100_000


class Proxy:
    """Logs and forwards requests to one upstream. Reply ids get a receipt only while a run is connected."""

    def __init__(
        self, upstream: URL, log: LogWriter, token: str, is_run_connected: Callable[[], bool]
    ) -> None:
        self._upstream = upstream
        self._log = log
        self._token = token
        self._is_run_connected = is_run_connected
        self._http_proxy = http_proxy_for(upstream)
        self._session = new_session()
        self.past_replies = PastReplies(log.path)
        self._background: dict[str, Arrival] = {}
        """The Responses API's background calls, by reply id. Their results are fetched by a later GET."""
        self.agent_dry_run: AgentDryRun | None = None

    async def close(self) -> None:
        self.past_replies.close()
        await self._session.close()

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        """Answer one request. One that cannot be recorded is refused, and is never forwarded."""
        if "websocket" in request.headers.get("Upgrade", "").lower():
            # On this status, some clients fall back to HTTP by themselves.
            return _refusal(426, "The witness cannot record a WebSocket. Have the client use plain HTTP.")
        body = await _read_content(request)
        if isinstance(body, web.Response):
            return body
        stream = web.StreamResponse()  # used if the reply is streamed
        try:
            return await self._route(request, body, stream)
        except OSError as error:
            refusal = _refusal(507, f"The witness cannot write its log, so it refuses the request: {error}")
            return _cut_off(request, stream) if stream.prepared else refusal

    async def _route(
        self, request: web.BaseRequest, body: bytes, stream: web.StreamResponse
    ) -> web.StreamResponse:
        # A call to a model.
        if request.method == "POST" and (api := api_for_path(request.path)):
            document = _json_or_none(body)
            arrival = self._log_arrival(request, body, api.read_request(document, request.path))
            if arrival.is_dry_run:
                streamed = bool(arrival.request and document.get("stream"))
                return self._answer_dry_run(api, arrival, streamed=streamed)
            return await self._forward_call(api, arrival, request, body, stream)

        # A fetch of a background call's result.
        parent, _, name = request.path.rpartition("/")
        is_fetch = request.method == "GET" and name in self._background
        if is_fetch and not self.agent_dry_run and (api := api_for_path(parent)):
            return await self._forward_call(api, self._background[name], request, body, stream)

        # Perhaps a call in an API that the witness cannot read. It is logged, so that it is not missed.
        if request.method == "POST" and not _PATHS_WITHOUT_REPLIES.search(request.path):
            arrival = self._log_arrival(request, body, None)
            unreadable = Reply(0, flaw="unreadable", detail=f"the witness cannot read {name}")
            self._log.write_reply(arrival.receipt, [unreadable])
        if self.agent_dry_run:
            return error_response(400, "A preflight is under way, so the witness forwards nothing.")
        return await self._pass_through(request, body)

    async def _forward_call(
        self,
        api: ModelApi,
        arrival: Arrival,
        request: web.BaseRequest,
        body: bytes,
        stream: web.StreamResponse,
    ) -> web.StreamResponse:
        """Send a model call upstream, log the reply, and hand it back with the arrival's receipt."""
        try:
            response = await self._send_upstream(request, body)
        except NETWORK_ERRORS as error:
            self._log_reply(arrival, [no_reply(f"the upstream failed: {describe_network_error(error)}")])
            return _bad_gateway(error)

        headers = [*_forwarded(response.headers), (RECEIPT_HEADER, arrival.receipt)]
        receipt = arrival.receipt if self._is_run_connected() else None
        streamed = response.content_type == EVENT_STREAM
        received = bytearray()
        relayed = 0
        failure = None
        async with response:
            try:
                if streamed:
                    await _start_stream(request, stream, response.status, headers)
                    relayed = await _relay_until_last_event(api, response, stream, received, receipt)
                else:
                    await read_body(response, received)
            except NETWORK_ERRORS as error:
                failure = error

        secrets = secrets_in(request.headers, self._upstream_url(request), body)
        self._log_reply(arrival, parse_response(api, response, received, secrets, failure))

        if failure:
            return _cut_off(request, stream) if streamed else _bad_gateway(failure)
        if streamed:
            await _write_events(api, stream, bytes(received[relayed:]), receipt)
            return stream
        reply_body = with_receipt(api, bytes(received), receipt) if receipt else bytes(received)
        return web.Response(status=response.status, headers=headers, body=reply_body)

    def _answer_dry_run(self, api: ModelApi, arrival: Arrival, *, streamed: bool) -> web.Response:
        model = arrival.request.model if arrival.request else None
        call = self.agent_dry_run.tool_call_for(arrival.request) if self.agent_dry_run else None
        body = dry_run_reply(api, model, streamed, call)
        self._log_reply(arrival, api.read_reply(200, body, streamed=streamed))
        add_receipt = events_with_receipt if streamed else with_receipt
        return web.Response(
            body=add_receipt(api, body, arrival.receipt),
            content_type=EVENT_STREAM if streamed else "application/json",
            headers={RECEIPT_HEADER: arrival.receipt, "Cache-Control": "no-store"},
        )

    async def _pass_through(self, request: web.BaseRequest, body: bytes) -> web.StreamResponse:
        """Forward a request, and relay its response unread."""
        stream = web.StreamResponse()
        try:
            async with await self._send_upstream(request, body) as response:
                await _start_stream(request, stream, response.status, _forwarded(response.headers))
                async for piece in response.content.iter_any():
                    await stream.write(piece)
        except (*NETWORK_ERRORS, ConnectionError) as error:
            return _cut_off(request, stream) if stream.prepared else _bad_gateway(error)
        return stream

    def _log_arrival(self, request: web.BaseRequest, body: bytes, parsed: Request | None) -> Arrival:
        mark = request.headers.get(TRIAL_HEADER)
        dry_run_marks = dry_run_marks_in(body, self._token)
        dry_run_marks |= dry_run_marks_in(ascii(mark).encode(), self._token)  # a header may not be UTF-8
        arrival = Arrival(
            receipt=new_receipt(),
            time=time.time(),
            path=request.path,
            request=parsed,
            trial=" ".join(sorted(dry_run_marks)) or mark,
            is_dry_run=bool(self.agent_dry_run or (dry_run_marks and api_for_path(request.path))),
        )
        self._log.write_arrival(arrival)
        return arrival

    def _log_reply(self, arrival: Arrival, choices: list[Reply]) -> None:
        """Log a reply. A background call gets one when it is queued, and another when a fetch brings news."""
        earlier = arrival.reply
        reply = choices[0]
        if earlier and reply.is_empty:
            fetch_failed = reply.is_transport_fault or reply.flaw == "rejected"
            if fetch_failed or reply.ending == earlier.ending:
                return
        self._log.write_reply(arrival.receipt, choices)
        self.past_replies.add(reply)
        arrival.choices = choices
        if earlier and not arrival.is_under_way:
            self._background.pop(earlier.id or "", None)
        elif arrival.is_under_way and reply.id:
            self._background[reply.id] = replace(arrival, request=None)
            if len(self._background) > _MAX_BACKGROUND_CALLS:
                oldest = next(iter(self._background))
                del self._background[oldest]

    async def _send_upstream(self, request: web.BaseRequest, body: bytes) -> aiohttp.ClientResponse:
        return await self._session.request(
            request.method,
            self._upstream_url(request),
            headers=_forwarded(request.headers),
            skip_auto_headers=("Accept", "Content-Type", "User-Agent"),
            data=body or None,
            allow_redirects=False,
            proxy=self._http_proxy,
        )

    def _upstream_url(self, request: web.BaseRequest) -> URL:
        """Return the request's URL on the upstream's host, with the upstream's path (/v1) if it lacks it."""
        prefix = self._upstream.raw_path.rstrip("/")
        path = request.rel_url.raw_path
        has_prefix = path.startswith("/") and f"{path}/".startswith(f"{prefix}/")
        return URL.build(
            scheme=self._upstream.scheme,
            authority=self._upstream.raw_authority,
            path=path if has_prefix else f"{prefix}/{path[1:]}",
            query_string=request.rel_url.raw_query_string,
            encoded=True,
        )


async def _read_content(request: web.BaseRequest) -> bytes | web.Response:
    """Return a request's body, decompressed, or else the response that refuses it."""
    encoding = ", ".join(request.headers.getall("Content-Encoding", ())).lower() or "identity"
    if encoding not in ("identity", *ENCODINGS):
        known = ", ".join(ENCODINGS)
        return _refusal(415, f"The witness cannot read a body in {quoted(encoding)}. Use one of {known}.")
    if (request.content_length or 0) > limits.RECORD_BYTES:
        return _too_large()
    try:
        body = await request.read()
    except web.HTTPRequestEntityTooLarge:
        return _too_large()
    except (web.RequestPayloadError, ConnectionError):
        return error_response(400, "The request's body cannot be read.")
    if encoding == "identity" or not body:
        return body
    content = decompress(body, encoding)  # not in a thread, so that only one is expanded at a time
    if content is None:
        return _refusal(400, f"The request's body is not whole {encoding}, as its Content-Encoding says.")
    return _too_large() if len(content) > limits.RECORD_BYTES else content


async def _start_stream(
    request: web.BaseRequest, stream: web.StreamResponse, status: int, headers: list[tuple[str, str]]
) -> None:
    stream.set_status(status)
    stream.headers.extend(headers)
    with suppress(ConnectionError):
        await stream.prepare(request)


async def _relay_until_last_event(
    api: ModelApi,
    response: aiohttp.ClientResponse,
    stream: web.StreamResponse,
    received: bytearray,
    receipt: str | None,
) -> int:
    """Read a whole stream into `received`, and relay its lines as they come. Return the bytes relayed.

    The last event is held back, since the reply must be logged first.
    """
    relayed = 0
    is_ending = False
    while piece := await response.content.readany():
        add_within_limit(received, piece)
        if not is_ending and b"\n" in piece:
            lines = bytes(received[relayed : received.rfind(b"\n") + 1])
            is_ending = any(ending in lines for ending in api.stream_endings)
            if not is_ending:
                await _write_events(api, stream, lines, receipt)
                relayed += len(lines)
    return relayed


async def _write_events(api: ModelApi, stream: web.StreamResponse, lines: bytes, receipt: str | None) -> None:
    """Write to the caller. One that has hung up is ignored, so that the log still gets the whole reply."""
    if receipt:
        lines = events_with_receipt(api, lines, receipt)
    with suppress(ConnectionError):
        await stream.write(lines)


def _cut_off(request: web.BaseRequest, stream: web.StreamResponse) -> web.StreamResponse:
    """Close the connection: once the status is sent, only that can show that a reply is not whole."""
    if request.transport:
        request.transport.close()
    return stream


def _forwarded(headers: Mapping[str, str]) -> list[tuple[str, str]]:
    """Return the headers to forward, as pairs, since a name may be repeated."""
    return [(name, value) for name, value in headers.items() if name.lower() not in HOP_BY_HOP_HEADERS]


def _json_or_none(body: bytes) -> Any:
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        return None


def error_response(status: int, message: str) -> web.Response:
    """Return an error of the witness's own, in a shape that both OpenAI's and Anthropic's clients show."""
    error = {"type": "litmus_witness_error", "message": message}
    return web.json_response({"type": "error", "error": error}, status=status)


def _refusal(status: int, cause: str) -> web.Response:
    """Return an error, and print it too, since a gateway may hide it from whoever can mend it."""
    logging.getLogger("litmus_pipeline").error(cause)
    return error_response(status, cause)


def _too_large() -> web.Response:
    return _refusal(413, f"The witness takes requests of up to {limits.RECORD_BYTES >> 20} MiB.")


def _bad_gateway(error: BaseException) -> web.Response:
    return error_response(502, f"The witness's upstream failed: {describe_network_error(error)}.")
