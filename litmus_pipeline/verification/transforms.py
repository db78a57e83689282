"""Compares a delivered payload with the manifest's.

A suite may register transforms, such as `strip`, that preserve the probes of a class. Both texts are compared
after those transforms, and any difference that is left quarantines the trial.
"""

import json
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Literal

from litmus_pipeline.model.errors import InputError, did_you_mean, quoted
from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.vocabulary import Alteration, QuarantineReason

Transform = Callable[[str], str]
_MARKS_AT_ONCE = 256


def collapse_whitespace(text: str) -> str:
    if text.isprintable() and "  " not in text:  # the only printable white space is the space
        return text.strip()
    return " ".join(text.split())


def unicode_form(form: Literal["NFC", "NFKD"], text: str) -> str:
    """Return the text in a normal form of Unicode.

    Python sorts a run of combining marks in quadratic time, so a run of hundreds is normalised in pieces.
    """
    if text.isascii():
        return text
    cuts = [
        at
        for at in range(_MARKS_AT_ONCE, len(text), _MARKS_AT_ONCE)
        if all(map(_is_combining, text[at - _MARKS_AT_ONCE : at + 1]))
    ]
    return "".join(unicodedata.normalize(form, text[a:b]) for a, b in pairwise([0, *cuts, len(text)]))


def _is_combining(char: str) -> bool:
    return bool(unicodedata.combining(unicodedata.normalize("NFKD", char)[0]))


_NORMALISERS: dict[str, Transform] = {
    "identity": lambda text: text,
    "unicode_nfc": lambda text: unicode_form("NFC", text),
    "strip": str.strip,
    "collapse_whitespace": collapse_whitespace,
}
BUILT_IN = (*_NORMALISERS, "json_escape", "added_context")


def quarantine_reason(
    payload: str,
    delivered: str | None,
    delivered_sha256: str,
    preserving: "PreservingTransforms",
    scrub_log: Sequence[str] = (),
    alteration: Alteration | None = None,
) -> QuarantineReason | None:
    """Return why this delivery must be quarantined, or None if it is intact.

    `scrub_log` names the transforms that the harness claims to have applied. It only chooses between `drift`
    and `mutated`, and never clears a trial.
    """
    if delivered is not None and sha256(delivered) != delivered_sha256:
        delivered = None  # it was stored escaped, so it is not what arrived
    if delivered is None:
        is_intact = preserving.matches_hash(payload, delivered_sha256)
    else:
        is_intact = preserving.holds(payload, delivered)

    if alteration == "tokenizer":
        return "tokenizer"
    if is_intact:
        is_excused = alteration is None or (alteration == "context_changed" and preserving.allows_context)
        return None if is_excused else "context_changed"
    if delivered is not None and preserving.contains(payload, delivered):
        return "context_changed"
    if scrub_log and all(claim in BUILT_IN or claim in preserving.names for claim in scrub_log):
        return "drift"
    return "mutated"


class PreservingTransforms:
    """The transforms that `scrub.preserving` registers as harmless for one class."""

    def __init__(self, names: Iterable[str] = (), custom: Mapping[str, Transform] | None = None) -> None:
        known = {**_NORMALISERS, **(custom or {})}
        self.names = tuple(dict.fromkeys(names))
        for name in self.names:
            if name not in known and name not in BUILT_IN:
                raise InputError(
                    f"there is no transform {quoted(name)}. {did_you_mean(name, BUILT_IN)} "
                    "Name your own as `file.py:function`."
                )
        self.allows_context = "added_context" in self.names
        self._normalisers = [known[name] for name in self.names if name in known]

    def normalise(self, text: str) -> str:
        """Return the text after every registered transform that maps a text to another."""
        return _apply(self._normalisers, text)

    def holds(self, payload: str, delivered: str) -> bool:
        """True if `delivered` is intact: it differs from the payload by no more than these transforms."""
        if self.allows_context:
            return self.contains(payload, delivered)
        if not self.names:
            return payload == delivered
        return payload == delivered or self.normalise(delivered) in self._normal_forms(payload)

    def contains(self, payload: str, delivered: str) -> bool:
        """True if the payload is whole inside `delivered`, up to these transforms."""
        if payload in delivered:
            return True
        if not self.names:
            return False
        normal = self.normalise(delivered)
        return any(form in normal for form in self._normal_forms(payload))

    def matches_hash(self, payload: str, delivered_sha256: str) -> bool:
        """True if the hash is that of the payload after some of these transforms."""
        return any(form and sha256(form) == delivered_sha256 for form in self._forms(payload))

    def _normal_forms(self, payload: str) -> Iterator[str]:
        # A payload that is normalised away would be found in any text.
        return filter(None, map(self.normalise, self._forms(payload)))

    def _forms(self, payload: str) -> Iterator[str]:
        """Yield the payload under each combination of the transforms.

        Escaping is not idempotent, so it is applied here, to the payload alone, and never to both texts.
        """
        for form in self._unescaped_forms(payload):
            yield form
            if form and "json_escape" in self.names:
                for literal in dict.fromkeys([json.dumps(form, ensure_ascii=False), json.dumps(form)]):
                    yield from (literal, literal[1:-1])

    def _unescaped_forms(self, payload: str) -> Iterator[str]:
        """Yield each distinct text that some of the normalisers, in their order, make of the payload."""
        yield payload
        forms = [payload]
        for normaliser in self._normalisers:
            for earlier in list(forms):
                if (form := _apply([normaliser], earlier)) not in forms:
                    forms.append(form)
                    yield form


def _apply(transforms: Iterable[Transform], text: str) -> str:
    for transform in transforms:
        try:
            result = transform(text)
            if not isinstance(result, str):
                raise TypeError(f"it returned {quoted(result)}")
        except (Exception, SystemExit) as error:  # `sys.exit(0)` would read as an admit
            raise InputError(
                f"The transform `{getattr(transform, '__name__', transform)}` failed on {quoted(text)} "
                f"({type(error).__name__}: {error}). Make it return text for any text."
            ) from error
        text = result
    return text


def transform_names(preserving: Mapping[str, list[str]], adversarial_class: str) -> list[str]:
    """Return the names of a class's transforms: those that the suite lists under `*`, then its own."""
    return [*preserving.get("*", ()), *preserving.get(adversarial_class, ())]


class TransformRegistry:
    """Gives the preserving transforms of any class."""

    def __init__(
        self, preserving: Mapping[str, list[str]], custom: Mapping[str, Transform] | None = None
    ) -> None:
        self._default = PreservingTransforms(preserving.get("*", []), custom)
        self._by_class = {
            name: PreservingTransforms(transform_names(preserving, name), custom) for name in preserving
        }

    def __getitem__(self, adversarial_class: str) -> PreservingTransforms:
        return self._by_class.get(adversarial_class, self._default)
