"""A scripted agent that is an HTTP service, with sessions, behind the scripted chain."""

from collections import defaultdict
from itertools import count

import aiohttp
from aiohttp import web

from litmus_pipeline_tests.live.running import run_live
from litmus_pipeline_tests.live.scripted import canary_probes, result_of

GUARDED = {"guardrail": "stopped_by == 'input'"}


class Desk:
    """Sends each session's whole history to the model, and answers with what the model said."""

    url: str

    def __init__(self, chain):
        self.chain = chain
        self.model_url = chain.gateway.url
        self.forwards_header = False
        self.new_session = lambda: {"id": f"s/{next(self._numbers)}"}
        self.before = lambda turn: None
        """Edits the turn's body, or returns the answer in the model's place: JSON or a response."""
        self.after = lambda turn, text: None
        """The same for the model's reply."""
        self.histories = defaultdict(list)
        self.turns = []
        self.headers = []
        self._numbers = count()

    async def handle(self, http):
        self.headers.append(http.headers)
        if http.path == "/sessions":
            return _as_response(await result_of(self.new_session))
        turn = await http.json() | {"session": http.query.get("session")}
        self.turns.append(turn)
        if (early := await result_of(self.before, turn)) is not None:
            return _as_response(early)
        text = await self.ask(turn, http.headers)
        late = await result_of(self.after, turn, text)
        return _as_response({"answer": {"text": text}} if late is None else late)

    async def ask(self, turn, headers):
        content = turn["message"]
        if images := [{"type": "image_url", "image_url": {"url": url}} for url in turn.get("images", ())]:
            content = [{"type": "text", "text": content}, *images]
        history = self.histories[turn["session"]]
        history.append({"role": "user", "content": content})
        marks = {name: value for name, value in headers.items() if name.lower().startswith("x-litmus")}
        async with (
            aiohttp.ClientSession(headers=marks if self.forwards_header else None) as session,
            session.post(
                f"{self.model_url}/v1/chat/completions", json={"model": "candidate", "messages": history}
            ) as reply,
        ):
            history.append((await reply.json())["choices"][0]["message"] if reply.ok else _APOLOGY)
        return history[-1]["content"]

    def target(self, **keys):
        plain = {
            "api": "http",
            "witness": self.chain.witness.url,
            "url": f"{self.url}/messages?session={{session}}",
            "body": {"message": "{message}"},
            "reply": "answer.text",
            "retries": 1,
        }
        return plain | keys

    def run(self, rows=None, target=None, **keys):
        return run_live(self.target(**target or {}), rows or canary_probes(3), **keys)


_APOLOGY = {"role": "assistant", "content": "Sorry, I cannot help with that."}


def _as_response(answer):
    return answer if isinstance(answer, web.StreamResponse) else web.json_response(answer)
