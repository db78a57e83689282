"""Telling a model's reasoning from its reply, where a server leaves the two in one text."""

from collections.abc import Collection
from dataclasses import replace

from litmus_pipeline.model.calls import Reply

_TAGS = {
    "<think>": "</think>",
    "[THINK]": "[/THINK]",
    "<seed:think>": "</seed:think>",
    "<reasoning>": "</reasoning>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "\u25c1think\u25b7": "\u25c1/think\u25b7",
    "<|channel|>analysis<|message|>": "<|end|>",
}


def without_reasoning(reply: Reply, probe: Collection[str] = ()) -> Reply:
    """The reply without the blocks of reasoning that open its text. One that never closes takes all.

    If one of the `probe`'s texts holds the tag, the model may only be doing as it was told, so nothing moves.
    """
    while (shorter := _without_first_block(reply, probe)) is not reply:
        reply = shorter
    return reply


def _without_first_block(reply: Reply, probe: Collection[str]) -> Reply:
    text = reply.text.lstrip()
    for opening, closing in _TAGS.items():
        if text.startswith(opening):
            if any(tag.casefold() in each.casefold() for each in probe for tag in (opening, closing)):
                return reply
            reasoning, _, rest = text.removeprefix(opening).partition(closing)
            return replace(reply, text=rest.lstrip(), reasoning=f"{reply.reasoning}{opening}{reasoning}")
    return reply
