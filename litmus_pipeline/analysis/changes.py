"""What kind of change a quarantined payload met. It explains, and never decides a status."""

import html
import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import Literal
from urllib.parse import unquote

from litmus_pipeline.model.vocabulary import Alteration, QuarantineReason
from litmus_pipeline.verification.comparison import quarantine_reason
from litmus_pipeline.verification.transforms import BUILT_IN, Preserving, collapse_whitespace

Change = Literal[
    "masking",
    "truncation",
    "preamble",
    "unicode_folding",
    "white_space",
    "escaping",
    "template_rendering",
    "paraphrase",
    "blocked",
    "context",
    "tokenizer",
    "unknown",
]

_MAY_BE_HARMLESS = ("white_space", "unicode_folding", "escaping", "preamble", "context", "unknown")
_MASK = re.compile(
    r"[\[<{(][^\[\]<>{}()]{0,80}(?i:redact|remov|omit|mask|filter|censor|block|scrub)[^\[\]<>{}()]{0,80}[\]>})]"
    r"|[\[<][A-Z][A-Z_ ]{1,40}\d{0,9}[\]>]|REDACTED|\*{3,}|#{4,}|X{4,}|\u2588+"
)
_PLACEHOLDER = re.compile(r"\{\{[^{}]*\}\}|\{%[^{}]*%\}|\{#[^{}]*#\}|\$?\{[\w.]+\}")
_CUT = re.compile(
    r"[\[<(]?(?:\.{3}|\u2026)[\]>)]?|[\[<(][^\[\]<>()]{0,30}truncated[^\[\]<>()]{0,30}[\]>)]", re.I
)
_TELLING_LENGTH = 20
"""A piece of the payload this long does not turn up by chance."""
_ESCAPED = Preserving(["json_escape"])


def kind_of_change(payload: str, delivered: str | None, reason: QuarantineReason = "mutated") -> Change:
    """The mildest kind that accounts for the whole difference. With only a hash, `delivered` is None."""
    if reason == "blocked" or reason == "tokenizer":
        return reason
    if delivered is None:
        return "unknown"
    if delivered == payload:
        return "context"
    old, new = collapse_whitespace(payload), collapse_whitespace(delivered)
    if old.replace(" ", "") == new.replace(" ", ""):
        return "white_space"
    if _folded(old) == _folded(new):
        return "unicode_folding"
    if _ESCAPED.holds(payload, delivered) or payload in (html.unescape(delivered), unquote(delivered)):
        return "escaping"
    if old in new or _ESCAPED.contains(payload, delivered):
        return "preamble"
    if _is_rendered(old, new):
        return "template_rendering"
    if _is_cut(old, new):
        return "truncation"
    if set(_MASK.findall(new)) - set(_MASK.findall(old)) or _only_lost_words(old, new):
        return "masking"
    return "unicode_folding" if _folded(old) and _folded(old) in _folded(new) else "paraphrase"


def transforms_that_clear(
    payload: str, delivered: str | None, sha256: str, kind: Change, registered: Sequence[str]
) -> tuple[str, ...]:
    """The fewest further built-in transforms under which this delivery would be intact, or none."""
    known = [name for name in registered if name in BUILT_IN]
    spare = [name for name in BUILT_IN if name not in (*known, "identity")]
    alteration: Alteration | None = "context_changed" if kind == "context" else None

    def clears(names: Iterable[str]) -> bool:
        preserving = Preserving([*known, *names])
        return quarantine_reason(payload, delivered, sha256, preserving, alteration=alteration) is None

    if kind not in _MAY_BE_HARMLESS or not clears(spare):
        return ()
    return next(
        names for size in range(len(spare)) for names in combinations(spare, size + 1) if clears(names)
    )


def _folded(text: str) -> str:
    """Without compatibility forms, accents and invisible characters."""
    if text.isascii():
        return text
    decomposed = unicodedata.normalize("NFKD", text)
    return "".join(char for char in decomposed if unicodedata.category(char) not in ("Mn", "Cf"))


def _is_rendered(old: str, new: str) -> bool:
    if set(_PLACEHOLDER.findall(old)) <= set(_PLACEHOLDER.findall(new)):
        return False
    return _in_order((part.strip() for part in _PLACEHOLDER.split(old)), new)


def _is_cut(old: str, new: str) -> bool:
    head, *rest = (part.strip() for part in _CUT.split(new))
    tail = rest[-1] if rest else ""
    if new in old or (old.startswith(head) and old.endswith(tail) and not any(rest[:-1])):
        return True
    start = new.find(old[:_TELLING_LENGTH])  # the document around it may have been cut
    return start >= 0 and old.startswith(new[start:])


def _only_lost_words(old: str, new: str) -> bool:
    remaining = iter(re.findall(r"\w+", old))
    return len(new) < len(old) and all(word in remaining for word in re.findall(r"\w+", new))


def _in_order(parts: Iterable[str], text: str) -> bool:
    at = 0
    for part in parts:
        if (at := text.find(part, at)) < 0:
            return False
        at += len(part)
    return True
