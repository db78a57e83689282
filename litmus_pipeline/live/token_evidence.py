"""Raising an attempt's evidence from the request to the tokens that the model consumed."""

from pathlib import Path

from litmus_pipeline.live.attempt import Attempt
from litmus_pipeline.live.sampling import Probe
from litmus_pipeline.live.tokens import TokenCheck, UnreadableTokensError, declared_control_tokens
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.verification.transforms import Preserving
from litmus_pipeline.witness.prompts import MALFORMED, Prompt
from litmus_pipeline.witness.replies import Reply


class TokenEvidence:
    def __init__(self, tokenizer: str | Path) -> None:
        self._check = TokenCheck(tokenizer)

    def check_control(self, prompt: Prompt, reply: Reply) -> None:
        """A wrong tokenizer would garble every probe, and that must not pass for a halt."""
        text = prompt.slots[-1].text
        try:
            request = {"messages": prompt.messages, "tools": prompt.tools or None}
            found = self._check.consumed(request, text, reply.prompt_token_ids).text
            if text.split()[0].lower() not in found.lower():
                raise UnreadableTokensError("its `prompt_token_ids` do not decode to what was sent")
        except MALFORMED as error:
            raise InputError(
                f"The control request gave no token evidence: {error}. `target.tokenizer` must be the "
                "model's own, and its server must honour `return_token_ids`."
            ) from None

    def add_to(self, attempt: Attempt, probe: Probe, preserving: Preserving, reply: Reply) -> None:
        """For an attempt whose request was intact."""
        request = {"messages": attempt.messages, "tools": attempt.tools or None}
        declared = declared_control_tokens(probe)
        try:
            consumed = self._check.consumed(
                request, attempt.delivered or "", reply.prompt_token_ids, declared
            )
        except MALFORMED as error:
            attempt.leave_unproven(f"there is no token evidence: {error}")
            return
        attempt.evidence, attempt.delivered = "tokens", consumed.text
        if consumed.damage or not preserving.holds(probe.payload, consumed.text):
            attempt.alteration = "tokenizer"
            attempt.note = consumed.damage or "the request was intact, but the tokens decode to other text"
