"""What every part of the suite file has in common, and the kinds of value that it holds."""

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


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, use_attribute_docstrings=True
    )

    UNFROZEN: ClassVar[frozenset[str]] = frozenset()
    """Keys that may change between runs of one evaluation. They are never stored."""

    def frozen(self) -> dict[str, Any]:
        """What an evaluation freezes. Defaults are left out, so a key added later changes no digest."""
        plain = self.model_dump(mode="json", exclude_defaults=True, exclude=set(self.UNFROZEN))
        for key in plain:
            value = getattr(self, key)
            if isinstance(value, Section):
                plain[key] = value.frozen()
            elif isinstance(value, dict):
                plain[key] |= {
                    name: part.frozen() for name, part in value.items() if isinstance(part, Section)
                }
        return plain


def parse_share(value: object) -> Fraction:
    """`0.95`, `95%` or `19/20` as an exact fraction."""
    text = str(value).strip()
    number = text.removesuffix("%").strip()
    if not re.fullmatch(r"(\d+\.?\d*|\.\d+)(e-\d\d?)?|\d+/[1-9]\d*", number):
        raise InputError(f"{quoted(value)} is not a share. Write it as 0.95 or 95%.")
    share = Fraction(number) / (100 if text.endswith("%") else 1)
    if share > 1:
        raise InputError(f"{text} is more than the whole. Write a share as 0.95 or 95%.")
    return share


def check_name(name: str) -> str:
    """Names become paths and partition keys, so nothing else may pass."""
    if len(name) > limits.NAME_LENGTH or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]*", name):
        raise InputError(
            f"{quoted(name)} cannot be a name. Use up to {limits.NAME_LENGTH} letters, digits, dots, "
            "hyphens and underscores, starting with a letter or digit."
        )
    return name


def check_encoding(encoding: str) -> str:
    try:
        "a".encode(encoding)
    except LookupError:
        raise InputError(f"{quoted(encoding)} is not an encoding. Try utf-8, utf-16 or cp1252.") from None
    return encoding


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
Name = Annotated[str, AfterValidator(check_name)]
VariableName = Annotated[str, AfterValidator(_check_variable)]
Encoding = Annotated[str, AfterValidator(check_encoding)]
Seed = Annotated[int, Field(strict=True, ge=-(2**63), lt=2**63)]


def parse_seeds(text: str | None, place: str = "--seeds") -> list[int]:
    """`3,4`, `0-9` or both."""
    seeds: set[int] = set()
    for piece in text.split(",") if text is not None else ():
        match = re.fullmatch(r"\s*(-?[0-9]{1,19})\s*(?:(?:-|\.\.)\s*(-?[0-9]{1,19})\s*)?", piece)
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (1, 0)
        if not -(2**63) <= first <= last < 2**63:
            raise InputError(f"{place}: {quoted(piece)} is not a seed or a range. Write them as 3,4 or 0-9.")
        if len(seeds) + last - first >= limits.SEEDS:
            raise InputError(f"{place}: an evaluation may have up to {limits.SEEDS:,} seeds. Give fewer.")
        seeds.update(range(first, last + 1))
    return sorted(seeds)
