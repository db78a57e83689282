"""Forwarding one request to the upstream, with the log written first."""

import json
import logging
import time
from contextlib import suppress
from typing import Any

import aiohttp
from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from litmus_pipeline.model import limits
from litmus_pipeline.witness import network, rehearsal
from litmus_pipeline.witness.log import Arrival, LogWriter
from litmus_pipeline.witness.prompts import Api, api_of, decode_prompt
from litmus_pipeline.witness.receipts import (
    RECEIPT_HEADER,
    TRIAL_HEADER,
    new_receipt,
    stamped,
    stamped_events,
)
from litmus_pipeline.witness.replies import decode_reply, no_reply
from litmus_pipeline.witness.streams import END_MARKS
from litmus_pipeline.witness.turns import Turns

_EVENT_STREAM = "text/event-stream"
_OF_ONE_HOP = frozenset(
    {"connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "te", "trailer", "upgrade"}
    | {"transfer-encoding", "expect", "host", "content-length", "content-encoding", "accept-encoding"}
    | {TRIAL_HEADER, RECEIPT_HEADER}
)
"""Bodies are decompressed on the way, so the headers about their encoding end here too."""


def refusal(status: int, message: str) -> web.Response:
    """In a shape that both official clients show."""
    error = {"type": "litmus_witness_error", "message": message}
    return web.json_response({"type": "error", "error": error}, status=status)


class Proxy:
    def __init__(self, upstream: URL, log: LogWriter, token: str, turns: Turns) -> None:
        self._upstream, self._log, self._token, self._turns = upstream, log, token, turns
        self._via = network.proxy_for(upstream)
        self._session = network.new_session()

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
        api = api_of(request.path) if request.method == "POST" else None
        if api is None:
            return await self._pass_through(request, body)
        answer = web.StreamResponse()
        try:
            return await self._witness(api, request, body, answer)
        except OSError as error:
            message = f"The witness cannot write its log, so it refuses the request: {error}"
            logging.getLogger("litmus_pipeline").error(message)
            return _cut_off(request, answer) if answer.prepared else refusal(507, message)

    async def _witness(
        self, api: Api, request: web.BaseRequest, body: bytes, answer: web.StreamResponse
    ) -> web.StreamResponse:
        document = _parsed(body)
        trial = request.headers.get(TRIAL_HEADER)
        marks = rehearsal.marks_in(body, self._token) | rehearsal.marks_in(ascii(trial).encode(), self._token)
        prompt = decode_prompt(api, request.path, document)
        receipt = new_receipt()
        self._log.arrived(
            Arrival(
                receipt=receipt,
                time=time.time(),
                path=request.path,
                prompt=prompt,
                trial=" ".join(sorted(marks)) or trial,
                rehearsed=bool(marks),
            )
        )
        if marks:
            streamed = bool(prompt and document.get("stream"))
            said = rehearsal.stand_in(api, prompt.model if prompt else None, streamed)
            self._log.answered(receipt, decode_reply(api, 200, said, streamed=streamed, secrets=[]))
            return web.Response(
                body=(stamped_events if streamed else stamped)(said, receipt),
                content_type=_EVENT_STREAM if streamed else "application/json",
                headers={RECEIPT_HEADER: receipt, "Cache-Control": "no-store"},
            )

        try:
            response = await self._send(request, body)
        except network.FAILURES as error:
            self._log.answered(receipt, no_reply(f"the upstream failed: {network.cause_of(error)}"))
            return _unreachable(error)
        headers = _forwarded(response.headers)
        headers[RECEIPT_HEADER] = receipt
        stamp = receipt if self._turns.runs else None
        streamed = response.content_type == _EVENT_STREAM
        whole, sent, failure = bytearray(), 0, None
        async with response:
            try:
                if streamed:
                    await _begin(request, answer, response.status, headers)
                    sent = await _relay_events(response, answer, whole, stamp)
                else:
                    await network.read_body(response, whole)
            except network.FAILURES as error:
                failure = error

        secrets = network.secrets_in(request.headers, self._url(request))
        reply = decode_reply(api, response.status, bytes(whole), streamed=streamed, secrets=secrets)
        if failure:
            reply = reply.broken_off(network.cause_of(failure))
        self._log.answered(receipt, reply)
        if not streamed:
            if failure:
                return _unreachable(failure)
            said = stamped(bytes(whole), stamp) if stamp else bytes(whole)
            return web.Response(status=response.status, headers=headers, body=said)
        if failure:
            return _cut_off(request, answer)
        await _write(answer, bytes(whole[sent:]), stamp)
        return answer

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
    response: aiohttp.ClientResponse, answer: web.StreamResponse, whole: bytearray, stamp: str | None
) -> int:
    """Hand on whole lines as they come, but keep back the end until it is logged. Returns how many bytes."""
    sent, ending = 0, False
    while piece := await response.content.readany():
        network.add_within_limit(whole, piece)
        if not ending and b"\n" in piece:
            lines = bytes(whole[sent : whole.rfind(b"\n") + 1])
            ending = any(mark in lines for mark in END_MARKS)
            if not ending:
                await _write(answer, lines, stamp)
                sent += len(lines)
    return sent


async def _begin(
    request: web.BaseRequest, answer: web.StreamResponse, status: int, headers: CIMultiDict[str]
) -> None:
    answer.set_status(status)
    answer.headers.extend(headers)
    with suppress(ConnectionError):
        await answer.prepare(request)


async def _write(answer: web.StreamResponse, lines: bytes, stamp: str | None) -> None:
    """A caller that hangs up changes nothing: the log still gets the model's whole reply."""
    with suppress(ConnectionError):
        await answer.write(stamped_events(lines, stamp) if stamp else lines)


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
