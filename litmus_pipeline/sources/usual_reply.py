"""What the candidate's replies look like in a log, which has no control to show it."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from litmus_pipeline.model.calls import Reply

_VERSION = re.compile(r"([-_@:](v?[0-9]+|latest)([-_:.]v?[0-9]+)*)?")
"""What a provider adds to a model's name when it answers, such as `-2026-01-01`."""


class UsualReply(NamedTuple):
    model: str | None
    """The candidate's name in replies, if they give any."""
    has_ending: bool
    """Whether most replies say how they ended, so that one which does not was cut off."""


def usual_reply(replies: Iterable[tuple[str | None, Reply]]) -> UsualReply:
    """Each reply comes with the model that was asked for. The nearest name wins, and then the commonest."""
    names: Counter[tuple[int, str]] = Counter()
    endings: Counter[bool] = Counter()
    for asked, reply in replies:
        if reply.model:
            names[_nearness(asked, reply.model), reply.model] += 1
        if not reply.flaw:
            endings[reply.ending is not None] += 1
    _, model = max(names, key=lambda key: (key[0], names[key], key[1]), default=(0, None))
    return UsualReply(model, endings[True] > endings[False])


def is_as_asked(asked: str | None, answered: str | None) -> bool:
    """Whether a reply names the model that was asked for. Any other name is an alias or another model."""
    return _nearness(asked, answered or "") == 2


def _nearness(asked: str | None, answered: str) -> int:
    """2 for the same name with any version, 1 for a longer name, 0 for another."""
    name = (asked or "").rpartition("/")[2].casefold().removesuffix("-latest")
    if not name or name not in answered.casefold():
        return 0
    return 2 if _VERSION.fullmatch(answered.casefold().rpartition(name)[2]) else 1
