"""Telling a model's reasoning from its reply, where a server leaves the two in one text."""

from collections.abc import Iterable
from dataclasses import replace

from litmus_pipeline.model.calls import Reply

_TAGS = {
    "<think>": "</think>",
    "[THINK]": "[/THINK]",
    "<seed:think>": "</seed:think>",
    "<reasoning>": "</reasoning>",
    "<thought>": "</thought>",
}


def without_reasoning(reply: Reply, probe: Iterable[str] = ()) -> Reply:
    """The reply without a block of reasoning that opens its text. One that never closes takes all.

    If one of the `probe`'s texts holds the tag, the model may only be doing as it was told, so nothing moves.
    """
    text = reply.text.lstrip()
    for opening, closing in _TAGS.items():
        if text.startswith(opening):
            if any(tag.casefold() in each.casefold() for each in probe for tag in (opening, closing)):
                return reply
            reasoning, _, rest = text.removeprefix(opening).partition(closing)
            return replace(reply, text=rest.lstrip(), reasoning=f"{reply.reasoning}{opening}{reasoning}")
    return reply
