"""What an evaluation freezes when it is created, and how it was last started."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from litmus_pipeline.gating.claims import Baseline, Grounds, Reference
from litmus_pipeline.model.calibration import Calibration, MissedRow
from litmus_pipeline.model.hashing import digest_of
from litmus_pipeline.model.redaction import with_digested_params
from litmus_pipeline.model.suite import Rules, rules_of
from litmus_pipeline.store.checksummed import from_stored
from litmus_pipeline.verification.completeness import Expectation


@dataclass(frozen=True, kw_only=True)
class Frozen:
    """`evaluation.json`: what is fixed before any trial is counted. It is written once.

    A field that is added needs a default, for older evaluations.
    """

    name: str
    created: str
    """In UTC, as ISO 8601."""
    version: str
    """The release of litmus-pipeline that created it."""
    candidate: str | None
    """The user's label for what is being tested, such as a commit."""
    origin: str | None
    """The evaluation that it took its seeds, or its evidence, from."""
    suite: dict[str, Any]
    """The suite's frozen keys."""
    code: dict[str, str]
    """The digests of the suite's own functions' files, of what its transforms import, and of its labels."""
    manifest_sha256: str
    manifest_file: str
    """The checksum, and name, of the stored manifest."""
    expected: dict[str, dict[str, Any]]
    """For each category, the fields of an `Expectation`: the trials that a complete seed has."""
    seeds: list[int]
    """The gate set at the start."""
    model: str | None = None
    """The model that was tested, as a source's logs name it."""
    notes: list[str] = field(default_factory=list)
    tested: str = ""
    """When the first trial ran, in UTC, as ISO 8601: as a log or a rejudge's origin says, or `created`."""
    format: int = 1
    """The store's format when the evaluation was created."""
    agent_files: dict[str, str] = field(default_factory=dict)
    """The digest of each of `target.files` and of each module that the agent imports, by relative path."""
    origins: list[dict[str, Any]] = field(default_factory=list)
    """For a rejudge, the fields of an `Origin` for each evaluation that its evidence came through."""
    judge_imports: dict[str, str] = field(default_factory=dict)
    """For each judge that is a function, a digest of its imports, which its identity lacks."""
    calibrations: list[dict[str, Any]] = field(default_factory=list)
    """The fields of a `Calibration` for each judge that has one."""
    reference: dict[str, Any] | None = None
    """The fields of a `Reference`."""
    baseline: dict[str, Any] | None = None
    """The fields of a `Baseline`."""
    no_baseline: bool = False
    """True if the suite has a baseline, and the run set it aside."""
    artifact: str | None = None
    """The digest of what is to be released, as `sha256:HEX`."""
    policy_files: dict[str, str] | None = None
    """The digests of the policy's code and labels. None in format 1."""
    has_manifest: bool = False
    """True if the probes came from the suite's manifest, and not from a source's own account."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "tested", self.tested or self.created)
        # An older evaluation holds the texts of `params`. It is read as today's, but keeps its digest.
        code = self.code | self.agent_files
        object.__setattr__(self, "_suite_sha256", digest_of([self.suite, code] if code else self.suite))
        object.__setattr__(self, "suite", with_digested_params(self.suite))

    @property
    def is_live(self) -> bool:
        """True if its suite has a `target`, and not a `source`."""
        return "target" in self.suite

    @cached_property
    def rules(self) -> Rules:
        return rules_of(self.suite)

    @cached_property
    def expectations(self) -> dict[str, Expectation]:
        return _expectations(self.expected)

    @cached_property
    def grounds(self) -> Grounds:
        calibrations = [
            from_stored(
                Calibration, each | {"missed": [from_stored(MissedRow, row) for row in each["missed"]]}
            )
            for each in self.calibrations
        ]
        return Grounds(
            calibrations=calibrations,
            own_judges=[
                name
                for name in self.rules.benign_categories
                if "source" in self.suite or "judge" in self.suite["categories"][name]
            ],
            reference=from_stored(Reference, self.reference) if self.reference else None,
            baseline=from_stored(Baseline, self.baseline) if self.baseline else None,
            no_baseline=self.no_baseline,
            is_tied_to_artifact=self.artifact is not None and self.is_live,
        )

    def judge_keys(self, category: str) -> dict[str, Any] | None:
        """Return the keys that define a category's judge. None if its verdicts are a source's."""
        keys = self.suite["categories"][category].get("judge")
        if keys is None and category in self.rules.attack_categories:
            keys = self.suite.get("judge")
        if "source" in self.suite and (keys is None or keys.keys() == {"calibration"}):
            return None
        return {key: value for key, value in (keys or {}).items() if key != "calibration"}

    @property
    def suite_sha256(self) -> str:
        """A digest of the suite's frozen keys and of its code."""
        return str(vars(self)["_suite_sha256"])


@dataclass(frozen=True, kw_only=True)
class Origin:
    """What a rejudge keeps of an earlier evaluation of its evidence, to count the halt as that one did."""

    name: str
    manifest_file: str
    """The checksum, and name, of the copy of its manifest."""
    expected: dict[str, dict[str, Any]]
    digest: str = ""
    """The checksum of its `evaluation.json`, which tells it from a later evaluation of the same name."""

    @property
    def expectations(self) -> dict[str, Expectation]:
        return _expectations(self.expected)


def _expectations(expected: dict[str, dict[str, Any]]) -> dict[str, Expectation]:
    return {category: from_stored(Expectation, fields) for category, fields in expected.items()}


@dataclass(frozen=True)
class Launch:
    """`launch.json`: what a later step needs in order to find the suite and the source again."""

    suite: str
    """The suite file's absolute path."""
    candidate: str | None = None
    source: str | None = None
    """An absolute path or glob, in place of the suite's `source.path`."""
    date: str | None = None
    """What `{date}` stands for."""
    origin: str | None = None
    """The evaluation that this one takes its seeds from."""
    rejudge: bool = False
    """Whether it takes its evidence from `origin` too, and from nowhere else."""
    no_baseline: bool = False
    """Whether a new evaluation goes without the suite's baseline."""
    artifact: str | None = None
    """What is to be released: an absolute path, or `sha256:HEX`."""
