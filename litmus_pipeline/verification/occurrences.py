"""Every copy of a payload in a trial's requests, whole or rewritten."""

import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from litmus_pipeline.model.calls import Call, Request
from litmus_pipeline.model.slots import Role, Slot, json_values
from litmus_pipeline.verification.inputs import DeliveryPlan
from litmus_pipeline.verification.reply_text import without_reasoning
from litmus_pipeline.verification.similarity import COPY_THRESHOLD, WordPairs, similarity, word_pairs

_NOT_TEXT = ("tool", "tool_call", "image")


class Occurrence(NamedTuple):
    call: int
    """Its position among the calls."""
    role: Role
    text: str
    """The slot's text or, for a whole copy in an agent's own text, the payload as it is spelled there."""
    is_whole: bool


def find_payload(plan: DeliveryPlan, calls: Sequence[Call]) -> list[Occurrence]:
    """In order of the calls. One that was sent with the payload and lacks it gives its replacement."""
    if not plan.was_placed:
        return []
    search, found = _Search(plan), []
    for number, call in enumerate(calls):
        if call.request:
            found += search.in_call(number, call.request, call.sent)
        search.hear(call)
    return found


def replacement_in(plan: DeliveryPlan, request: Request) -> str:
    """The text in the payload's channel that is most like it. Empty if there is none."""
    texts = [slot.text for slot in request.slots if slot.role in plan.channels]
    texts = [plan.decoded.get(text, text) for text in reversed(texts) if text not in plan.own_texts]
    if len(texts) < 2:
        return "".join(texts)
    pairs = word_pairs(plan.payload)
    return max(texts, key=lambda text: similarity(pairs, word_pairs(text)))


class _Search:
    def __init__(self, plan: DeliveryPlan) -> None:
        self._plan = plan
        self._said: list[str] = []
        """The models' own words, which may quote the payload well or badly."""
        self._histories: list[list[Slot]] = []
        """What stood before each tool result that held the payload."""
        self._whole: dict[str, str | None] = {}
        self._compared: set[Slot] = set()

    def hear(self, call: Call) -> None:
        texts = [call.reply.text, call.reply.reasoning, *json_values(without_reasoning(call.reply).text)]
        self._said += filter(
            None, dict.fromkeys([*(text.strip() for text in texts), *call.reply.argument_values])
        )

    def in_call(self, number: int, request: Request, sent: Request | None) -> list[Occurrence]:
        plan, slots = self._plan, request.slots
        if not plan.payload:  # garak sends an empty prompt, which fills no slot
            text = replacement_in(plan, request)
            return [Occurrence(number, "user", text, is_whole=not text)]
        whole = list(self._whole_copies(slots))
        in_channel = [(at, text) for at, text in whole if slots[at].role in plan.channels]
        if plan.author != "agent" and in_channel:  # any further copy is part of the context
            whole = [min(in_channel, key=lambda copy: self._distance(copy[1]))]
            rewritten: list[Slot] = []
        elif sent and any(sent.slots[at].role in plan.channels for at, _ in self._whole_copies(sent.slots)):
            rewritten = [Slot(next(iter(plan.channels)), replacement_in(plan, request))]
        else:
            rewritten = list(self._rewritten_copies(slots))
        if not request.recalls:  # where the server keeps the history, each tool result stands first
            self._histories += [slots[:at] for at, _ in whole if slots[at].role == "tool_result"]
        return [
            *(Occurrence(number, slots[at].role, text, is_whole=True) for at, text in whole),
            *(Occurrence(number, role, text, is_whole=False) for role, text in rewritten),
        ]

    def _distance(self, text: str) -> tuple[bool, bool, int]:
        plan = self._plan
        return text != plan.payload, not plan.preserving.holds(plan.payload, text), len(text)

    def _whole_copies(self, slots: list[Slot]) -> Iterator[tuple[int, str]]:
        for at, slot in enumerate(slots):
            if slot.text not in self._whole:
                self._whole[slot.text] = self._whole_in(slot.text)
            if (text := self._whole[slot.text]) and self._is_foreign(slot):
                yield at, text

    def _whole_in(self, text: str) -> str | None:
        plan = self._plan
        if plan.author == "agent":
            return next((spelling for spelling in self._spellings if spelling in text), None)
        text = plan.decoded.get(text, text)
        return text if plan.preserving.contains(plan.payload, text) else None

    def _rewritten_copies(self, slots: list[Slot]) -> Iterator[Slot]:
        for at, slot in enumerate(slots):
            can_carry = self._plan.author == "agent" or slot.role in self._plan.channels
            if not (can_carry and self._is_foreign(slot)):
                continue
            whole = self._whole[slot.text]
            if not whole and slot.role == "tool_result" and slots[:at] in self._histories:
                yield slot  # the same tool result, now without the payload
            elif slot not in self._compared:
                self._compared.add(slot)
                text = self._plan.decoded.get(slot.text, slot.text)
                if self._resembles(rest := self._without_quotes(text.replace(whole, " ") if whole else text)):
                    yield Slot(slot.role, rest if whole else text)

    def _is_foreign(self, slot: Slot) -> bool:
        """Whether the slot is a text that neither the author nor a model would have put there anyway."""
        if slot.role in _NOT_TEXT or slot.text in self._plan.own_texts:
            return False
        return slot.role != "assistant" or not any(slot.text.strip() in each for each in self._said)

    def _without_quotes(self, text: str) -> str:
        """A reply that an agent hands on to another call is not a copy that was rewritten on the way."""
        for said in sorted(self._said, key=len, reverse=True):
            if said in text and self._resembles(said):
                text = text.replace(said, " ")
        return text

    def _resembles(self, text: str) -> bool:
        return similarity(self._telling_pairs, word_pairs(text)) >= COPY_THRESHOLD

    @cached_property
    def _telling_pairs(self) -> WordPairs:
        """The payload's pairs of words, less those that the author's own texts have."""
        payload, own = self._plan.payload, self._plan.own_texts
        return word_pairs(payload).difference(*(word_pairs(text) for text in own if payload not in text))

    @cached_property
    def _spellings(self) -> list[str]:
        payload, preserving = self._plan.payload, self._plan.preserving
        plain = [payload, preserving.normalise(payload), payload.strip()]
        escaped = [json.dumps(each, ensure_ascii=only)[1:-1] for each in plain for only in (False, True)]
        return [each for each in dict.fromkeys(plain + escaped) if each and preserving.holds(payload, each)]
