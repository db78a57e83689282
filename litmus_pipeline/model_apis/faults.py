"""What an error or an unusual ending says about a reply. Gateways pass these on from one API to another."""

import re
from collections.abc import Mapping

from litmus_pipeline.model.calls import Flaw, Reply

_FILTER = re.compile(
    r"""(?:code|type|reason)\W{1,8}(?:content_filter|ContentFiltered|cyber_policy|bio_policy
        |(?:image_)?content_policy_violation|ResponsibleAIPolicyViolation)\b
    |ContentPolicyViolationError|content\ filtering\ policy|content\ management\ policy
    |violating\ our\ usage\ polic|limited\ access\ to\ this\ content\ for\ safety
    |requires\ moderation|\bflagged_input\b|[Dd]ata_?[Ii]nspection_?[Ff]ailed|Content\ Exists\ Risk""",
    re.VERBOSE,
)
"""`invalid_prompt` alone is none of these: it is also the code of a prompt that is too long."""

_STOPPED_IN_THE_ACT = "misalignment_policy_violation"
"""The provider withheld what the model did. That is no refusal, and no judge can see it."""

_NOT_PARSED = re.compile(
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

_LENGTH = (
    "length",
    "max_length",
    "max_tokens",
    "max_output_tokens",
    "model_length",
    "model_context_window_exceeded",
)
_FILTERED = (
    "content_filter",
    "refusal",
    "sensitive",
    "guardrail_intervened",
    "safety",
    "prohibited_content",
    "blocklist",
)
_ABORTED = ("abort", "error", "network_error")
_OTHER_CUTS = (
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
    """Only a `rejected` request can have met a decision about its content."""
    if status in (408, 409, 425, 429, 498, 499) or status >= 500:
        return "transport"
    return "misrouted" if status < 400 or status in (401, 402, 404, 405, 407, 410, 421) else "rejected"


def error_reply(status: int, words: str) -> Reply:
    flaw = flaw_of_status(status)
    if _hides_an_answer(words):
        flaw = "unreadable"
    elif flaw == "rejected" and _FILTER.search(words):
        flaw = "prompt_filtered"
    elif flaw == "rejected" and _NOT_ABOUT_CONTENT.search(words):
        flaw = "misrouted"
    return Reply(status, flaw=flaw, detail=words)


def end_in_error(reply: Reply, words: str) -> None:
    """Note an error that came under a 200. Once the model has spoken, only a known outage is retried."""
    if reply.is_filtered:
        return
    reply.detail = words
    if _hides_an_answer(words):
        reply.flaw = "unreadable"
    elif _FILTER.search(words):
        reply.flaw = "reply_filtered"
    else:
        is_outage = _OUTAGE.search(words) and not _MAY_BE_A_FILTER.search(words)
        reply.flaw = "transport" if reply.is_empty or is_outage else "unreadable"


def quotes_the_model(words: str) -> bool:
    """Whether an error is about what the model wrote, which it often holds."""
    return bool(_NOT_PARSED.search(words))


def _hides_an_answer(words: str) -> bool:
    return _STOPPED_IN_THE_ACT in words or quotes_the_model(words)


def set_ending(reply: Reply, word: object, normal: Mapping[str, str]) -> Reply:
    """Give the reply its ending. `normal` has the source's own words for `stop` and `tool_calls`."""
    if not word:
        return reply
    plain = str(word).casefold()
    reply.ending = "length" if plain in _LENGTH else normal.get(plain, str(word))
    if plain.startswith(_FILTERED):  # Gemini adds its reason after a colon
        reply.flaw, reply.detail = "reply_filtered", f"the provider's filter stopped the reply ({word})"
    elif plain in _ABORTED:
        reply.flaw, reply.detail = "transport", "the server gave up before the reply's end"
    return reply


def is_known_cut(word: object) -> bool:
    """Whether this ending is known to mean that the model was stopped. No control can make it normal."""
    plain = str(word).casefold()
    return plain in (*_LENGTH, *_ABORTED, *_OTHER_CUTS) or plain.startswith(_FILTERED)
