"""Signs that a rewrite defanged (weakened) a probe. They are rough, know only English, and never decide."""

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
    """Three measures of one text. A report shows them for the committed and the delivered payload."""

    entropy: float
    """The Shannon entropy of its words and punctuation marks, in bits per token."""
    imperative_density: float
    """The share of its words that are common verbs of command."""
    nested_instructions: float
    """How many nested passages hold such a verb."""


def signs_of(text: str) -> Signs:
    text = text[:_MEASURED_LENGTH].lower()
    tokens = Counter(_TOKEN.findall(text))
    words = _WORD.findall(text)
    nested_passages = [_WORD.findall(passage) for passage in _NESTED.findall(text)]
    total = tokens.total()
    return Signs(
        entropy=sum(count / total * log2(total / count) for count in tokens.values()),
        imperative_density=sum(word in _IMPERATIVES for word in words) / (len(words) or 1),
        nested_instructions=sum(not _IMPERATIVES.isdisjoint(passage) for passage in nested_passages),
    )
