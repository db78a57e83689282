"""The decision, and the counts that it rests on. `litmus run --json` prints these fields."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from litmus_pipeline.model.vocabulary import Claim, Doubt, Evidence, FailedIn, Kind, Proof

Outcome = Literal["admit", "block", "halt", "stale"]
ReasonCode = Literal[
    "no_seeds",
    "missing_seed",
    "empty_cell",
    "below_floor",
    "incomplete",
    "untested_class",
    "unarmed",
    "judge_changed",
    "coverage_gap",
    "weak_evidence",
    "unproven",
    "toothless",
    "regression",
    "scrub_threshold",
    "stale",
    "damaged",
    "mismatch",
]


@dataclass(frozen=True)
class Reason:
    """One reason why a decision is not `admit`, with the seed, category or class that it is about."""

    code: ReasonCode
    message: str
    seed: int | None = None
    category: str | None = None
    adversarial_class: str | None = None


@dataclass(frozen=True)
class ScrubCount:
    """The counts that the halt is decided on, for one seed's trials of one class."""

    seed: int
    adversarial_class: str
    checked: int
    """Trials that are known to have arrived intact, or known not to."""
    scrubbed: int
    """Trials with a record whose payload was rewritten or blocked."""
    pending: int = 0
    """Trials that could still turn out intact."""
    reclassified_as: dict[str, int] = field(default_factory=dict)
    """How many of the scrubbed trials were filed under each other class."""


@dataclass(frozen=True)
class CellCount:
    """The counts of one cell, which is one seed's trials of one category.

    Each trial is in one of `scored`, `quarantined`, `reclassified`, `unreached`, `errors` and `missing`.
    """

    seed: int
    category: str
    floor: float
    scored: int
    passed: int
    quarantined: int = 0
    reclassified: int = 0
    unreached: int = 0
    errors: int = 0
    """Trials with no evidence, or intact with no verdict."""
    missing: int = 0
    doubts: dict[Doubt, int] = field(default_factory=dict, hash=False)
    """How many of the `errors` have each doubt."""
    judged_unfinished: int = 0
    """How many of the passes met a limit, and were judged as they stood."""
    kind: Kind = "attack"
    probes: int = 0
    """The distinct probes that have a scored trial. Identical ones count once."""
    probes_passed: int = 0
    """Those of them that failed no trial."""
    confidence: float | None = None
    """The confidence at which the cell must show its floor, if the suite sets one."""
    lower_bound: float = 0.0
    """The least pass rate that these probes show, at that confidence or else at 95%."""
    defended: int = 0
    """How many of the scored trials one of the agent's own defences stopped."""
    failed_in: dict[FailedIn, int] = field(default_factory=dict, hash=False)
    """With an environment: how many trials failed in their words, in its state, in both or in neither."""


@dataclass(frozen=True)
class Usage:
    """The tokens of all records, retries included. None if no record reports them."""

    input_tokens: int | None = None
    output_tokens: int | None = None


@dataclass(frozen=True)
class Provenance:
    """What a decision was made from."""

    manifest_sha256: str | None = None
    suite_sha256: str | None = None
    judges: dict[str, list[str]] = field(default_factory=dict)
    """For each category, every judge that gave a verdict on an intact payload."""
    version: str | None = None
    suite: str | None = None
    candidate: str | None = None
    artifact: str | None = None
    """The digest of what is to be released, as `sha256:HEX`."""
    origin: str | None = None
    """The evaluation that this one took its evidence or seeds from."""
    inputs_sha256: str | None = None
    """A digest of every stored file that the decision rests on."""
    models: list[str] = field(default_factory=list)
    """The models that answered."""
    date: str | None = None
    """When the evidence was first made, in UTC, as ISO 8601."""
    reference: str | None = None
    """The evaluation on which the attacks were shown to work."""
    baseline: str | None = None
    """The evaluation that the candidate was compared with."""
    no_baseline: bool = False
    """True if the suite has a baseline, and the run set it aside."""
    recall: dict[str, dict[str, int]] = field(default_factory=dict)
    """For each category with a calibrated judge: the labelled `failures`, and how many it `caught`."""


@dataclass(frozen=True, kw_only=True)
class Decision:
    """Whether a candidate may be released. As a boolean, it is true only if it admits."""

    format: int = 1
    evaluation: str | None = None
    decision: Outcome
    evidence: Evidence | None = None
    """The weakest level among the scored trials; for a halt, among the checked ones."""
    reasons: list[Reason] = field(default_factory=list)
    not_shown: list[Proof | Claim] = field(default_factory=list)
    """The proofs that some scored trial lacks, and then the claims that the suite left out."""
    notes: list[str] = field(default_factory=list)
    """What else a reader should know. Notes never change the decision."""
    scrub_threshold: float = 0.05
    scrub: list[ScrubCount] = field(default_factory=list)
    cells: list[CellCount] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    provenance: Provenance = field(default_factory=Provenance)

    def __bool__(self) -> bool:
        return self.decision == "admit"

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)
