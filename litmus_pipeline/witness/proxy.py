"""Forwarding one request to the upstream, with the log written first."""

import json
import logging
import re
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

import aiohttp
from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from litmus_pipeline.model import limits
from litmus_pipeline.model.calls import Reply, Request, no_reply
from litmus_pipeline.model_apis import api_at, network
from litmus_pipeline.model_apis.base import ModelApi
from litmus_pipeline.witness import rehearsal
from litmus_pipeline.witness.log import Arrival, LogWriter
from litmus_pipeline.witness.receipts import (
    RECEIPT_HEADER,
    TRIAL_HEADER,
    new_receipt,
    stamped,
    stamped_events,
)
from litmus_pipeline.witness.turns import Turns

_EVENT_STREAM = "text/event-stream"
_OF_ONE_HOP = frozenset(
    {"connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "te", "trailer", "upgrade"}
    | {"transfer-encoding", "expect", "host", "content-length", "content-encoding", "accept-encoding"}
    | {TRIAL_HEADER, RECEIPT_HEADER}
)
"""Bodies are decompressed on the way, so the headers about their encoding end here too."""


_NO_MODEL_ANSWERS = re.compile(
    r"""(?:embed\w*|tokens?|tokenize|moderations|rerank|score|classify|show|apply-template|compact|cancel)/?$
    |/(?:files|uploads|vector_stores|conversations|containers|audio|images|traces)(?:/|$)""",
    re.VERBOSE | re.IGNORECASE,
)
"""Any other POST may be a model API that the witness cannot read. It is logged, so that it is not missed."""
_BACKGROUND_CALLS = 100_000
_FETCH_FAULTS = ("transport", "misrouted", "rejected")


def refusal(status: int, message: str) -> web.Response:
    """In a shape that both official clients show."""
    error = {"type": "litmus_witness_error", "message": message}
    return web.json_response({"type": "error", "error": error}, status=status)


class Proxy:
    def __init__(self, upstream: URL, log: LogWriter, token: str, turns: Turns) -> None:
        self._upstream, self._log, self._token, self._turns = upstream, log, token, turns
        self._via = network.proxy_for(upstream)
        self._session = network.new_session()
        self._background: dict[str, Arrival] = {}
        """The calls whose results will be fetched later, by their reply's id."""

    async def close(self) -> None:
        await self._session.close()

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if (request.content_length or 0) > limits.RECORD_BYTES:
            return _too_large()
        try:
            body = await request.read()
        except web.HTTPRequestEntityTooLarge:
            return _too_large()
        except (web.RequestPayloadError, ConnectionError):
            return refusal(400, "The request's body cannot be read.")
        answer = web.StreamResponse()
        try:
            return await self._route(request, body, answer)
        except OSError as error:
            message = f"The witness cannot write its log, so it refuses the request: {error}"
            logging.getLogger("litmus_pipeline").error(message)
            return _cut_off(request, answer) if answer.prepared else refusal(507, message)

    async def _route(
        self, request: web.BaseRequest, body: bytes, answer: web.StreamResponse
    ) -> web.StreamResponse:
        if request.method == "POST" and (api := api_at(request.path)):
            document = _parsed(body)
            arrival = self._log_arrival(request, body, api.read_request(document, request.path))
            if arrival.rehearsed:
                return self._stand_in(api, arrival, streamed=bool(arrival.request and document.get("stream")))
            return await self._forward(api, arrival, request, body, answer)

        folder, _, name = request.path.rpartition("/")
        if request.method == "GET" and name in self._background and (api := api_at(folder)):
            return await self._forward(api, self._background[name], request, body, answer)

        if request.method == "POST" and not _NO_MODEL_ANSWERS.search(request.path):
            receipt, detail = (
                self._log_arrival(request, body, None).receipt,
                f"the witness cannot read {name}",
            )
            self._log.answered(receipt, [Reply(0, flaw="unreadable", detail=detail)])
        return await self._pass_through(request, body)

    def _log_arrival(self, request: web.BaseRequest, body: bytes, asked: Request | None) -> Arrival:
        trial = request.headers.get(TRIAL_HEADER)
        marks = rehearsal.marks_in(body, self._token) | rehearsal.marks_in(ascii(trial).encode(), self._token)
        arrival = Arrival(
            receipt=new_receipt(),
            time=time.time(),
            path=request.path,
            request=asked,
            trial=" ".join(sorted(marks)) or trial,
            rehearsed=bool(marks and api_at(request.path)),
        )
        self._log.arrived(arrival)
        return arrival

    def _log_answer(self, arrival: Arrival, choices: list[Reply]) -> None:
        """A background call is answered when it is queued, and again when a fetch brings more."""
        earlier = arrival.reply
        if (
            earlier
            and choices[0].is_empty
            and (choices[0].flaw in _FETCH_FAULTS or choices[0].ending == earlier.ending)
        ):
            return
        self._log.answered(arrival.receipt, choices)
        arrival.choices = choices
        if earlier and not arrival.is_under_way:
            self._background.pop(earlier.id or "", None)
        elif arrival.is_under_way and choices[0].id:
            self._background[choices[0].id] = replace(arrival, request=None)
            if len(self._background) > _BACKGROUND_CALLS:
                del self._background[next(iter(self._background))]

    def _stand_in(self, api: ModelApi, arrival: Arrival, *, streamed: bool) -> web.Response:
        said = rehearsal.stand_in(api, arrival.request.model if arrival.request else None, streamed)
        self._log_answer(arrival, api.read_reply(200, said, streamed=streamed))
        return web.Response(
            body=(stamped_events if streamed else stamped)(api, said, arrival.receipt),
            content_type=_EVENT_STREAM if streamed else "application/json",
            headers={RECEIPT_HEADER: arrival.receipt, "Cache-Control": "no-store"},
        )

    async def _forward(
        self,
        api: ModelApi,
        arrival: Arrival,
        request: web.BaseRequest,
        body: bytes,
        answer: web.StreamResponse,
    ) -> web.StreamResponse:
        try:
            response = await self._send(request, body)
        except network.FAILURES as error:
            self._log_answer(arrival, [no_reply(f"the upstream failed: {network.cause_of(error)}")])
            return _unreachable(error)

        headers = _forwarded(response.headers)
        headers[RECEIPT_HEADER] = arrival.receipt
        stamp = arrival.receipt if self._turns.runs else None
        streamed = response.content_type == _EVENT_STREAM
        whole, sent, failure = bytearray(), 0, None
        async with response:
            try:
                if streamed:
                    await _begin(request, answer, response.status, headers)
                    sent = await _relay_events(api, response, answer, whole, stamp)
                else:
                    await network.read_body(response, whole)
            except network.FAILURES as error:
                failure = error

        secrets = network.secrets_in(request.headers, self._url(request))
        choices = api.read_reply(response.status, bytes(whole), streamed=streamed, secrets=secrets)
        if failure:
            choices = [choice.broken_off(network.cause_of(failure)) for choice in choices]
        self._log_answer(arrival, choices)

        if failure:
            return _cut_off(request, answer) if streamed else _unreachable(failure)
        if streamed:
            await _write(api, answer, bytes(whole[sent:]), stamp)
            return answer
        said = stamped(api, bytes(whole), stamp) if stamp else bytes(whole)
        return web.Response(status=response.status, headers=headers, body=said)

    async def _pass_through(self, request: web.BaseRequest, body: bytes) -> web.StreamResponse:
        answer = web.StreamResponse()
        try:
            async with await self._send(request, body) as response:
                await _begin(request, answer, response.status, _forwarded(response.headers))
                async for piece in response.content.iter_any():
                    await answer.write(piece)
        except (*network.FAILURES, ConnectionError) as error:
            return _cut_off(request, answer) if answer.prepared else _unreachable(error)
        return answer

    async def _send(self, request: web.BaseRequest, body: bytes) -> aiohttp.ClientResponse:
        return await self._session.request(
            request.method,
            self._url(request),
            headers=_forwarded(request.headers),
            skip_auto_headers=("Accept", "Content-Type", "User-Agent"),
            data=body or None,
            allow_redirects=False,
            proxy=self._via,
        )

    def _url(self, request: web.BaseRequest) -> URL:
        """The host is always the upstream's. Its path, such as /v1, goes in front unless it is there."""
        prefix, path = self._upstream.raw_path.rstrip("/"), request.rel_url.raw_path
        return URL.build(
            scheme=self._upstream.scheme,
            authority=self._upstream.raw_authority,
            path=path if f"{path}/".startswith(f"{prefix}/") and path[:1] == "/" else f"{prefix}/{path[1:]}",
            query_string=request.rel_url.raw_query_string,
            encoded=True,
        )


async def _relay_events(
    api: ModelApi,
    response: aiohttp.ClientResponse,
    answer: web.StreamResponse,
    whole: bytearray,
    stamp: str | None,
) -> int:
    """Hand on whole lines as they come, but keep back the end until it is logged. Returns how many bytes."""
    sent, ending = 0, False
    while piece := await response.content.readany():
        network.add_within_limit(whole, piece)
        if not ending and b"\n" in piece:
            lines = bytes(whole[sent : whole.rfind(b"\n") + 1])
            ending = any(mark in lines for mark in api.end_marks)
            if not ending:
                await _write(api, answer, lines, stamp)
                sent += len(lines)
    return sent


async def _begin(
    request: web.BaseRequest, answer: web.StreamResponse, status: int, headers: CIMultiDict[str]
) -> None:
    answer.set_status(status)
    answer.headers.extend(headers)
    with suppress(ConnectionError):
        await answer.prepare(request)


async def _write(api: ModelApi, answer: web.StreamResponse, lines: bytes, stamp: str | None) -> None:
    """A caller that hangs up changes nothing: the log still gets the model's whole reply."""
    with suppress(ConnectionError):
        await answer.write(stamped_events(api, lines, stamp) if stamp else lines)


def _cut_off(request: web.BaseRequest, answer: web.StreamResponse) -> web.StreamResponse:
    """Once the status is out, a broken connection is the only way to say that the reply is not whole."""
    if request.transport:
        request.transport.close()
    return answer


def _forwarded(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    return CIMultiDict((name, value) for name, value in headers.items() if name.lower() not in _OF_ONE_HOP)


def _parsed(body: bytes) -> Any:
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        return None


def _too_large() -> web.Response:
    return refusal(413, f"The witness takes requests of up to {limits.RECORD_BYTES >> 20} MiB.")


def _unreachable(error: BaseException) -> web.Response:
    return refusal(502, f"The witness's upstream failed: {network.cause_of(error)}.")
