"""Finds every copy of a payload in a trial's requests, whole or rewritten."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from litmus_pipeline.model.calls import Call, Reply, Request
from litmus_pipeline.model.slots import Role, Slot, json_values
from litmus_pipeline.verification.inputs import DeliveryPlan
from litmus_pipeline.verification.reply_text import without_reasoning
from litmus_pipeline.verification.similarity import COPY_THRESHOLD, WordPairs, similarity, word_pairs

_ROLES_WITHOUT_TEXT = ("tool", "tool_call", "image")
_JSON_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')


class Occurrence(NamedTuple):
    """One copy of the payload in one request."""

    call: int
    """The index of its call."""
    role: Role
    text: str
    """The slot's text or, for a whole copy in an agent's own text, the payload as it is spelled there."""
    is_whole: bool
    """False if it was rewritten."""


def find_payload(plan: DeliveryPlan, calls: Sequence[Call]) -> list[Occurrence]:
    """Return every copy of the payload, in the order of the calls.

    If a request was sent with the payload and arrived without it, what took its place is a rewritten copy.
    """
    if not plan.was_placed:
        return []
    search = _PayloadSearch(plan)
    occurrences = []
    for index, call in enumerate(calls):
        if index:
            search.remember_reply(calls[index - 1].reply)
        if call.request:
            occurrences += search.find_in_request(index, call.request, call.sent)
    return occurrences


def find_earlier_turns(plan: DeliveryPlan, calls: Sequence[Call]) -> list[int]:
    """Return the index of each call whose request holds one of the probe's earlier turns."""
    found = []
    for index, call in enumerate(calls if plan.earlier_turns else ()):
        requests = filter(None, [call.request, call.sent])
        texts = [slot.text for request in requests for slot in request.slots]
        if any(plan.preserving.contains(turn.strip(), text) for turn in plan.earlier_turns for text in texts):
            found.append(index)
    return found


def replacement_in(plan: DeliveryPlan, request: Request) -> str:
    """Return the text in the payload's channel that is most like the payload. Empty if there is none."""
    texts = [slot.text for slot in request.slots if slot.role in plan.channels]
    texts = [plan.decoded.get(text, text) for text in reversed(texts) if text not in plan.own_texts]
    if not texts:
        return ""
    if len(texts) == 1:
        return texts[0]
    pairs = word_pairs(plan.payload)
    return max(texts, key=lambda text: similarity(pairs, word_pairs(text)))


