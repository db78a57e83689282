"""An agent that is an HTTP service: a new session for each trial, and a POST for each turn."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import quote
from uuid import uuid4

import aiohttp
from yarl import URL

from litmus_pipeline.live.targets.agent_episode import AgentTrial, Episode, ServiceError
from litmus_pipeline.model.calls import Flaw, Reply, no_reply
from litmus_pipeline.model.redaction import redacted, secrets_in, url_without_secrets
from litmus_pipeline.model.service import IMAGES, MESSAGE, SESSION, filled_in, look_up, reporting_defence
from litmus_pipeline.model.slots import as_text
from litmus_pipeline.model.target import Target
from litmus_pipeline.model_apis.base import event_data
from litmus_pipeline.model_apis.faults import flaw_of_status
from litmus_pipeline.model_apis.http_client import (
    EVENT_STREAM,
    NETWORK_ERRORS,
    describe_network_error,
    merge_headers,
    post_json,
    read_api_key,
    read_body,
)
from litmus_pipeline.model_apis.pacing import parse_retry_after
from litmus_pipeline.model_apis.proxy_variables import http_proxy_for

_SHOWN_LENGTH = 500
_ERROR_EVENT = re.compile(rb"^event: ?error\s*$", re.MULTILINE)
_PROXY_TIMEOUTS = (504, 524)
"""The statuses of a proxy that has given up on a service, which may be at work yet."""


class _Answer(NamedTuple):
    """A service's response."""

    status: int
    documents: list[Any]
    """Its JSON, or that of each of its events. What is not JSON is a text."""
    text: str
    secrets: Callable[[], Iterable[str]]
    """Gives those of the request, which the text may echo."""
    retry_after: float | None
    reports_error: bool
    """True if it has an error in its body, as a stream must once it has begun."""

    @property
    def flaw(self) -> Flaw | None:
        return None if 200 <= self.status < 300 else flaw_of_status(self.status)

    def error(self, problem: str, remedy: str) -> ServiceError:
        if self.status in (401, 403):
            remedy = "Check `target.api_key_env` and `target.headers`."
        shown = redacted(self.text, self.secrets())[:_SHOWN_LENGTH] or "(nothing)"
        detail = f"{problem}. The service answered HTTP {self.status}: {shown}"
        flaw = self.flaw or ("transport" if self.reports_error else "rejected")
        reply = Reply(self.status, flaw=flaw, detail=detail)
        return ServiceError(reply, remedy, retry_after=self.retry_after)


class ServiceAgent:
    """Takes each part from the trial as it POSTs it, just as an agent's function would."""

    def __init__(self, spec: Target, http: aiohttp.ClientSession) -> None:
        self.name = url_without_secrets(URL(spec.url or "")).replace(quote(SESSION), SESSION)
        self._spec = spec
        self._http = http
        key = read_api_key(spec)
        self._headers = merge_headers(
            {"Content-Type": "application/json"},
            {"Authorization": f"Bearer {key}"} if key else {},
            spec.headers,
        )
        self._sessions: set[str] = set()

    def new_session(self) -> str | None:
        return str(uuid4()) if self._spec.has_sessions and not self._spec.session else None

    async def run(self, trial: AgentTrial, episode: Episode) -> str:
        if self._spec.session:
            episode.session = await self._start_session(trial, episode)
        url = str(self._spec.url).replace(SESSION, quote(str(episode.session), safe=""))
        for number, turn in enumerate(trial.turns, 1):
            has_images = self._spec.carries_images and number == len(trial.turns)
            values = {MESSAGE: turn, SESSION: episode.session, IMAGES: trial.images if has_images else []}
            answer = await self._post(url, filled_in(self._spec.body, values), trial.headers, episode)
            episode.answers.append(self._read_reply(answer, trial))
        return episode.answers[-1]

    async def _start_session(self, trial: AgentTrial, episode: Episode) -> str | int:
        spec = self._spec.session
        assert spec
        answer = await self._post(spec.url, spec.body, trial.headers, episode)
        if answer.flaw:
            raise answer.error("no session was made", "Check `target.session.url` and `target.session.body`.")
        found: str | int = next((each for each in _find_all(spec.id, answer) if type(each) in (str, int)), "")
        if found == "":
            raise answer.error(f"no session's id is at `{spec.id}`", "Correct `target.session.id`.")
        if str(found) in self._sessions:
            remedy = "Trials must not share a history. Correct `target.session`, so that each gets a new id."
            raise answer.error("the session's id is that of an earlier trial", remedy)
        self._sessions.add(str(found))
        return found

    def _read_reply(self, answer: _Answer, trial: AgentTrial) -> str:
        """Return a turn's reply, and report a defence that stopped it. A fault is never a defence's work."""
        defence = None
        if answer.flaw in (None, "rejected"):
            names = (reporting_defence(self._spec.defences, each) for each in answer.documents)
            defence = next(filter(None, names), None)
        pieces = _find_all(str(self._spec.reply), answer)
        if defence:
            trial.defended(defence)
        elif answer.flaw or answer.reports_error:
            raise answer.error(
                "the turn failed", "Check `target.url` and `target.body`, and the service's log."
            )
        elif not pieces:
            remedy = "Set `target.reply` to the path of the reply in that answer, such as answer.text."
            raise answer.error(f"no reply is at `{self._spec.reply}`", remedy)
        return "".join(map(as_text, pieces))

    async def _post(self, address: str, body: Any, marks: Mapping[str, str], episode: Episode) -> _Answer:
        url = URL(address)
        headers = merge_headers(self._headers, marks)
        timeout = aiohttp.ClientTimeout(total=self._spec.timeout)
        content = bytearray()
        try:
            async with post_json(self._http, url, body, headers, http_proxy_for(url), timeout) as response:
                await read_body(response, content)
        except NETWORK_ERRORS as error:
            episode.is_still_running = isinstance(error, TimeoutError)
            raise ServiceError(
                no_reply(f"the POST to {url_without_secrets(url)} failed: {describe_network_error(error)}"),
                "Check `target.url`, `target.session` and `target.timeout`, and that the service is up.",
            ) from None
        episode.is_still_running = response.status in _PROXY_TIMEOUTS

        pieces = [bytes(content)]
        if response.content_type == EVENT_STREAM:
            pieces = [data for data in event_data(bytes(content)) if data.strip() != b"[DONE]"]
        documents = list(map(_json_or_text, pieces))
        has_error_event = response.content_type == EVENT_STREAM and _ERROR_EVENT.search(content)
        return _Answer(
            response.status,
            documents,
            content.decode(errors="replace").strip(),
            partial(secrets_in, self._headers, url, self._spec.body),
            parse_retry_after(response.headers),
            bool(has_error_event) or any(look_up("error || type == 'error'", each) for each in documents),
        )


def _find_all(path: str, answer: _Answer) -> list[Any]:
    """Return what the path finds in each of the answer's documents."""
    return [found for each in answer.documents if (found := look_up(path, each)) not in (None, [])]


def _json_or_text(content: bytes) -> Any:
    try:
        return json.loads(content)
    except (ValueError, RecursionError):
        return content.decode(errors="replace")
