"""What an evaluation freezes when it is created, and what it remembers of how it was last started."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from litmus_pipeline.model.expectation import Expectation
from litmus_pipeline.model.hashing import digest_of
from litmus_pipeline.model.suite import Rules, rules_of


@dataclass(frozen=True, kw_only=True)
class Frozen:
    """`evaluation.json`. It is written once."""

    name: str
    created: str
    """In UTC, as ISO 8601."""
    version: str
    candidate: str | None
    origin: str | None
    suite: dict[str, Any]
    """The suite's frozen keys."""
    code: dict[str, str]
    """The digest of the file behind each of the suite's own functions."""
    manifest_sha256: str
    manifest_file: str
    """The checksum, and name, of the stored manifest."""
    expected: dict[str, dict[str, Any]]
    seeds: list[int]
    """The gate set at the start."""
    model: str | None = None
    """As a source's logs name it."""
    notes: list[str] = field(default_factory=list)
    tested: str = ""
    """When the trials were first taken in, in UTC, as ISO 8601: `created`, or for a rejudge its origin's."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "tested", self.tested or self.created)

    @cached_property
    def rules(self) -> Rules:
        return rules_of(self.suite)

    @cached_property
    def expectations(self) -> dict[str, Expectation]:
        return {category: Expectation(**fields) for category, fields in self.expected.items()}

    @property
    def suite_sha256(self) -> str:
        return digest_of([self.suite, self.code] if self.code else self.suite)


@dataclass(frozen=True)
class Launch:
    """`launch.json`: what a later step needs in order to find the suite and the source again."""

    suite: str
    """An absolute path."""
    candidate: str | None = None
    source: str | None = None
    """An absolute path or glob, in place of the suite's `source.path`."""
    date: str | None = None
    """What `{date}` stands for."""
    origin: str | None = None
    """The evaluation that this one takes its seeds from."""
    rejudge: bool = False
    """Whether it takes its evidence from `origin` too, and from nowhere else."""
