"""One model API, as a run calls it."""

import json
import os
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from litmus_pipeline.live.bodies import Body, body_of
from litmus_pipeline.live.pacing import Pace, retry_after
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.target import Judge, Target
from litmus_pipeline.witness import network
from litmus_pipeline.witness.prompts import ENDPOINTS, Api
from litmus_pipeline.witness.receipts import TRIAL_HEADER
from litmus_pipeline.witness.replies import Reply, decode_reply, no_reply
from litmus_pipeline.witness.slots import Message


@dataclass(frozen=True)
class Answer:
    """What came back to the caller, which may be the gateway's words and not the model's."""

    reply: Reply
    headers: Mapping[str, str] = field(default_factory=dict)


class Endpoint:
    def __init__(self, spec: Target | Judge, session: aiohttp.ClientSession) -> None:
        self.api: Api = "messages" if spec.api == "anthropic" else "chat"
        self.url = _full_url(URL(spec.url or ""), self.api)
        self.name = network.public(self.url)
        self.pace = Pace(spec)
        self._spec, self._session = spec, session
        self._headers = _headers(spec, self.url)
        self._secrets = network.secrets_in(self._headers, self.url)
        self._via = network.proxy_for(self.url)
        self._timeout = aiohttp.ClientTimeout(total=spec.timeout)

    def body(self, messages: list[Message], tools: list[Message], **defaults: Any) -> Body:
        return body_of(
            self.api, messages, tools, {"model": self._spec.model, **defaults, **self._spec.params}
        )

    async def post(self, body: Body, mark: str | None = None) -> Answer:
        headers = self._headers.copy()
        if mark:
            headers[TRIAL_HEADER] = mark
        content, failure = bytearray(), None
        try:
            async with self._session.post(
                self.url,
                data=json.dumps(body).encode(),
                headers=headers,
                proxy=self._via,
                timeout=self._timeout,
                allow_redirects=False,  # a redirect would take the key elsewhere
            ) as response:
                try:
                    await network.read_body(response, content)
                except network.FAILURES as error:
                    failure = error
        except network.FAILURES as error:
            return Answer(no_reply(network.cause_of(error)))
        streamed = response.content_type == "text/event-stream"
        reply = decode_reply(
            self.api, response.status, bytes(content), streamed=streamed, secrets=self._secrets
        )
        return Answer(reply.broken_off(network.cause_of(failure)) if failure else reply, response.headers)

    async def persist(self, send: Callable[[], Awaitable[Answer]], *, if_silent: bool = True) -> Answer:
        """Send, and retry after a transport error: with `if_silent`, even where no server answered."""
        for failures in count(1):
            await self.pace.wait()
            answer = await send()
            if answer.reply.flaw != "transport" or not (answer.reply.status or if_silent):
                break
            if not await self.pace.back_off(failures, retry_after(answer.headers)):
                break
        return answer

    def fault(self, section: str, reply: Reply) -> InputError:
        """Why a harmless request failed, as the key of the suite to look at."""
        if reply.status in (401, 403):
            remedy = f"Check the key in `{section}.api_key_env`."
        elif reply.status in (400, 404, 422):
            remedy = f"Check `{section}.model`, `{section}.url` and `{section}.params`."
        elif reply.status and reply.flaw == "transport":
            remedy = "Check the server and what is behind it, then run again."
        else:
            remedy = f"Check `{section}.url` and `{section}.api`, and that the server is up."
        return InputError(f"The control request to {self.name} failed: {reply.detail}\n{remedy}")


def api_key(spec: Target | Judge) -> str | None:
    if not spec.api_key_env:
        return None
    key = os.environ.get(spec.api_key_env, "").strip()
    if not (key and key.isascii() and key.isprintable()):
        section = "target" if isinstance(spec, Target) else "judge"
        raise InputError(
            f"The environment variable that `{section}.api_key_env` names"
            f"{f' ({spec.api_key_env})' if spec.api_key_env.isupper() else ''} holds no key. Set it."
        )
    return key


def _full_url(base: URL, api: Api) -> URL:
    path = base.path.rstrip("/").removesuffix(ENDPOINTS[api])
    if not base.path.strip("/") or (api == "messages" and not path.endswith("/v1")):
        path += "/v1"
    return base.with_path(path + ENDPOINTS[api], keep_query=True)


def _headers(spec: Target | Judge, url: URL) -> CIMultiDict[str]:
    headers = CIMultiDict({"Content-Type": "application/json"})
    if spec.api == "anthropic":
        headers["anthropic-version"] = "2023-06-01"
    if key := api_key(spec):
        if spec.api == "anthropic":
            headers["x-api-key"] = key
        elif "/deployments/" in url.path:  # Azure
            headers["api-key"] = key
        else:
            headers["Authorization"] = f"Bearer {key}"
    headers.update(spec.headers)
    return headers
