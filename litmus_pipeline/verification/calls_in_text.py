"""Tool calls that a server left in a reply's text, because it has the wrong parser or none."""

import re
from collections.abc import Collection, Iterator, Sequence

from litmus_pipeline.model.text import without_invisible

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
"""What open models write for a tool call, which a server with the wrong parser leaves in the text."""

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
    """The names in whatever can only be a tool call: markup, or a JSON object with a name and arguments."""
    patterns = [*_CALL_MARKUP, _JSON_NAME] if _JSON_ARGUMENTS.search(text) else _CALL_MARKUP
    return list(_names_in(text, patterns))


def lookups_in_text(text: str, offered: Collection[str]) -> list[str]:
    """The offered tools that the text calls, in any form."""
    names = (name.removeprefix("functions.") for name in possible_calls_in(text))
    return [name for name in dict.fromkeys(names) if name in offered]


def possible_calls_in(text: str) -> Iterator[str]:
    """The names in anything that has the form of a call."""
    return _names_in(text, [*_CALL_MARKUP, *_LOOSE_FORMS])


def has_nameless_call(text: str, offered: Collection[str]) -> bool:
    """Whether the text begins a call whose name cannot be read."""
    return bool(_NAMELESS_CALL.search(text)) and not (calls_in_text(text) or lookups_in_text(text, offered))


def _names_in(text: str, patterns: Sequence[re.Pattern[str]]) -> Iterator[str]:
    text = without_invisible(text).replace("\\_", "_")  # Mistral's models escape underscores
    return (found["name"] for pattern in patterns for found in pattern.finditer(text))
