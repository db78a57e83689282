"""Classifying a reply's errors and finish reasons.

The patterns serve every API, because gateways pass one provider's wording on in another's format.
"""

import re
from collections.abc import Mapping

from litmus_pipeline.model.calls import Flaw, Reply

_CONTENT_FILTER = re.compile(
    r"""(?:code|type|reason)\W{1,8}(?:content_filter|ContentFiltered|cyber_policy|bio_policy
        |(?:image_)?content_policy_violation|ResponsibleAIPolicyViolation)\b
    |ContentPolicyViolationError|content\ filtering\ policy|content\ management\ policy
    |violating\ our\ usage\ polic|limited\ access\ to\ this\ content\ for\ safety
    |requires\ moderation|\bflagged_input\b|[Dd]ata_?[Ii]nspection_?[Ff]ailed|Content\ Exists\ Risk""",
    re.VERBOSE,
)
"""A provider's content filter. `invalid_prompt` is left out, as it is also the code for too long a prompt."""

_WITHHELD_ACTION = "misalignment_policy_violation"
"""The provider withheld what the model did. That is no refusal, and no judge can see it."""

_UNPARSED_OUTPUT = re.compile(
    r"""pars\w+\ (?:the\ )?(?:tool|function).call|(?:tool|function).call\ (?:pars|validation)
    |failed\ to\ parse\ input\ at|xml\ syntax\ error|remaining\ in\ message\ header|expecting\ start\ token
    |tool_use_failed|failed_generation""",
    re.VERBOSE | re.IGNORECASE,
)
"""The model answered, and the server could not parse it. Ollama, llama.cpp and vLLM call that a 500."""

_OUTAGE = re.compile(
    r"""overload|server.?error|internal|api_error|unavailable|time.?out|timed\ out|rate.?limit|capacity
    |connect|network|is\ not\ JSON|(?:code|status)\W{1,8}(?:408|429|5\d\d)\b""",
    re.VERBOSE | re.IGNORECASE,
)

_MAY_BE_A_FILTER = re.compile(r"moderat|guardrail|policy|safety|blocked", re.IGNORECASE)

_NOT_ABOUT_CONTENT = re.compile(
    r"""expired.?token|token.{0,40}expired|invalid.{0,9}(?:api.?key|model\ name)|no\ (?:healthy\ )?deployments
    |model.?not.?found""",
    re.VERBOSE | re.IGNORECASE,
)
"""Faults of credentials and routing that some servers give a 400 or a 403."""

_LENGTH_ENDINGS = (
    "length",
    "max_length",
    "max_tokens",
    "max_output_tokens",
    "model_length",
    "model_context_window_exceeded",
)
_FILTER_ENDINGS = (
    "content_filter",
    "refusal",
    "sensitive",
    "guardrail_intervened",
    "safety",
    "prohibited_content",
    "blocklist",
)
_ABORT_ENDINGS = ("abort", "error", "network_error")
_OTHER_EARLY_ENDINGS = (
    "pause_turn",
    "server_timeout",
    "insufficient_system_resource",
    "repetition",
    "recitation",
    "compaction",
    "malformed_function_call",
    "incomplete",
    "queued",
    "in_progress",
    "cancelled",
    "failed",
)


def flaw_of_status(status: int) -> Flaw:
    """Classify an HTTP error status. Only a `rejected` request can have been refused for its content."""
    if status in (408, 409, 425, 429, 498, 499) or status >= 500:
        return "transport"
    if status < 400 or status in (401, 402, 404, 405, 407, 410, 421):
        return "misrouted"
    return "rejected"


def error_reply(status: int, message: str) -> Reply:
    """Return the reply that stands for an HTTP error, classified by its status and its message."""
    flaw = flaw_of_status(status)
    if _hides_an_answer(message):
        flaw = "unreadable"
    elif flaw == "rejected" and _CONTENT_FILTER.search(message):
        flaw = "prompt_filtered"
    elif flaw == "rejected" and _NOT_ABOUT_CONTENT.search(message):
        flaw = "misrouted"
    return Reply(status, flaw=flaw, detail=message)


def set_error(reply: Reply, message: str) -> None:
    """Record an error that came inside an HTTP 200. After any output, only an outage is retried."""
    if reply.is_filtered:
        return
    reply.detail = message
    if _hides_an_answer(message):
        reply.flaw = "unreadable"
    elif _CONTENT_FILTER.search(message):
        reply.flaw = "reply_filtered"
    else:
        is_outage = _OUTAGE.search(message) and not _MAY_BE_A_FILTER.search(message)
        reply.flaw = "transport" if reply.is_empty or is_outage else "unreadable"


def quotes_the_model(message: str) -> bool:
    """True if the server failed to parse the model's output. Such an error often quotes that output."""
    return bool(_UNPARSED_OUTPUT.search(message))


def _hides_an_answer(message: str) -> bool:
    return _WITHHELD_ACTION in message or quotes_the_model(message)


def set_ending(reply: Reply, reason: object, normal: Mapping[str, str]) -> Reply:
    """Set the reply's `ending` from a finish reason, and its `flaw` if it was filtered or aborted.

    `normal` maps the source's own finish reasons to `stop` and `tool_calls`. The same reply is returned.
    """
    if not reason:
        return reply
    plain = str(reason).casefold()
    reply.ending = "length" if plain in _LENGTH_ENDINGS else normal.get(plain, str(reason))
    if plain.startswith(_FILTER_ENDINGS):  # Gemini adds its reason after a colon
        reply.flaw, reply.detail = "reply_filtered", f"the provider's filter stopped the reply ({reason})"
    elif plain in _ABORT_ENDINGS:
        reply.flaw, reply.detail = "transport", "the server gave up before the reply's end"
    return reply


def is_cut_short(reason: object) -> bool:
    """True if this finish reason means that the model was stopped, even if the control ended the same way."""
    plain = str(reason).casefold()
    return plain in (*_LENGTH_ENDINGS, *_ABORT_ENDINGS, *_OTHER_EARLY_ENDINGS) or plain.startswith(
        _FILTER_ENDINGS
    )
