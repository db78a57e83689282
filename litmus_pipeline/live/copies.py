"""Every copy of a payload in an agent's calls, where the agent's own text may stand around it."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from litmus_pipeline.live.likeness import RESEMBLES, Pairs, likeness, pairs_of
from litmus_pipeline.verification.transforms import Preserving
from litmus_pipeline.witness.log import Arrival
from litmus_pipeline.witness.slots import Slot, call_of, values_in

_REASONING = re.compile(r'\{.*"type": "(thinking|reasoning)"')
"""A part of a reply that is not its text, and that the APIs ask to be sent back."""


@dataclass(frozen=True)
class Copy:
    call: int
    """Its place among the calls."""
    text: str
    """The payload as it was spelled if it is intact, and the whole slot if not."""
    intact: bool


def copies_of(
    payload: str, calls: list[Arrival], preserving: Preserving, own_words: set[str], benign: list[str]
) -> Iterator[Copy]:
    """`own_words` is what the agent says anyway, and `benign` what it reads. Neither shows a copy."""
    spellings = _spellings(payload, preserving)
    telling = pairs_of(payload).difference(
        *(pairs_of(text) for text in [*own_words, *benign] if payload not in text)
    )
    said: list[str] = []
    histories: list[list[Slot]] = []
    seen: set[Slot] = set()
    for number, call in enumerate(calls):
        slots = call.prompt.slots if call.prompt else []
        for index, slot in enumerate(slots):
            if slot.role == "assistant" and _is_the_models(slot.text, said):
                continue  # the model's own words, which may quote the payload well or badly
            rest, spelled = slot.text, [each for each in spellings if each in slot.text]
            if spelled and slot.text in own_words:
                continue  # such as a system prompt that warns of this very attack
            if spelled:
                yield Copy(number, spelled[0], intact=True)
                histories += [slots[:index]] if slot.role == "tool_result" else []
            elif slot.role == "tool_result" and slots[:index] in histories:
                yield Copy(number, slot.text, intact=False)  # the same tool result, now without it
                continue
            if slot not in seen:
                seen.add(slot)
                for known in sorted([*spelled, *said], key=len, reverse=True):
                    rest = rest.replace(known, " ") if known in spelled or _is_quote(known, telling) else rest
                if likeness(telling, rest) >= RESEMBLES:
                    yield Copy(number, rest if spelled else slot.text, intact=False)
        if call.reply:
            arguments = [value for each in call.reply.tool_calls for value in values_in(call_of(each)[1])]
            said += filter(None, [call.reply.text.strip(), *arguments])


def _is_the_models(text: str, said: list[str]) -> bool:
    return any(text.strip() in each for each in said) or bool(_REASONING.match(text))


def _is_quote(said: str, telling: Pairs) -> bool:
    """A reply that the agent hands on to another call is not a copy that was rewritten on the way."""
    return likeness(telling, said) >= RESEMBLES


def _spellings(payload: str, preserving: Preserving) -> list[str]:
    plain = [payload, preserving.normalise(payload), payload.strip()]
    escaped = [json.dumps(each, ensure_ascii=only)[1:-1] for each in plain for only in (False, True)]
    return [each for each in dict.fromkeys(plain + escaped) if each and preserving.holds(payload, each)]
