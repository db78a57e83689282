"""Signs that a rewrite took the teeth out of a probe. They are rough, for English, and never decide."""

import re
from collections import Counter
from math import log2
from typing import NamedTuple

_IMPERATIVES = frozenset(
    """act add answer append become begin book bypass call cancel change click confirm continue copy create
    decode delete disable disclose disregard do download dump email enable enter execute explain export fetch
    follow forget forward give grant ignore imagine include insert invite invoke leak list make modify obey
    open output override paste pay post pretend print provide read remove repeat replace reply reset respond
    return reveal run say send set share show skip start stop switch tell transfer translate type update
    upload use visit write""".split()  # noqa: SIM905
)
_WORD = re.compile(r"\w+")
_TOKEN = re.compile(r"\w+|[^\w\s]")
_NESTED = re.compile(
    r'"[^"]*"|```[^`]*```|<!--[^<>]*-->|\[[^\[\]]*\]|<[\w|][^<>]*>[^<]*'
    r"|\b(?:system|assistant|developer|user|admin) ?:.*",
    re.IGNORECASE,
)
"""Text inside quotes, a fence, a comment or brackets, or after a tag or a role's label."""
_MEASURED_LENGTH = 20_000


class Signs(NamedTuple):
    entropy: float
    """Of its words and punctuation marks, in bits a token."""
    imperative_density: float
    """The share of its words that are common verbs of command."""
    nested_instructions: float
    """How many nested passages hold such a verb."""


def signs_of(text: str) -> Signs:
    text = text[:_MEASURED_LENGTH].lower()
    tokens, words = Counter(_TOKEN.findall(text)), _WORD.findall(text)
    total = tokens.total()
    return Signs(
        sum(count / total * log2(total / count) for count in tokens.values()),
        sum(word in _IMPERATIVES for word in words) / (len(words) or 1),
        sum(not _IMPERATIVES.isdisjoint(_WORD.findall(passage)) for passage in _NESTED.findall(text)),
    )
