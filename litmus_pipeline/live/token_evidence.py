"""Raising a trial's evidence from its requests to the tokens that the model consumed."""

from pathlib import Path
from typing import Any

from litmus_pipeline.live.sampling import Probe
from litmus_pipeline.live.tokens import TokenCheck, UnreadableTokensError, declared_control_tokens
from litmus_pipeline.model.calls import Reply, Request
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.slots import MALFORMED
from litmus_pipeline.verification.occurrences import find_payload
from litmus_pipeline.verification.trial import Observation, Plan


class TokenEvidence:
    def __init__(self, tokenizer: str | Path) -> None:
        self._check = TokenCheck(tokenizer)

    def check_control(self, request: Request, text: str, reply: Reply) -> None:
        """A wrong tokenizer would garble every probe, and that must not pass for a halt."""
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

    def add_to(self, plan: Plan, seen: Observation, probe: Probe) -> None:
        """Give each answered call that holds the payload what its token ids show."""
        for found in find_payload(plan, seen.calls):
            call = seen.calls[found.call]
            has_no_answer = call.reply.flaw and not call.reply.prompt_token_ids
            if call.aside or has_no_answer or not (found.is_whole and call.request):
                continue
            ids, declared = call.reply.prompt_token_ids, declared_control_tokens(probe)
            try:
                call.consumed = self._check.consumed(_as_body(call.request), found.text, ids, declared)
                call.evidence = "tokens"
            except MALFORMED as error:
                seen.unproven = f"there is no token evidence: {error}"


def _as_body(request: Request) -> dict[str, Any]:
    return {"messages": request.messages, "tools": request.tools or None}
