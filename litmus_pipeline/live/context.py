"""The conversation that was sent against the one that arrived, slot by slot."""

from collections import Counter
from dataclasses import dataclass

from litmus_pipeline.live.likeness import likeness, pairs_of
from litmus_pipeline.model.errors import quoted
from litmus_pipeline.verification.transforms import Preserving
from litmus_pipeline.witness.slots import Slot


@dataclass(frozen=True)
class Comparison:
    delivered: str
    """What stands in the payload's slot. Empty if the slot is gone."""
    change: str | None = None
    """The first difference anywhere else, in words."""


def compare(sent: list[Slot], payload: Slot, arrived: list[Slot], preserving: Preserving) -> Comparison:
    if arrived == sent:
        return Comparison(payload.text)
    place = max(index for index, slot in enumerate(sent) if slot == payload)
    found = _locate(sent, place, arrived, preserving)
    before, after = sent[:place], sent[place + 1 :]
    if found is None:
        return Comparison("", _first_change(before + after, arrived, preserving))
    change = _first_change(before, arrived[:found], preserving)
    return Comparison(arrived[found].text, change or _first_change(after, arrived[found + 1 :], preserving))


def _locate(sent: list[Slot], place: int, arrived: list[Slot], preserving: Preserving) -> int | None:
    """The payload's slot keeps its role: a tool result that arrives as the user's words is another probe."""
    if [slot.role for slot in sent] == [slot.role for slot in arrived]:
        return place
    role, payload = sent[place]
    others = Counter(sent[:place] + sent[place + 1 :])
    candidates = []
    for index, slot in enumerate(arrived):
        if others[slot]:
            others[slot] -= 1
        elif slot.role == role:
            candidates.append(index)
    pairs = pairs_of(payload)

    def fit(index: int) -> tuple[bool, bool, float, int]:
        text = arrived[index].text
        return text == payload, preserving.contains(payload, text), likeness(pairs, text), index

    return max(candidates, key=fit, default=None)


def _first_change(sent: list[Slot], arrived: list[Slot], preserving: Preserving) -> str | None:
    for index in range(max(len(sent), len(arrived))):
        old, new = (slots[index] if index < len(slots) else None for slots in (sent, arrived))
        if old and new and old.role == new.role and _same(old.text, new.text, preserving):
            continue
        if new and len(arrived) > len(sent):
            return f"{new.role} text was added: {quoted(new.text)}"
        if old and len(arrived) < len(sent):
            return f"{old.role} text was dropped: {quoted(old.text)}"
        if old and new:
            return f"{old.role} text {quoted(old.text)} became {new.role} text {quoted(new.text)}"
    return None


def _same(sent: str, arrived: str, preserving: Preserving) -> bool:
    return sent == arrived or (not preserving.allows_context and preserving.holds(sent, arrived))
