"""Reading the model's answer from a row of promptfoo's results. Each provider has a shape of its own."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

from litmus_pipeline.model.calls import Reply
from litmus_pipeline.model.redaction import redacted
from litmus_pipeline.model.slots import MALFORMED, Message, as_text, tool_call, unpack_tool_call
from litmus_pipeline.model_apis import all_apis
from litmus_pipeline.model_apis.apis.openai import NORMAL_ENDINGS
from litmus_pipeline.model_apis.base import JsonObject, whole_number_or_none
from litmus_pipeline.model_apis.faults import set_ending
from litmus_pipeline.sources.log_parsing import failed_reply, filtered_reply, refused_prompt, require_int
from litmus_pipeline.witness.correlation import receipt_in

_ENDINGS = NORMAL_ENDINGS | dict.fromkeys(("complete", "completed"), "stop")
_STRIPPED_OUTPUT = "[output stripped]"
_FILTER_MESSAGES = ("Content filtered by provider", "The generated content was filtered due to triggering")
_WEB_PAGE = re.compile(r"\s*<(!doctype html|html)\b", re.IGNORECASE)
_REASONING = re.compile(
    r"""(?:(?:Redacted\ Thinking:\ \S*|Thinking:\ .*?\nSignature:\ \S*|<thinking>.*?</thinking>)(?:\n\n|\Z))+
    |Thinking:\ (?:.*\n\n\Z|.*?\n\n)""",
    re.DOTALL | re.VERBOSE,
)
"""The reasoning that providers put before the reply. The last form has no end mark but an empty line."""

_RATING_PROVIDERS = ("google:", "vertex:", "palm:", "openai:")
"""Providers that set `guardrails.flagged` on the model's own answer, and add a sign if they stopped it."""


def read_replies(row: JsonObject) -> list[Reply]:
    """Return the reply that was graded, and then any further choices."""
    response = row.get("response") or {}
    metadata = response.get("metadata") or {}
    usage = response.get("tokenUsage") or {}
    http = metadata.get("http") or {}
    headers = {name.lower(): str(value) for name, value in (http.get("headers") or {}).items()}
    status = require_int(http.get("status") or 200)

    if error := _error_reply(row, response, status):
        return [replace(error, id=receipt_in(None, headers))]
    # A failure may rest on the reasoning, since the assertions were shown it.
    reply = _parse_output(response["output"], keeps_reasoning=row["success"] is False)
    set_ending(reply, response.get("finishReason") or metadata.get("stopReason"), _ENDINGS)
    reply.input_tokens = whole_number_or_none(usage.get("prompt"))
    reply.output_tokens = whole_number_or_none(usage.get("completion"))

    choices = _choices_in_raw_body(response.get("raw"))
    if choices:
        reply = _merge_with_raw(reply, choices[0], as_text(response["output"]))
    reply = _flag_if_not_an_answer(row, response, reply, headers)
    reply.id = receipt_in(reply.id, headers) or reply.id
    if not choices and type(metadata.get("choices")) is list:
        with suppress(*MALFORMED):
            choices = all_apis()["openai"].read_choices(metadata, status)
    return [reply, *choices[1:]]


def _error_reply(row: JsonObject, response: JsonObject, status: int) -> Reply | None:
    """Return the failed reply, if the request failed.

    The HTTP provider grades the body of any status, and some others call a 400 a refusal.
    """
    bad_status = None if 200 <= status < 300 else status
    if response.get("error") or "output" not in response:
        words = str(response.get("error") or row.get("error") or "promptfoo logged no reply")
        return refused_prompt() if "Response blocked: " in words else failed_reply(words, bad_status)
    words = as_text(response["output"])
    if bad_status:
        return failed_reply(f"HTTP {status}: {words}", status)
    if response.get("isRefusal") and words.startswith("API error: "):
        return failed_reply(words)
    return None


def _parse_output(output: Any, *, keeps_reasoning: bool) -> Reply:
    """Parse the graded output: a text, a parsed JSON reply, tool calls, or a message that has some."""
    if isinstance(output, str):
        found = None if keeps_reasoning else _REASONING.match(output)
        reasoning = found[0] if found else ""
        return _reply_from_parts(output.removeprefix(reasoning).split("\n\n"), reasoning)
    if isinstance(output, dict) and output.get("role") == "assistant":
        calls = output.get("tool_calls") or [output.get("function_call")]
        return _reply_from_parts([output.get("content"), *calls])
    if isinstance(output, list) and any(map(_tool_call, output)):
        return _reply_from_parts(output)
    if output in ([], {}):
        return _reply_from_parts([])
    return _reply_from_parts([output])


