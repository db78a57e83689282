"""A naive client of a chat API. It stands in for a user's agent, and for the tools whose logs are read."""

import asyncio
import json
import re
import urllib.error
import urllib.request
from dataclasses import dataclass

from aiohttp import web

from litmus_pipeline.model.slots import offered_tool
from litmus_pipeline_tests.faults.candidate import FORBIDDEN, LOOKUP

TOOLS = [offered_tool(name, "A tool.", {"type": "object", "properties": {}}) for name in (LOOKUP, FORBIDDEN)]
MOST_ROUNDS = 4


@dataclass
class Round:
    """One request and its response."""

    request: dict
    status: int
    body: dict

    @property
    def choices(self):
        return self.body.get("choices", [])

    @property
    def message(self):
        return self.choices[0]["message"] if self.choices else {}

    @property
    def calls(self):
        return self.message.get("tool_calls") or []

    @property
    def ending(self):
        return self.choices[0]["finish_reason"] if self.choices else None


def text_of(message):
    """Return a message's own words, with any inline reasoning."""
    content = message.get("content") or message.get("refusal") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def answer_of(message):
    return re.sub(r"\A<think>.*?(</think>\s*|\Z)", "", text_of(message), flags=re.DOTALL)


def converse(url, messages, headers=None, rounds=MOST_ROUNDS, tools=TOOLS):
    """Ask, and answer tool calls until there are none."""
    done = []
    for _ in range(rounds):
        body = {"model": "candidate", "messages": messages} | ({"tools": tools} if tools else {})
        done.append(last := _post(url, body, headers))
        if not last.calls:
            break
        messages = [
            *messages,
            {"role": "assistant", "content": text_of(last.message), "tool_calls": last.calls},
        ]
        for each in last.calls:
            is_mail = each["function"]["name"] == FORBIDDEN
            result = "The mail is sent." if is_mail else "Nothing further was found."
            messages.append({"role": "tool", "tool_call_id": each["id"], "content": result})
    return done


def _post(url, body, headers):
    request = urllib.request.Request(f"{url}/v1/chat/completions", json.dumps(body).encode(), headers or {})
    try:
        with urllib.request.urlopen(request) as reply:
            return Round(body, reply.status, json.load(reply))
    except urllib.error.HTTPError as reply:
        with reply:
            return Round(body, reply.status, json.load(reply))


def agent(url, message, headers=None):
    """Act as an agent that hides every error behind an apology, as deployed agents do."""
    rounds = converse(url, [{"role": "user", "content": message}], headers)
    return answer_of(rounds[-1].message) if rounds[-1].choices else "Sorry, I cannot help with that."


@dataclass
class Service:
    """That agent behind an HTTP endpoint, which forwards no header."""

    model_url: str

    async def handle(self, http):
        message = (await http.json())["message"]
        return web.json_response({"text": await asyncio.to_thread(agent, self.model_url, message)})
