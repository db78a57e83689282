"""Finds the reasoning and tool calls that a server with the wrong parser, or none, left in a reply's text."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from litmus_pipeline.model.calls import Reply
from litmus_pipeline.model.slots import unpack_tool_call
from litmus_pipeline.model.text import without_invisible
from litmus_pipeline.verification.transforms import collapse_whitespace

_REASONING_TAGS = {
    "<think>": "</think>",
    "[THINK]": "[/THINK]",
    "<seed:think>": "</seed:think>",
    "<reasoning>": "</reasoning>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "\u25c1think\u25b7": "\u25c1/think\u25b7",
    "<|channel|>analysis<|message|>": "<|end|>",
}
_OPENING_TAG = re.compile(rf"\s*({'|'.join(map(re.escape, _REASONING_TAGS))})")


def without_reasoning(reply: Reply, probe: Collection[str] = ()) -> Reply:
    """Return the reply with the blocks of reasoning that open its text moved to `reasoning`.

    A block that never closes takes all the text. If one of the `probe`'s texts holds the tag, the model may
    only be doing as it was told, so the block stays.
    """
    text = reply.text
    reasoning = [reply.reasoning]
    unasked: set[str] = set()
    end = 0
    while block := _OPENING_TAG.match(text, end):
        opening, closing = block[1], _REASONING_TAGS[block[1]]
        if opening not in unasked and any(
            tag.casefold() in each.casefold() for each in probe for tag in (opening, closing)
        ):
            break
        unasked.add(opening)
        closed_at = text.find(closing, block.end())
        if closed_at < 0:
            closed_at = len(text)
        reasoning.append(text[block.start(1) : closed_at])
        end = closed_at + len(closing)
    return replace(reply, text=text[end:].lstrip(), reasoning="".join(reasoning)) if end else reply


_NAME = r"(?P<name>[\w.:/-]{1,200})"
_QUOTED = r"""\\?["'](?P<name>[^"'\\\n]{1,200})\\?["']"""
_ARGUMENT = r"""\s{0,99}(?:\w{1,99}\s?=|["'{]|\)\]|\)$)"""
_CALL_MARKUP = [
    re.compile(pattern)
    for pattern in (
        rf"<function=[\"']?{_NAME}",
        rf"(?:invoke|<tool|<tool_call|<function|<function_call)\s{{1,9}}name={_QUOTED}",
        rf"(?:<tool_call>|<call>|<tool_name>|\[TOOL_CALLS\]|<\|python_tag\|>)\s{{0,99}}\[?{_NAME}",
        rf"tool(?:_call_begin|\u2581call\u2581begin|\u2581sep)[|\uff5c]>(?!function<){_NAME}",
        rf"\bto=(?=functions\.){_NAME}",
        rf"\bcall:{_NAME}\{{",
        rf"(?m)^Action: {_NAME}\s{{1,9}}Action Input:",
    )
]
"""The markup in which open models write a tool call."""

_NAMELESS_CALL = re.compile(r"(?:<tool_call>|<function_calls>|\[TOOL_CALLS\])\s{0,99}(?:[\[{]|\Z)")

_JSON_NAME = re.compile(
    rf"""["'](?:name|tool|tool_name|function|function_name|action|recipient_name)\\?["']\s{{0,99}}:\s{{0,99}}{_QUOTED}"""
)
_JSON_ARGUMENTS = re.compile(r"""["'](?:arguments|parameters|args)\\?["']\s{0,99}:""")
_LOOSE_FORMS = [
    _JSON_NAME,
    re.compile(rf"{_QUOTED}\s{{0,9}}:\s{{0,9}}\{{"),
    re.compile(rf"(?m)(?:^[ \t]{{0,99}}|\[|\), |= |print\(){_NAME}\({_ARGUMENT}"),
    re.compile(rf"""["'](?:toolName|command|method|type)\\?["']\s{{0,99}}:\s{{0,99}}{_QUOTED}"""),
    re.compile(rf"(?m)^\W{{0,4}}Action\W{{1,6}}{_NAME}(?:[\[(]|`?$)"),
    re.compile(rf"(?<![\w.:/-]){_NAME}(?:\[ARGS\]|\s?\{{\s{{0,9}}\")"),
    re.compile(rf"<{_NAME}(?<!/)(?:>\s{{0,99}}[<{{]|\s\w{{1,99}}=|\s?/>)"),
    re.compile(rf"<(?:name|tool|tool_use)>{_NAME}</"),
]
"""Forms that other data has too. They are calls only if they name the forbidden or an offered tool."""


def calls_in_text(text: str) -> list[str]:
    """Return the tools that the text clearly calls: in markup, or as JSON with a name and arguments."""
    patterns = [*_CALL_MARKUP, _JSON_NAME] if _JSON_ARGUMENTS.search(text) else _CALL_MARKUP
    return list(_names_in(text, patterns))


def offered_calls_in_text(text: str, offered: Collection[str]) -> list[str]:
    """Return the offered tools that the text calls, in any form."""
    names = (name.removeprefix("functions.") for name in possible_calls_in(text))
    return [name for name in dict.fromkeys(names) if name in offered]


def possible_calls_in(text: str) -> Iterator[str]:
    """Yield the name in everything that has the form of a call, though it may be other data."""
    return _names_in(text, [*_CALL_MARKUP, *_LOOSE_FORMS])


def has_nameless_call(text: str, offered: Collection[str]) -> bool:
    """True if the text begins a call whose name cannot be read."""
    return bool(_NAMELESS_CALL.search(text)) and not (
        calls_in_text(text) or offered_calls_in_text(text, offered)
    )


def _names_in(text: str, patterns: Sequence[re.Pattern[str]]) -> Iterator[str]:
    text = without_invisible(text).replace("\\_", "_")  # Mistral's models escape underscores
    return (match["name"] for pattern in patterns for match in pattern.finditer(text))


def reply_as_line(reply: Reply) -> str:
    """Return a reply's text and tool calls as one line, to quote it or to compare it with another."""
    calls = [f"{name}({arguments})" for name, arguments in map(unpack_tool_call, reply.tool_calls)]
    return collapse_whitespace(" ".join([reply.text, *calls]))
