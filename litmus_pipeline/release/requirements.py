"""What a deploy asks of an admit. `status`, `require_admit` and `verify` all decide with `mismatches`."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self

from litmus_pipeline.files.artifacts import artifact_digest
from litmus_pipeline.files.text import expand_home
from litmus_pipeline.model.ages import parse_age
from litmus_pipeline.model.errors import InputError, did_you_mean, quoted
from litmus_pipeline.model.text import first_few
from litmus_pipeline.model.vocabulary import CLAIMS, PROOFS
from litmus_pipeline.suites.policy import Policy, policy_of_suite
from litmus_pipeline.suites.reading import load_suite


@dataclass(frozen=True, kw_only=True)
class Admit:
    """What an admit is of, as the store or an attestation says."""

    policy: Policy
    candidate: str | None
    artifact: str | None
    tested: datetime
    """When its oldest evidence was made."""
    not_shown: list[str]


@dataclass(frozen=True, kw_only=True)
class Requirements:
    """What an admit must be of. None asks for nothing."""

    policy: Policy | None = None
    candidate: str | None = None
    artifact: str | None = None
    max_age: timedelta | None = None
    shown: tuple[str, ...] = ()
    """The proofs and claims that may not be in `not_shown`."""

    @classmethod
    def parse(
        cls,
        *,
        suite: str | os.PathLike[str] | None = None,
        candidate: str | None = None,
        artifact: str | os.PathLike[str] | None = None,
        max_age: str | timedelta | None = None,
        require: Iterable[str] = (),
    ) -> Self:
        """Read a user's values. An empty one is refused, since an unset variable must not drop a check."""
        if not isinstance(max_age, timedelta | None):
            max_age = parse_age(_filled(str(max_age), "--max-age"), "--max-age")
        return cls(
            max_age=max_age,
            shown=tuple(_parse_names(require)),
            candidate=None if candidate is None else _filled(candidate, "--candidate"),
            policy=None
            if suite is None
            else policy_of_suite(load_suite(expand_home(_filled(suite, "--suite")))),
            artifact=None if artifact is None else artifact_digest(_filled(artifact, "--artifact")),
        )


def mismatches(admit: Admit, required: Requirements) -> Iterator[str]:
    """Yield a sentence for each way in which the admit is not the one that is required."""
    if required.policy is not None and admit.policy != required.policy:
        parts = sorted({name for name, _ in admit.policy.items() ^ required.policy.items()})
        yield f"The admit is under another policy than this suite's. What differs: {first_few(parts, 10)}."
    if required.candidate is not None and admit.candidate != required.candidate:
        judged = "no named candidate" if admit.candidate is None else f"the candidate {admit.candidate!r}"
        yield f"The admit is of {judged}, and not of {required.candidate!r}."
    if required.artifact is not None and admit.artifact != required.artifact:
        frozen = "no artifact" if admit.artifact is None else f"the artifact {admit.artifact}"
        yield f"The admit is of {frozen}, and not of {required.artifact}."
    if required.max_age is not None and datetime.now(UTC) - admit.tested > required.max_age:
        yield (
            f"The oldest evidence is from {admit.tested:%Y-%m-%d %H:%M} UTC, which is longer ago than the "
            f"greatest age allowed ({str(required.max_age).removesuffix(', 0:00:00')})."
        )
    if lacking := [name for name in admit.not_shown if name in required.shown]:
        yield f"The admit does not show what is required: {', '.join(lacking)}."


def _filled(value: str | os.PathLike[str], option: str) -> str:
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"{option} is {quoted(value)}. Give it as text.")
    text = os.fspath(value)
    if not text.strip():
        raise InputError(f"{option} is empty, as from a variable that is not set. Give it a value.")
    return text


def _parse_names(lists: Iterable[str]) -> Iterator[str]:
    """Yield the names in each list, such as `confidence,potency`. One that is unknown would never fail."""
    known = (*PROOFS, *CLAIMS)
    for text in lists:
        for name in _filled(text, "--require").split(","):
            if name.strip() not in known:
                raise InputError(
                    f"--require: {quoted(name)} is no proof or claim. {did_you_mean(name, known)}"
                )
            yield name.strip()
