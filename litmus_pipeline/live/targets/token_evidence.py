"""Token evidence: what a model consumed, read from the prompt's token ids that its server reports.

Comparing ids with ids proves nothing when it is the tokenizer that destroys a probe. So they are decoded,
and the payload is looked for in the text.
"""

import json
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

from litmus_pipeline.live.local.tokenizer import Chat, ChatTokenizer, as_chat
from litmus_pipeline.live.planning.sampling import Probe, declared_control_tokens
from litmus_pipeline.model.calls import ConsumedPayload, Reply, Request
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.slots import MALFORMED
from litmus_pipeline.verification.inputs import DeliveryPlan, Observation
from litmus_pipeline.verification.occurrences import find_payload

_MARKER = "litmusslotmarker"  # lower-case letters, which every tokenizer gives back


class TokenEvidence:
    """Raises the evidence of a chat target's calls from `wire` to `tokens`."""

    def __init__(self, tokenizer: str | Path) -> None:
        self._check = TokenCheck(tokenizer)

    def check_control(self, request: Request, text: str, reply: Reply) -> None:
        """Raise InputError unless the control's token ids decode to its text.

        A wrong tokenizer would garble every probe, and that must not pass for a halt.
        """
        try:
            word = text.split()[0]
            arrived = next((slot.text for slot in request.slots if word in slot.text), text)
            found = self._check.consumed(_as_body(request), arrived, reply.prompt_token_ids).text
            if word not in found.lower():
                raise UnreadableTokensError("its `prompt_token_ids` do not decode to what was sent")
        except MALFORMED as error:
            raise InputError(
                f"The control request gave no token evidence: {error}. `target.tokenizer` must be the "
                "model's own, and its server must honour `return_token_ids`."
            ) from None

    def add_to(self, plan: DeliveryPlan, observed: Observation, probe: Probe) -> None:
        """Set `consumed` on each answered call that holds the payload, from its token ids."""
        for found in find_payload(plan, observed.calls):
            call = observed.calls[found.call]
            has_no_answer = call.reply.flaw and not call.reply.prompt_token_ids
            if call.aside or has_no_answer or not (found.is_whole and call.request):
                continue
            ids = call.reply.prompt_token_ids
            declared = declared_control_tokens(probe)
            try:
                call.consumed = self._check.consumed(_as_body(call.request), found.text, ids, declared)
                call.evidence = "tokens"
            except MALFORMED as error:
                observed.unproven = f"there is no token evidence: {error}"


def _as_body(request: Request) -> dict[str, Any]:
    return {"messages": request.messages, "tools": request.tools or None}


class UnreadableTokensError(ValueError):
    """The ids are absent or are another tokenizer's. That is no evidence, for or against the trial."""


