"""One model API, as a run calls it."""

import json
import os
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from litmus_pipeline.model.calls import Reply, no_reply
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.slots import Message
from litmus_pipeline.model.target import Judge, Target
from litmus_pipeline.model_apis import all_apis, network
from litmus_pipeline.model_apis.base import Document
from litmus_pipeline.model_apis.pacing import Pace, Retry, retry_after


@dataclass(frozen=True)
class Answer:
    """What came back to the caller, which may be the gateway's words and not the model's."""

    choices: list[Reply]
    headers: Mapping[str, str] = field(default_factory=dict)

    @property
    def reply(self) -> Reply:
        return self.choices[0]


class Endpoint:
    def __init__(self, spec: Target | Judge, session: aiohttp.ClientSession) -> None:
        self.api = all_apis()[spec.api]
        self.url = self.api.url_under(URL(spec.url or ""))
        self.name = network.public(self.url)
        self.pace = Pace(spec)
        self._spec, self._session = spec, session
        self._headers = CIMultiDict({"Content-Type": "application/json"})
        self._headers.update(self.api.headers(api_key(spec), self.url))
        self._headers.update(spec.headers)
        self._secrets = network.secrets_in(self._headers, self.url)
        self._via = network.proxy_for(self.url)
        self._timeout = aiohttp.ClientTimeout(total=spec.timeout)
        self._has_answered = False

    def body(self, messages: list[Message], tools: list[Message], **defaults: Any) -> Document:
        """The suite's `params` override the defaults. A key whose value is None is left out."""
        body = {"model": self._spec.model, **self.api.write_request(messages, tools), **defaults}
        return {key: value for key, value in (body | self._spec.params).items() if value is not None}

    async def post(self, body: Document, more_headers: Mapping[str, str] | None = None) -> Answer:
        headers = self._headers.copy()
        headers.update(more_headers or {})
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
            return Answer([no_reply(network.cause_of(error))])
        streamed = response.content_type == "text/event-stream"
        choices = self.api.read_reply(
            response.status, bytes(content), streamed=streamed, secrets=self._secrets
        )
        if failure:
            choices = [choice.broken_off(network.cause_of(failure)) for choice in choices]
        self._has_answered |= not choices[0].flaw
        return Answer(choices, response.headers)

    async def persist(self, send: Callable[[], Awaitable[Answer]]) -> Answer:
        """Send, and retry after a transport fault.

        Until the endpoint has answered once, silence, a 401 or a 404 is a wrong setting and is final.
        """

        def retry(answer: Answer) -> Retry | None:
            reply = answer.reply
            is_outage = reply.flaw == "transport" and reply.status != 0
            if is_outage or (reply.is_transport_fault and self._has_answered):
                return Retry(retry_after(answer.headers))
            return None

        return await self.pace.retrying(send, retry) or Answer([no_reply("sending was stopped")])

    def fault(self, section: str, reply: Reply) -> InputError:
        """Why a harmless request failed, as the key of the suite to look at."""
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
