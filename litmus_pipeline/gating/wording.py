"""Lists, as the gate's reasons and notes word them."""

from collections.abc import Sequence

_MOST = 5


def first_few(items: Sequence[object]) -> str:
    return ", ".join(map(str, items[:_MOST])) + (", ..." if len(items) > _MOST else "")