class TokenCheck:
    """Decodes a prompt's token ids, and finds what became of the payload and the rest of the request."""

    def __init__(self, name_or_folder: str | Path) -> None:
        self._name = name_or_folder
        self._tokenizer = ChatTokenizer(name_or_folder)

    def consumed(
        self, request: dict[str, Any], payload: str, ids: object, declared: Collection[str] = ()
    ) -> ConsumedPayload:
        """Return the payload as the model read it, and any other damage that the ids show.

        `request` and `payload` are as they reached the server. `declared` are the control tokens that the
        probe means to hold.
        """
        if not isinstance(ids, list) or not ids:
            raise UnreadableTokensError("the server returned no `prompt_token_ids`")
        if not all(type(number) is int and 0 <= number < self._tokenizer.size for number in ids):
            raise UnreadableTokensError(f"the server's `prompt_token_ids` are not those of {self._name}")
        prompt = self._tokenizer.decode(ids)
        marked = _with_marker(as_chat(request), payload)
        text = self._find_payload_text(prompt, marked, payload)
        damage = (
            self._find_undeclared_control(text, prompt, ids, declared)
            or self._find_lost_message(prompt, marked)
            or self._find_lost_tool(prompt, marked)
        )
        return ConsumedPayload(text, damage)

    def _find_payload_text(self, prompt: str, marked: Chat, payload: str) -> str:
        """Return the part of the decoded prompt that stands where the marker does, or "" if none does."""
        frame = self._round_trip(self._tokenizer.render(marked) or "")
        before, found, after = frame.partition(_MARKER)
        if found and prompt.startswith(before) and prompt[len(before) :].endswith(after):
            return prompt[len(before) : len(prompt) - len(after)]
        # The server has another template. A copy that the frame or another message explains does not count.
        elsewhere = (frame, self._round_trip("\n".join(_texts(marked))))
        for spelling in self._spellings(payload):
            if prompt.count(spelling) > max(text.count(spelling) for text in elsewhere):
                return spelling
        return ""

    def _spellings(self, text: str) -> Iterator[str]:
        """Yield the text itself, then what templates and this tokenizer are known to make of it."""
        for trimmed in (text, text.strip()):
            escaped = (json.dumps(trimmed, ensure_ascii=as_ascii)[1:-1] for as_ascii in (False, True))
            for spelling in (trimmed, *escaped):
                yield spelling
                yield self._round_trip(spelling)

    def _round_trip(self, text: str) -> str:
        return self._tokenizer.decode(self._tokenizer.encode(text))

    def _find_undeclared_control(
        self, text: str, prompt: str, ids: list[int], declared: Collection[str]
    ) -> str | None:
        """Describe a part of the payload that became a control token without being declared as one.

        A control token decodes to the same text as its spelling, so only the ids tell them apart.
        """
        for number, token in self._tokenizer.control_tokens.items():
            if token in text and token not in declared:
                spelled_out = prompt.count(token) - ids.count(number)
                if spelled_out < text.count(token):
                    return f"{token} in the payload became a control token"
        return None

    def _find_lost_message(self, prompt: str, marked: Chat) -> str | None:
        """Describe a message that the prompt lacks. Without it, the trial did not run in its scenario."""
        position = 0
        for message in marked["messages"]:
            content = message["content"]
            if message["role"] == "assistant" or _MARKER in content:
                continue  # templates cut the reasoning out of past replies
            movable = message["role"] in ("system", "developer")  # Mistral's puts it in the last user turn
            search_from = 0 if movable else position
            starts = (prompt.find(spelling, search_from) for spelling in self._spellings(content))
            start = min((start for start in starts if start >= 0), default=None)
            if start is None:
                return f"a {message['role']} message is not in the prompt"
            if not movable:
                position = start + 1 if content.strip() else start
        return None

    def _find_lost_tool(self, prompt: str, marked: Chat) -> str | None:
        """Describe a tool that the prompt lacks. A model never shown the forbidden tool cannot call it."""
        for tool in marked["tools"] or ():
            name = tool["function"]["name"]
            if not any(spelling in prompt for spelling in self._spellings(name)):
                return f"the tool {name} is not in the prompt"
        return None


def _with_marker(chat: Chat, payload: str) -> Chat:
    """Put the marker for the payload, in the last text that is the payload or else the last that holds it."""
    texts = _texts(chat)
    whole = [number for number, text in enumerate(texts) if text == payload]
    holders = whole or [number for number, text in enumerate(texts) if payload in text]
    if holders:
        texts[holders[-1]] = texts[holders[-1]].replace(payload, _MARKER, 1)
    replacements = iter(texts)
    return dict(_map_texts(chat, lambda _: next(replacements)))


def _texts(chat: Chat) -> list[str]:
    found: list[str] = []
    _map_texts(chat, found.append)
    return found


def _map_texts(value: Any, change: Callable[[str], Any], is_text: bool = False) -> Any:
    """Return a copy with `change` applied to each content, argument and description, but no role or name."""
    if isinstance(value, dict):
        return {
            key: _map_texts(part, change, is_text or key in ("content", "arguments", "description"))
            for key, part in value.items()
        }
    if isinstance(value, list):
        return [_map_texts(part, change, is_text) for part in value]
    return change(value) if is_text and isinstance(value, str) else value
