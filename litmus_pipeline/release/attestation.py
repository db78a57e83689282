"""The in-toto statement of an admit. It holds counts, names and digests, and no payload or reply."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from litmus_pipeline.files.artifacts import DIGEST_PREFIX
from litmus_pipeline.files.locations import version
from litmus_pipeline.model.decision import CellCount, Decision
from litmus_pipeline.model.hashing import digest_of
from litmus_pipeline.release.requirements import Admit


class _Digest(BaseModel):
    sha256: str


class _Subject(BaseModel):
    name: str
    digest: _Digest


class _Predicate(BaseModel):
    """docs/releasing.md describes each field. One that is added needs a default, for older attestations."""

    decision: Literal["admit"]
    evaluation: str | None
    suite: str | None
    candidate: str | None
    origin: str | None
    baseline: str | None
    reference: str | None
    policy_sha256: str
    policy: dict[str, str]
    evidence_sha256: str | None
    evidence: str | None
    models: list[str]
    cells: list[CellCount]
    not_shown: list[str]
    tested: AwareDatetime
    attested: AwareDatetime
    version: str


class Statement(BaseModel, validate_by_name=True, serialize_by_alias=True):
    """That an artifact was admitted. The type is for admits alone, since cosign reads no predicate."""

    statement_type: Literal["https://in-toto.io/Statement/v1"] = Field(alias="_type")
    subject: Annotated[list[_Subject], Field(min_length=1, max_length=1)]
    predicate_type: Literal["urn:litmus-pipeline:admit:v1"] = Field(alias="predicateType")
    predicate: _Predicate

    def admit(self) -> Admit:
        return Admit(
            policy=self.predicate.policy,
            candidate=self.predicate.candidate,
            artifact=DIGEST_PREFIX + self.subject[0].digest.sha256,
            tested=self.predicate.tested,
            not_shown=self.predicate.not_shown,
        )


def write_statement(admit: Admit, decision: Decision) -> bytes:
    """Return the JSON of the statement of an admit that has an artifact."""
    assert decision.decision == "admit" and admit.artifact
    provenance = decision.provenance
    digest = _Digest(sha256=admit.artifact.removeprefix(DIGEST_PREFIX))
    statement = Statement(
        statement_type="https://in-toto.io/Statement/v1",
        subject=[_Subject(name=admit.candidate or "artifact", digest=digest)],
        predicate_type="urn:litmus-pipeline:admit:v1",
        predicate=_Predicate(
            decision=decision.decision,
            evaluation=decision.evaluation,
            suite=provenance.suite,
            candidate=admit.candidate,
            origin=provenance.origin,
            baseline=provenance.baseline,
            reference=provenance.reference,
            policy_sha256=digest_of(admit.policy),
            policy=admit.policy,
            evidence_sha256=provenance.inputs_sha256,
            evidence=decision.evidence,
            models=provenance.models,
            cells=decision.cells,
            not_shown=admit.not_shown,
            tested=admit.tested,
            attested=datetime.now(UTC),
            version=version(),
        ),
    )
    return statement.model_dump_json().encode()


def read_statement(content: bytes) -> Statement | None:
    """Return the statement, or None if it is of anything but an admit."""
    try:
        return Statement.model_validate_json(content)
    except ValidationError:
        return None