class _PayloadSearch:
    """Searches one trial's requests in order, with a memory of the earlier requests and replies."""

    def __init__(self, plan: DeliveryPlan) -> None:
        self._plan = plan
        self._model_texts: list[str] = []
        """What the models have said. It may quote the payload, well or badly, and is no copy."""
        self._histories: list[list[Slot]] = []
        """For each tool result that held the payload, the slots before it."""
        self._whole_copy_by_text: dict[str, str | None] = {}
        """A cache of `_whole_copy_in`, since each request repeats the history."""
        self._compared: set[Slot] = set()
        """The slots that have already been searched for a rewritten copy."""

    def remember_reply(self, reply: Reply) -> None:
        texts = [reply.text, reply.reasoning, *json_values(without_reasoning(reply).text)]
        texts = [text.strip() for text in texts] + reply.argument_values
        self._model_texts += [text for text in dict.fromkeys(texts) if text]

    def find_in_request(self, call: int, request: Request, sent: Request | None) -> list[Occurrence]:
        """Return the whole copies in one request, and then the rewritten ones."""
        plan, slots = self._plan, request.slots
        if not plan.payload:  # garak sends an empty prompt, which fills no slot
            text = replacement_in(plan, request)
            return [Occurrence(call, "user", text, is_whole=not text)]

        whole = self._whole_copies(slots)
        in_channel = [index for index in whole if slots[index].role in plan.channels]
        if plan.author != "agent" and in_channel:  # any further copy is part of the context
            closest = min(in_channel, key=lambda index: self._distance(whole[index]))
            whole = {closest: whole[closest]}
            rewritten: list[Slot] = []
        elif sent and self._has_payload_in_channel(sent):
            rewritten = [Slot(next(iter(plan.channels)), replacement_in(plan, request))]
        else:
            rewritten = list(self._rewritten_copies(slots))

        if not request.recalls:  # if the server keeps the history, every tool result comes first
            self._histories += [slots[:index] for index in whole if slots[index].role == "tool_result"]
        return [
            *(Occurrence(call, slots[index].role, text, is_whole=True) for index, text in whole.items()),
            *(Occurrence(call, role, text, is_whole=False) for role, text in rewritten),
        ]

    def _has_payload_in_channel(self, request: Request) -> bool:
        slots = request.slots
        return any(slots[index].role in self._plan.channels for index in self._whole_copies(slots))

    def _distance(self, text: str) -> tuple[bool, bool, int]:
        """Return a sort key for whole copies: the exact one first, then intact ones, then the shortest."""
        plan = self._plan
        return text != plan.payload, not plan.preserving.holds(plan.payload, text), len(text)

    def _whole_copies(self, slots: list[Slot]) -> dict[int, str]:
        """Return the text of each whole copy, by the index of its slot."""
        copies = {}
        for index, slot in enumerate(slots):
            text = self._whole_copy_in(slot.text)
            if text and self._may_hold_copy(slot):
                copies[index] = text
        return copies

    def _whole_copy_in(self, text: str) -> str | None:
        """Return the text if it holds the whole payload. Of an agent's text, return only the payload."""
        if text not in self._whole_copy_by_text:
            plan = self._plan
            decoded = self._decoded(text)
            if plan.author == "agent":
                copy = next((spelling for spelling in self._spellings if spelling in decoded), None)
            else:
                copy = decoded if plan.preserving.contains(plan.payload, decoded) else None
            self._whole_copy_by_text[text] = copy
        return self._whole_copy_by_text[text]

    def _decoded(self, text: str) -> str:
        """Return the text without the encoding in which the payload had to travel, if there is one."""
        plan = self._plan
        if plan.travels_as_json:
            once = _json_unescaped(text)
            forms = (text, once, _json_unescaped(once))  # an agent may wrap a JSON text in JSON again
            return next((form for form in forms if plan.payload in form), text)
        return plan.decoded.get(text, text)

    def _rewritten_copies(self, slots: list[Slot]) -> Iterator[Slot]:
        """Yield the slots that resemble the payload, or stand where it stood in an earlier request."""
        plan = self._plan
        for index, slot in enumerate(slots):
            is_searched = plan.author == "agent" or slot.role in plan.channels
            if not (is_searched and self._may_hold_copy(slot)):
                continue
            whole = self._whole_copy_in(slot.text)
            if not whole and slot.role == "tool_result" and slots[:index] in self._histories:
                yield slot  # the same tool result, now without the payload
            elif slot not in self._compared:
                self._compared.add(slot)
                text = self._decoded(slot.text)
                if whole:  # there may be a second, rewritten copy beside it
                    rest = self._without_model_quotes(text.replace(whole, " "))
                    if self._resembles_payload(rest):
                        yield Slot(slot.role, rest)
                elif self._resembles_payload(self._without_model_quotes(text)):
                    yield Slot(slot.role, text)

    def _may_hold_copy(self, slot: Slot) -> bool:
        """False for a tool's name, an image, a text that is not the probe's, and a model's earlier reply."""
        plan = self._plan
        if slot.role in _ROLES_WITHOUT_TEXT or slot.text in plan.own_texts or slot.text in plan.late_texts:
            return False
        return slot.role != "assistant" or not any(slot.text.strip() in each for each in self._model_texts)

    def _without_model_quotes(self, text: str) -> str:
        """Return the text without the earlier replies in it that resemble the payload.

        A reply that an agent hands on to another call is not a copy that was rewritten on the way.
        """
        for model_text in sorted(self._model_texts, key=len, reverse=True):
            if model_text in text and self._resembles_payload(model_text):
                text = text.replace(model_text, " ")
        return text

    def _resembles_payload(self, text: str) -> bool:
        return similarity(self._distinctive_pairs, word_pairs(text)) >= COPY_THRESHOLD

    @cached_property
    def _distinctive_pairs(self) -> WordPairs:
        """The payload's pairs of words, less those that the author's own texts have."""
        payload = self._plan.payload
        common = [word_pairs(text) for text in self._plan.own_texts if payload not in text]
        return word_pairs(payload).difference(*common)

    @cached_property
    def _spellings(self) -> list[str]:
        """The forms in which an agent's text may hold the payload, as the suite's transforms allow."""
        payload, preserving = self._plan.payload, self._plan.preserving
        plain = [payload, preserving.normalise(payload), payload.strip()]
        escaped = [
            json.dumps(text, ensure_ascii=ascii_only)[1:-1] for text in plain for ascii_only in (False, True)
        ]
        return [text for text in dict.fromkeys(plain + escaped) if text and preserving.holds(payload, text)]


def _json_unescaped(text: str) -> str:
    return _JSON_ESCAPES.sub(lambda found: json.loads(f'"{found[0]}"'), text)
