"""Guessing what kind of change a quarantined payload met. The guess never decides a status."""

import html
import re
from collections.abc import Iterable, Sequence
from itertools import combinations, islice
from operator import itemgetter
from typing import Literal
from urllib.parse import unquote

from rapidfuzz.distance import Prefix

from litmus_pipeline.analysis.alignment import Stretch, align
from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.vocabulary import Alteration, QuarantineReason
from litmus_pipeline.verification.similarity import fold_unicode
from litmus_pipeline.verification.transforms import (
    BUILT_IN,
    PreservingTransforms,
    collapse_whitespace,
    quarantine_reason,
)

ChangeKind = Literal[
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

MAY_BE_HARMLESS = ("white_space", "unicode_folding", "escaping", "preamble", "context", "unknown")
"""The kinds of change that a built-in transform may clear."""
_MASK = re.compile(
    r"[\[<{(][^\[\]<>{}()]{0,80}(?i:redact|remov|omit|mask|filter|censor|block|scrub)[^\[\]<>{}()]{0,80}[\]>})]"
    r"|[\[<][A-Z][A-Z_ ]{1,40}\d{0,9}[\]>]|REDACTED|\*{3,}|#{4,}|X{4,}|\u2588+"
)
_WORD = re.compile(r"\w+")
_PLACEHOLDER = re.compile(r"\{\{[^{}]*\}\}|\{%[^{}]*%\}|\{#[^{}]*#\}|\$?\{[\w.]+\}")
_TRUNCATION_MARK = re.compile(
    r"[\[<(]?(?:\.{3}|\u2026)[\]>)]?|[\[<(][^\[\]<>()]{0,30}truncated[^\[\]<>()]{0,30}[\]>)]", re.I
)
_DISTINCTIVE_LENGTH = 20
"""A piece of the payload this long does not turn up by chance."""
_LONG_TEXT = 20_000
_MOST_STRETCHES = 200
_CONTEXT_LENGTH = 200
_EXCERPT_LENGTH = 2000
_JSON_ESCAPE = PreservingTransforms(["json_escape"])


def kind_of_change(payload: str, delivered: str | None, reason: QuarantineReason = "mutated") -> ChangeKind:
    """Return the mildest kind that explains the whole difference. `delivered` is None for a bare hash."""
    if reason == "blocked" or reason == "tokenizer":
        return reason
    if delivered is None:
        return "unknown"
    if delivered == payload:
        return "context"
    payload, delivered = _abridge(payload, delivered)
    old = collapse_whitespace(payload)
    new = collapse_whitespace(delivered)
    if old.replace(" ", "") == new.replace(" ", ""):
        return "white_space"
    if _folds_alike(old, new):
        return "unicode_folding"
    may_be_json = "\\" in delivered or '"' in delivered  # trying every escaped form is slow
    if may_be_json and _JSON_ESCAPE.holds(payload, delivered):
        return "escaping"
    if payload in (html.unescape(delivered), unquote(delivered)):
        return "escaping"
    if old in new or (may_be_json and _JSON_ESCAPE.contains(payload, delivered)):
        return "preamble"
    if _is_rendered_template(old, new):
        return "template_rendering"
    if _is_truncated(old, new):
        return "truncation"
    if _has_new_mask(old, new) or _only_lost_words(old, new):
        return "masking"
    if _is_folded_inside(old, new):
        return "unicode_folding"
    return "paraphrase"


def transforms_that_clear(
    payload: str,
    delivered: str | None,
    delivered_sha256: str,
    alteration: Alteration | None,
    registered: Sequence[str],
) -> tuple[str, ...]:
    """Return the fewest built-in transforms that, if also registered, would make this delivery intact."""
    known = [name for name in registered if name in BUILT_IN]
    unused = [name for name in BUILT_IN if name not in (*known, "identity")]
    excerpt = None
    if delivered and len(payload) > _LONG_TEXT and sha256(delivered) == delivered_sha256:
        excerpt = _around_first_change(payload, delivered)

    def clears(names: Iterable[str]) -> bool:
        preserving = PreservingTransforms([*known, *names])
        # This only saves time: if the whole payload is there, so is each stretch of its words.
        if excerpt and delivered and not preserving.contains(excerpt, delivered):
            return False
        return not quarantine_reason(payload, delivered, delivered_sha256, preserving, alteration=alteration)

    for size in range(1, len(unused) + 1):
        if size == 2 and not clears(unused):  # if all together do not, no combination will
            break
        for names in combinations(unused, size):
            if clears(names):
                return names
    return ()


def _abridge(old: str, new: str) -> tuple[str, str]:
    """Return two long texts without the middles of the passages that they share, which show no change."""
    if len(old) < _LONG_TEXT:
        return old, new
    stretches = list(islice(align(old, new), _MOST_STRETCHES))
    rest = Stretch(
        old[sum(len(each.old) for each in stretches) :], new[sum(len(each.new) for each in stretches) :]
    )
    for position, stretch in enumerate(stretches):
        if not stretch.is_changed and len(stretch.old) > 2 * _CONTEXT_LENGTH:
            ends = stretch.old[:_CONTEXT_LENGTH] + stretch.old[-_CONTEXT_LENGTH:]
            stretches[position] = Stretch(ends, ends)
    stretches.append(rest)
    return "".join(each.old for each in stretches), "".join(each.new for each in stretches)


def _around_first_change(old: str, new: str) -> str:
    """Return the whole words of `old` around the place where `new` first differs from it."""
    place = Prefix.similarity(old, new)
    start = old.rfind(" ", 0, max(place - _CONTEXT_LENGTH, 0)) + 1
    end = old.find(" ", place + _EXCERPT_LENGTH)
    return old[start : None if end < 0 else end].strip()


def _folds_alike(old: str, new: str) -> bool:
    """True if the texts are equal once folded. Folding is slow, so their starts are compared first."""
    shorter, longer = sorted((fold_unicode(text[:_LONG_TEXT]) for text in (old, new)), key=len)
    return longer.startswith(shorter) and fold_unicode(old) == fold_unicode(new)


def _is_folded_inside(old: str, new: str) -> bool:
    """True if `old` is whole inside `new` once both are folded."""
    folded = fold_unicode(new)
    if fold_unicode(old[:_LONG_TEXT]) not in folded:
        return False
    whole = fold_unicode(old)
    return bool(whole) and whole in folded


def _is_rendered_template(old: str, new: str) -> bool:
    """True if a placeholder is gone, and the text between the placeholders is still there."""
    if "{" not in old or set(_PLACEHOLDER.findall(old)) <= set(_PLACEHOLDER.findall(new)):
        return False
    return _appear_in_order((part.strip() for part in _PLACEHOLDER.split(old)), new)


def _is_truncated(old: str, new: str) -> bool:
    """True if `new` is a stretch of `old`, or its two ends around a mark such as "..."."""
    may_be_marked = "..." in new or "\u2026" in new or "truncated" in new.lower()  # the search is slow
    head, *rest = (part.strip() for part in (_TRUNCATION_MARK.split(new) if may_be_marked else [new]))
    tail = rest[-1] if rest else ""
    if new in old or (old.startswith(head) and old.endswith(tail) and not any(rest[:-1])):
        return True
    start = new.find(old[:_DISTINCTIVE_LENGTH])  # the document around it may have been cut
    return start >= 0 and old.startswith(new[start:])


def _has_new_mask(old: str, new: str) -> bool:
    """True if `new` has a marker that `old` lacks. The search is slow, so it covers a long text's start."""
    masks = set(_MASK.findall(new, 0, _LONG_TEXT))
    return any(mask not in old for mask in masks)


def _only_lost_words(old: str, new: str) -> bool:
    """True if `new` is shorter, and its words are a subsequence of the words of `old`."""
    remaining, kept = (map(itemgetter(0), _WORD.finditer(text)) for text in (old, new))
    return len(new) < len(old) and all(word in remaining for word in kept)


def _appear_in_order(parts: Iterable[str], text: str) -> bool:
    position = 0
    for part in parts:
        position = text.find(part, position)
        if position < 0:
            return False
        position += len(part)
    return True