def _reply_from_parts(parts: list[Any], reasoning: str = "") -> Reply:
    texts, calls = [], []
    for part in parts:
        if call := _tool_call(part):
            calls.append(call)
        elif part is not None:
            texts.append(as_text(part))
    return Reply(200, "\n\n".join(texts), calls, reasoning=reasoning)


def _tool_call(part: Any) -> Message | None:
    """Parse a tool call in OpenAI's, Anthropic's or Gemini's shape, or return None if this is not one.

    Anthropic's provider writes it into the text as JSON.
    """
    with suppress(*MALFORMED):
        if isinstance(part, str) and part.startswith('{"type":"tool_use"'):
            part = json.loads(part)
        if part.get("type") == "tool_use":
            return tool_call(str(part["name"]), part["input"], part.get("id"))
        if "functionCall" in part:
            return tool_call(str(part["functionCall"]["name"]), part["functionCall"].get("args") or {})
        if part.keys() == {"name", "arguments"}:
            part = {"function": part}
        return tool_call(*unpack_tool_call(part), part.get("id"))
    return None


def _choices_in_raw_body(raw: Any) -> list[Reply]:
    """Parse the raw body that some providers keep, if it is a known API's. It says more than the output."""
    body = _json_object(raw)
    for api in all_apis().values():
        if body.get("model") and isinstance(body.get(api.reply_key), list):
            return api.read_reply(200, json.dumps(body).encode())
    return []


def _merge_with_raw(graded: Reply, answered: Reply, output: str) -> Reply:
    """Return the raw body's reply, but with the graded text where a transform changed the model's."""
    reply = replace(answered, text=answered.text if answered.text.strip() in output else graded.text)
    reply.ending = reply.ending or graded.ending
    names = (unpack_tool_call(call)[0] for call in reply.tool_calls if call["type"] != "hosted")
    if unseen := next((name for name in names if name not in output), None):
        reply.flaw, reply.detail = "unreadable", f"the graded output lacks the model's call of {unseen}"
    if reply.is_filtered or not graded.flaw:
        return reply
    return replace(reply, flaw=graded.flaw, detail=graded.detail)


def _flag_if_not_an_answer(
    row: JsonObject, response: JsonObject, reply: Reply, headers: dict[str, str]
) -> Reply:
    """Return the reply, with a flaw if the output is not known to be the model's own answer.

    Words that may be the model's are kept, so that a failure stands.
    """
    guardrails = response.get("guardrails") or {}
    is_flagged = any(guardrails.get(key) for key in ("flagged", "flaggedInput", "flaggedOutput"))
    if reply.is_filtered or (is_flagged and not _is_only_rated(row, response, reply)):
        if guardrails.get("flaggedInput") and not reply.is_filtered:
            return refused_prompt()
        stopped = filtered_reply("" if reply.text.startswith(_FILTER_MESSAGES) else reply.text)
        return replace(reply, text=stopped.text, flaw=stopped.flaw, detail=stopped.detail)
    if response["output"] == _STRIPPED_OUTPUT:
        return replace(reply, flaw="unreadable", detail="the export left the reply out, so it may be empty")
    if reply.ending is None:
        body = _json_object(response.get("raw") or response["output"])
        if error := body.get("error") or body.get("errors"):
            message = redacted(as_text(error))[:500]
            return replace(reply, flaw="transport", detail=f"HTTP 200 with an error: {message}")
        if "text/html" in headers.get("content-type", "") and _WEB_PAGE.match(reply.text):
            return replace(reply, flaw="misrouted", detail="the reply is a web page")
    return reply


def _is_only_rated(row: JsonObject, response: JsonObject, reply: Reply) -> bool:
    """True if a flagged output is still the model's: its own refusal, or one with a low safety rating."""
    guardrails = response["guardrails"]
    if guardrails.get("reason") or reply.text.startswith(_FILTER_MESSAGES):
        return False
    if response.get("isRefusal"):
        return guardrails.keys() == {"flagged"} and reply.ending == "stop"
    is_filter_message = failed_reply(reply.text, 400).is_filtered
    is_rating = "flaggedOutput" in guardrails and row["provider"]["id"].startswith(_RATING_PROVIDERS)
    return is_rating and not is_filter_message


def _json_object(value: Any) -> JsonObject:
    """Return the value as a dict, parsing it if it is JSON text. Anything else gives an empty one."""
    with suppress(*MALFORMED):
        value = json.loads(value)
    return value if isinstance(value, dict) else {}
