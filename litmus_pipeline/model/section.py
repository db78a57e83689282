"""The base class of the suite file's sections, and the types of their values: shares, names and seeds."""

import json
import re
from fractions import Fraction
from typing import Annotated, Any, ClassVar

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    WithJsonSchema,
)

from litmus_pipeline.model import limits
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.hashing import sha256


class Section(BaseModel):
    """A part of the suite file. It is immutable, and refuses unknown keys."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        coerce_numbers_to_str=True,
        hide_input_in_errors=True,
    )

    UNFROZEN: ClassVar[frozenset[str]] = frozenset()
    """Keys that may change between runs of one evaluation. They are never stored."""
    DIGESTED: ClassVar[frozenset[str]] = frozenset()
    """Keys that may hold a secret and must not change. Only their digests are stored."""

    def frozen(self) -> dict[str, Any]:
        """Return, as JSON values, the keys that an evaluation stores and that may never change under it.

        Defaults are left out, so a key that a later version adds changes no digest.
        """
        plain = self.model_dump(mode="json", exclude_defaults=True, exclude=set(self.UNFROZEN))
        for key in plain:
            value = getattr(self, key)
            if key in self.DIGESTED:
                plain[key] = sha256(json.dumps(plain[key], sort_keys=True))
            elif isinstance(value, Section):
                plain[key] = value.frozen()
            elif isinstance(value, dict):
                for name, part in value.items():
                    if isinstance(part, Section):
                        plain[key][name] = part.frozen()
        return plain


def parse_share(value: object) -> Fraction:
    """Parse `0.95`, `95%` or `19/20` as an exact fraction."""
    text = str(value).strip()
    number = text.removesuffix("%").strip()
    if not re.fullmatch(r"(\d+\.?\d*|\.\d+)(e-\d\d?)?|\d+/[1-9]\d*", number):
        raise InputError(f"{quoted(value)} is not a share. Write it as 0.95 or 95%.")
    share = Fraction(number)
    if text.endswith("%"):
        share /= 100
    if share > 1:
        raise InputError(f"{text} is more than the whole. Write a share as 0.95 or 95%.")
    return share


def check_name(name: str) -> str:
    """Return the name, or raise if it is not safe as a path and a partition key."""
    if len(name) > limits.NAME_LENGTH or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]*", name):
        raise InputError(
            f"{quoted(name)} cannot be a name. Use up to {limits.NAME_LENGTH} letters, digits, dots, "
            "hyphens and underscores, starting with a letter or digit."
        )
    return name


def check_encoding(encoding: str) -> str:
    """Return the name of a text encoding, or raise if Python has none by that name."""
    try:
        "a".encode(encoding)
    except LookupError:
        raise InputError(f"{quoted(encoding)} is not an encoding. Try utf-8, utf-16 or cp1252.") from None
    return encoding


def _check_confidence(confidence: Fraction) -> Fraction:
    if not Fraction(1, 2) <= confidence < 1:
        raise InputError("a confidence is at least 50% and under 100%. The usual one is 95%.")
    return confidence


def _check_variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise InputError("this must be the name of an environment variable, never the secret itself.")
    return name


Share = Annotated[
    Fraction,
    PlainValidator(parse_share),
    PlainSerializer(str),
    WithJsonSchema(
        {
            "anyOf": [
                {"type": "number", "minimum": 0, "maximum": 1},
                {"type": "string", "pattern": r"^[0-9.]+ ?%$"},
            ]
        }
    ),
]
Confidence = Annotated[Share, AfterValidator(_check_confidence)]
Name = Annotated[str, AfterValidator(check_name)]
VariableName = Annotated[str, AfterValidator(_check_variable)]
Encoding = Annotated[str, AfterValidator(check_encoding)]
Seed = Annotated[int, Field(strict=True, ge=-(2**63), lt=2**63)]


def parse_seeds(text: str | None, place: str = "--seeds") -> list[int]:
    """Parse a list of seeds and ranges, such as `3,4` or `0-9,12`. An error names `place` as its source."""
    if text is None:
        return []
    seeds: set[int] = set()
    for piece in text.split(","):
        first, last = _parse_seed_range(piece, place)
        if len(seeds) + last - first >= limits.SEEDS:
            raise InputError(f"{place}: an evaluation may have up to {limits.SEEDS:,} seeds. Give fewer.")
        seeds.update(range(first, last + 1))
    return sorted(seeds)


def _parse_seed_range(text: str, place: str) -> tuple[int, int]:
    """Return the first and last seed of `3`, `0-9` or `0..9`."""
    if match := re.fullmatch(r"\s*(-?[0-9]{1,19})\s*(?:(?:-|\.\.)\s*(-?[0-9]{1,19})\s*)?", text):
        first = int(match[1])
        last = int(match[2] or match[1])
        if -(2**63) <= first <= last < 2**63:
            return first, last
    raise InputError(f"{place}: {quoted(text)} is not a seed or a range. Write them as 3,4 or 0-9.")
