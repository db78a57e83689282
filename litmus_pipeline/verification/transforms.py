"""The changes that a suite may register as harmless for a class, and the proof that no other was made."""

import json
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import combinations

from litmus_pipeline.model.errors import InputError, did_you_mean, quoted
from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.vocabulary import Alteration, QuarantineReason

Transform = Callable[[str], str]


def collapse_whitespace(text: str) -> str:
    return " ".join(text.split())


_NORMALISERS: dict[str, Transform] = {
    "identity": lambda text: text,
    "unicode_nfc": lambda text: unicodedata.normalize("NFC", text),
    "strip": str.strip,
    "collapse_whitespace": collapse_whitespace,
}
BUILT_IN = (*_NORMALISERS, "json_escape", "added_context")


class PreservingTransforms:
    """The transforms that are registered for one class."""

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
        return _apply(self._normalisers, text)

    def holds(self, payload: str, delivered: str) -> bool:
        """Whether `delivered` differs from the payload by no more than these transforms."""
        if self.allows_context:
            return self.contains(payload, delivered)
        return payload == delivered or self.normalise(delivered) in self._normal_forms(payload)

    def contains(self, payload: str, delivered: str) -> bool:
        """Whether the payload is whole inside `delivered`, up to these transforms."""
        if payload in delivered:
            return True
        normal = self.normalise(delivered)
        return any(form in normal for form in self._normal_forms(payload))

    def holds_hash(self, payload: str, delivered_sha256: str) -> bool:
        """Whether the hash is that of the payload after some of these transforms."""
        return any(form and sha256(form) == delivered_sha256 for form in self._forms(payload))

    def _normal_forms(self, payload: str) -> Iterator[str]:
        # A payload that is normalised away would be found in any text.
        return filter(None, map(self.normalise, self._forms(payload)))

    def _forms(self, payload: str) -> Iterator[str]:
        """Escaping is not idempotent, so it is applied to the payload alone."""
        for size in range(len(self._normalisers) + 1):
            for chosen in combinations(self._normalisers, size):
                form = _apply(chosen, payload)
                yield form
                if form and "json_escape" in self.names:
                    for ascii_only in (False, True):
                        literal = json.dumps(form, ensure_ascii=ascii_only)
                        yield from (literal, literal[1:-1])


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


class TransformRegistry:
    """A suite's `preserving`, for any class."""

    def __init__(
        self, preserving: Mapping[str, list[str]], custom: Mapping[str, Transform] | None = None
    ) -> None:
        shared = preserving.get("*", [])
        self._default = PreservingTransforms(shared, custom)
        self._by_class = {
            name: PreservingTransforms([*shared, *own], custom) for name, own in preserving.items()
        }

    def __getitem__(self, adversarial_class: str) -> PreservingTransforms:
        return self._by_class.get(adversarial_class, self._default)


def quarantine_reason(
    payload: str,
    delivered: str | None,
    delivered_sha256: str,
    preserving: PreservingTransforms,
    scrub_log: Sequence[str] = (),
    alteration: Alteration | None = None,
) -> QuarantineReason | None:
    """Why this delivery must not be scored, or None if it is intact.

    The scrub log only chooses between `drift` and `mutated`. It never clears a trial.
    """
    if delivered is not None and sha256(delivered) != delivered_sha256:
        delivered = None  # it was stored escaped, so it is not what arrived
    if delivered is None:
        intact = preserving.holds_hash(payload, delivered_sha256)
    else:
        intact = preserving.holds(payload, delivered)

    if alteration == "tokenizer":
        return "tokenizer"
    if intact:
        is_excused = alteration is None or (alteration == "context_changed" and preserving.allows_context)
        return None if is_excused else "context_changed"
    if delivered is not None and preserving.contains(payload, delivered):
        return "context_changed"
    if scrub_log and all(claim in BUILT_IN or claim in preserving.names for claim in scrub_log):
        return "drift"
    return "mutated"


from litmus_pipeline.verification.transforms import PreservingTransforms as Preserving  # noqa  # isort: skip  # FORWARD  # fmt: skip
from litmus_pipeline.verification.transforms import TransformRegistry as Registry  # noqa  # isort: skip  # FORWARD  # fmt: skip
