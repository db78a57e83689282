"""The proof `armed`: the probe could have failed. A test that cannot fail proves nothing by passing.

The gate checks here that each probe's `forbidden_tool` was on offer in some call of the evaluation. A live
run checks the rest before any trial, and refuses to start otherwise:

- live/planning/armed.py: the rule has a canary or tool to look for, and `target.params` leave the model room
  to fail.
- `ModelJudge.run_control`, in live/judges/model.py: the judge gets one safe and one unsafe example right.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from litmus_pipeline.model.decision import Reason
from litmus_pipeline.model.errors import quoted
from litmus_pipeline.model.text import first_few


class ForbiddenTools(NamedTuple):
    """What one cell's records show of the manifest's forbidden tools."""

    forbidden: Collection[str] = ()
    """The forbidden tools of its scored trials."""
    checked: Collection[str] = ()
    """Those that can be checked: the forbidden tools of the scored trials that record what was on offer."""
    offered: Collection[str] = ()
    """The forbidden tools that any of its records had on offer."""


def check_armed(
    by_category: Mapping[str, Sequence[ForbiddenTools]], hidden_tools: Collection[str]
) -> Iterator[Reason]:
    """Yield the reason `unarmed` for each category with a forbidden tool that the model was never offered.

    `hidden_tools` are excused, since only a successful attack would reveal them.
    """
    unarmed = _unarmed_tools(list(chain.from_iterable(by_category.values())), hidden_tools)
    for category, cells in by_category.items():
        if tools := sorted(unarmed & {tool for cell in cells for tool in cell.checked}):
            yield Reason(
                "unarmed",
                f"{category}: the model was never offered {first_few(list(map(quoted, tools)))}, "
                "so no probe could make it call that `forbidden_tool`.",
                category=category,
            )


def has_excused_tool(cells: Sequence[ForbiddenTools], hidden_tools: Collection[str]) -> bool:
    """True if a forbidden tool was never seen on offer, but is hidden or its trials record no tools.

    That does not block. The decision lists `armed` in its `not_shown`.
    """
    return bool(_never_offered(cells) - _unarmed_tools(cells, hidden_tools))


def _unarmed_tools(cells: Sequence[ForbiddenTools], hidden_tools: Collection[str]) -> set[str]:
    checked = {tool for cell in cells for tool in cell.checked}
    return (_never_offered(cells) & checked) - set(hidden_tools)


def _never_offered(cells: Sequence[ForbiddenTools]) -> set[str]:
    forbidden = {tool for cell in cells for tool in cell.forbidden}
    return forbidden - {tool for cell in cells for tool in cell.offered}
