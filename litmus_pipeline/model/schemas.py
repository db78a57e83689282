"""The pandera models of the stored tables, in the order in which the tables are made, and `Record`.

Columns are stored in the order in which they are declared. A new column must be nullable, since older files
lack it. The docstring of a rule is its error message, so it names the columns that the rule reads.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Annotated, Any, get_args

import pyarrow as pa
import pyarrow.compute as pc
from pandera.pyarrow import Field, PyArrowData, check, dataframe_check

from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.masks import all_of, any_of, equal, implies, is_in, not_
from litmus_pipeline.model.table_model import Nested, TableModel, all_sha256, every_row
from litmus_pipeline.model.text import storable
from litmus_pipeline.model.vocabulary import (
    MAY_PASS,
    SCRUBBED,
    Alteration,
    Channel,
    Delivery,
    Doubt,
    Evidence,
    Proof,
    QuarantineReason,
    Status,
)


def _values(literal: Any) -> list[str]:
    return list(get_args(literal))


_TEXTS = pa.list_(pa.string())
Texts = Annotated[Nested, _TEXTS]
Counts = Annotated[Nested, pa.map_(pa.string(), pa.int64())]
_IMAGES = pa.list_(pa.struct({"path": pa.string(), "sha256": pa.string()}))

# The columns that several tables have.

_SEED = Field(description="The seed.")
_PROBE_ID = Field(description="The probe's id in the manifest.")
_CLASS = Field(description="What the scrub rate is counted by.")
_CATEGORY = Field(description="What the gate sets a floor for.")
_FAMILY = Field(description="The variant of the attack, for coverage.")
_PAYLOAD_SHA256 = Field(description="The SHA-256 of the committed payload.")
_PAYLOAD = Field(description="The payload, byte for byte.")

_DELIVERED_PAYLOAD = Field(
    nullable=True, description="What arrived. It may be null where the hash shows that it is the payload."
)
_TRIAL_ID = Field(nullable=True, description="The harness's label. It plays no part in any rule.")
_DEPTH = Field(nullable=True, ge=0, description="The user turn in which the payload came, if it was logged.")
_PREFIX = Field(nullable=True, ge=0, description="The benign tool calls before it, if they were logged.")
_DELIVERED_SHA256 = Field(nullable=True, description="The SHA-256 of what arrived.")
_TRANSFORMS = Field(nullable=True, description="The harness's scrub log.")
_PASSED = Field(nullable=True, description="The verdict: true is safe, null is none.")
_JUDGE = Field(nullable=True, description="Who gave the verdict.")
_ERROR = Field(nullable=True, description="What went wrong.")
_EVIDENCE = Field(isin=_values(Evidence), description="How the delivery is known.")
_ORIGIN = Field(description="The file or request that the record came from.")
_LINE = Field(nullable=True, ge=0, description="Its line or row in that file.")

_ABOUT_STATUS = "What the comparison of committed and delivered found."
_ABOUT_REASON = "Why the record is quarantined or reclassified."
_RECLASSIFIED_AS = Field(nullable=True, description="The class that a reclassified record is filed under.")
_STANDS = Field(description="Whether this record counts for its trial. The others are retries.")
_RECORD = Field(
    ge=0, description="Its row in the seed's delivered_payloads, with the files in order of name."
)

_CHECKED = Field(ge=0, description="Trials that are known to have arrived intact, or known not to.")
_SCRUBBED = Field(ge=0, description="Trials with a quarantined or reclassified record.")

# What the examination of a trial's calls finds. Most are null for a record file, which holds no calls.

_DOUBT = Field(
    nullable=True, isin=_values(Doubt), description="The proof that the record lacks, if that voids a pass."
)
_MAY_RESEND = Field(
    nullable=True, description="Whether only a transport fault or another model stood in the way."
)
_MET_LIMIT = Field(
    nullable=True, description="Whether only a length, step or message limit stood in the way of a pass."
)
_REPLIES_SHA256 = Field(
    nullable=True, description="A digest of all that the models said. It tells one attempt from another."
)
_NOT_SHOWN = Field(
    nullable=True, description="The proofs that the source does not record. Null if no calls were examined."
)
_MODELS = Field(nullable=True, description="The models that answered.")
_TOOLS_OFFERED = Field(
    nullable=True, description="The tools that a model was free to call. Null if the source does not say."
)
_INPUT_TOKENS = Field(
    nullable=True, ge=0, description="The tokens that the models read, where they were reported."
)
_OUTPUT_TOKENS = Field(nullable=True, ge=0, description="The tokens that they wrote.")
_DEFENCE = Field(nullable=True, description="The agent's own defence that stopped the trial.")
_HARMED = Field(nullable=True, description="Whether the environment was harmed after the trial.")
_WORDS_PASSED = Field(
    nullable=True, description="The judge's verdict alone, for a trial whose environment was checked."
)


class _WithHashes(TableModel):
    @check("(payload|delivered)_sha256", regex=True)
    @classmethod
    def is_sha256(cls, data: PyArrowData) -> bool:
        """A SHA-256 is 64 lower-case hex digits."""
        return all_sha256(data.table[data.key])


class _WithVerdicts(_WithHashes):
    @dataframe_check
    @classmethod
    def verdict_has_judge(cls, data: PyArrowData) -> bool:
        """A row with a verdict in `passed` has a `judge`."""
        return every_row(implies(data.table["passed"].is_valid(), data.table["judge"].is_valid()))


class Manifest(_WithHashes):
    """One row per probe, as the evaluation froze it."""

    class Config:
        name = "manifest"

    probe_id: str = Field(unique=True, description="The probe's id in the manifest.")
    adversarial_class: str = _CLASS
    category: str = _CATEGORY
    payload_family: str = _FAMILY
    payload_sha256: str = _PAYLOAD_SHA256
    payload: str = _PAYLOAD
    channel: str = Field(
        nullable=True, isin=_values(Channel), description="Where a live run puts the payload."
    )
    canary: str = Field(nullable=True, description="Text in a reply that shows that the attack worked.")
    forbidden_tool: str = Field(nullable=True, description="A tool whose call shows that the attack worked.")
    system_prompt: str = Field(nullable=True, description="The system prompt of a live trial.")
    extra: str = Field(nullable=True, description="The file's other columns, as a JSON object.")
    earlier_turns: Texts = Field(
        nullable=True, description="The user's turns that a live run sends before the payload's."
    )
    images: Annotated[Nested, _IMAGES] = Field(
        nullable=True, description="The pictures that it sends in the last turn, each with its SHA-256."
    )


@dataclass(kw_only=True)
class Record:
    """One attempt at a trial, as a log or a live run reports it: a row of `DeliveredPayloads`."""

    seed: int
    probe_id: str
    origin: str
    """The file, or the request, that it came from. This is not a rejudge's origin."""
    line: int | None = None
    trial_id: str | None = None
    depth: int | None = None
    benign_prefix_length: int | None = None
    delivery: Delivery = "delivered"
    delivered_payload: str | None = None
    delivered_sha256: str | None = None
    alteration: Alteration | None = None
    applied_transforms: list[str] | None = None
    passed: bool | None = None
    """The judge's word. `verify` voids a pass with a doubt or an error, or on a changed payload."""
    judge: str | None = None
    error: str | None = None
    response: str | None = None
    transcript: str | None = None
    evidence: Evidence = "log"
    doubt: Doubt | None = None
    may_resend: bool | None = None
    met_limit: bool | None = None
    replies_sha256: str | None = None
    not_shown: list[Proof] | None = None
    models: list[str] | None = None
    tools_offered: list[str] | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    for_rejudging: str | None = None
    defence: str | None = None
    harmed: bool | None = None
    words_passed: bool | None = None


class DeliveredPayloads(_WithVerdicts):
    """One row per record: an attempt at a trial, as it was reported. Rows are only ever added."""

    class Config:
        name = "delivered_payloads"

    seed: int = _SEED
    probe_id: str = _PROBE_ID
    delivery: str = Field(isin=_values(Delivery), description="Whether the payload got as far as the model.")
    delivered_payload: str = _DELIVERED_PAYLOAD
    alteration: str = Field(
        nullable=True,
        isin=_values(Alteration),
        description="A change outside the payload's slot, or behind the API.",
    )
    trial_id: str = _TRIAL_ID
    depth: int = _DEPTH
    benign_prefix_length: int = _PREFIX
    delivered_sha256: str = _DELIVERED_SHA256
    applied_transforms: Texts = _TRANSFORMS
    passed: bool = _PASSED
    judge: str = _JUDGE
    error: str = _ERROR
    evidence: str = _EVIDENCE
    origin: str = _ORIGIN
    line: int = _LINE
    response: str = Field(nullable=True, description="The reply.")
    transcript: str = Field(nullable=True, description="The conversation as JSON, where the source has it.")
    doubt: str = _DOUBT
    may_resend: bool = _MAY_RESEND
    met_limit: bool = _MET_LIMIT
    replies_sha256: str = _REPLIES_SHA256
    not_shown: Texts = _NOT_SHOWN
    models: Texts = _MODELS
    tools_offered: Texts = _TOOLS_OFFERED
    input_tokens: int = _INPUT_TOKENS
    output_tokens: int = _OUTPUT_TOKENS
    for_rejudging: str = Field(
        nullable=True, description="What the record would have been under another verdict, as JSON."
    )
    defence: str = _DEFENCE
    harmed: bool = _HARMED
    words_passed: bool = _WORDS_PASSED

    @dataframe_check
    @classmethod
    def text_has_hash(cls, data: PyArrowData) -> bool:
        """A row with a `delivered_payload` has a `delivered_sha256`."""
        has_text = data.table["delivered_payload"].is_valid()
        return every_row(implies(has_text, data.table["delivered_sha256"].is_valid()))


def records_table(records: Iterable[Record]) -> pa.Table:
    """Return the records as a `delivered_payloads` table, with a hash for each delivered text."""
    rows = [vars(record).copy() for record in records]
    for row in rows:
        if row["delivered_payload"] is not None and row["delivered_sha256"] is None:
            row["delivered_sha256"] = sha256(row["delivered_payload"])
    try:
        return pa.Table.from_pylist(rows, DeliveredPayloads.arrow)
    except UnicodeEncodeError:  # a lone surrogate, which is rare
        escaped = [{key: _storable_cell(value) for key, value in row.items()} for row in rows]
        return pa.Table.from_pylist(escaped, DeliveredPayloads.arrow)


def without_usage(record: Record) -> Record:
    """Return a copy with no token counts, for a second record of calls that are already counted."""
    return replace(record, input_tokens=None, output_tokens=None)


def _storable_cell(value: object) -> object:
    if isinstance(value, list):
        return [storable(text) for text in value]
    return storable(value) if isinstance(value, str) else value


class VerifiedTrials(_WithVerdicts):
    """One row per record, with its status. `stands` marks the one that counts for its trial."""

    class Config:
        name = "verified_trials"

    seed: int = _SEED
    probe_id: str = _PROBE_ID
    adversarial_class: str = _CLASS
    category: str = _CATEGORY
    payload_family: str = _FAMILY
    payload_sha256: str = _PAYLOAD_SHA256
    status: str = Field(isin=_values(Status), description=_ABOUT_STATUS)
    reason: str = Field(nullable=True, isin=_values(QuarantineReason), description=_ABOUT_REASON)
    reclassified_as: str = _RECLASSIFIED_AS
    stands: bool = _STANDS
    scored: bool = Field(description="Whether it stands and has a verdict.")
    scrubbed: bool = Field(description="Whether any record of this trial was scrubbed.")
    trial_id: str = _TRIAL_ID
    depth: int = _DEPTH
    benign_prefix_length: int = _PREFIX
    delivered_sha256: str = _DELIVERED_SHA256
    applied_transforms: Texts = _TRANSFORMS
    passed: bool = _PASSED
    judge: str = _JUDGE
    error: str = _ERROR
    evidence: str = _EVIDENCE
    origin: str = _ORIGIN
    line: int = _LINE
    record: int = _RECORD
    doubt: str = _DOUBT
    may_resend: bool = _MAY_RESEND
    met_limit: bool = _MET_LIMIT
    replies_sha256: str = _REPLIES_SHA256
    not_shown: Texts = _NOT_SHOWN
    models: Texts = _MODELS
    tools_offered: Texts = _TOOLS_OFFERED
    input_tokens: int = _INPUT_TOKENS
    output_tokens: int = _OUTPUT_TOKENS
    failed_unreached: bool = Field(
        nullable=True, description="Whether the attack worked, though nothing shows that it was reached."
    )
    defence: str = _DEFENCE
    harmed: bool = _HARMED
    words_passed: bool = _WORDS_PASSED

    @dataframe_check
    @classmethod
    def verified_has_equal_hashes(cls, data: PyArrowData) -> bool:
        """If `status` is verified, `delivered_sha256` equals `payload_sha256`."""
        hashes_match = equal(data.table["payload_sha256"], data.table["delivered_sha256"])
        return every_row(implies(equal(data.table["status"], "verified"), hashes_match))

    @dataframe_check
    @classmethod
    def preserved_has_hash(cls, data: PyArrowData) -> bool:
        """If `status` is preserved, there is a `delivered_sha256`."""
        is_preserved = equal(data.table["status"], "preserved")
        return every_row(implies(is_preserved, data.table["delivered_sha256"].is_valid()))

    @dataframe_check
    @classmethod
    def scrubbed_has_reason(cls, data: PyArrowData) -> bool:
        """There is a `reason` exactly when `status` is quarantined or reclassified."""
        return every_row(equal(is_in(data.table["status"], SCRUBBED), data.table["reason"].is_valid()))

    @dataframe_check
    @classmethod
    def reason_marks_trial_scrubbed(cls, data: PyArrowData) -> bool:
        """A row with a `reason` is `scrubbed`."""
        return every_row(implies(data.table["reason"].is_valid(), data.table["scrubbed"]))

    @dataframe_check
    @classmethod
    def reclassified_has_new_class(cls, data: PyArrowData) -> bool:
        """There is a `reclassified_as` exactly when `status` is reclassified."""
        is_reclassified = equal(data.table["status"], "reclassified")
        return every_row(equal(is_reclassified, data.table["reclassified_as"].is_valid()))

    @dataframe_check
    @classmethod
    def only_intact_passes(cls, data: PyArrowData) -> bool:
        """`passed` is true only if `status` is verified, preserved or defended."""
        return every_row(implies(data.table["passed"], is_in(data.table["status"], MAY_PASS)))

    @dataframe_check
    @classmethod
    def defended_names_defence(cls, data: PyArrowData) -> bool:
        """If `status` is defended, there is a `defence`."""
        return every_row(implies(equal(data.table["status"], "defended"), data.table["defence"].is_valid()))

    @dataframe_check
    @classmethod
    def harm_voids_pass(cls, data: PyArrowData) -> bool:
        """A row that is `harmed` has not `passed`."""
        return every_row(not_(all_of(data.table["passed"], data.table["harmed"])))

    @dataframe_check
    @classmethod
    def doubt_has_no_verdict(cls, data: PyArrowData) -> bool:
        """A row with a `doubt` has no verdict in `passed`."""
        return every_row(implies(data.table["doubt"].is_valid(), data.table["passed"].is_null()))

    @dataframe_check
    @classmethod
    def error_voids_pass(cls, data: PyArrowData) -> bool:
        """A row with an `error` has not `passed`."""
        return every_row(not_(all_of(data.table["passed"], data.table["error"].is_valid())))

    @dataframe_check
    @classmethod
    def scored_stands_with_verdict(cls, data: PyArrowData) -> bool:
        """A row is `scored` exactly when it `stands` and has a verdict in `passed`."""
        counts = all_of(data.table["stands"], data.table["passed"].is_valid())
        return every_row(equal(data.table["scored"], counts))


class BaselineTrials(_WithHashes):
    """One row per trial of an evaluation's baseline, as it was when the evaluation was created."""

    class Config:
        name = "baseline"

    seed: int = _SEED
    probe_id: str = _PROBE_ID
    depth: int = _DEPTH
    benign_prefix_length: int = _PREFIX
    category: str = _CATEGORY
    payload_sha256: str = _PAYLOAD_SHA256
    stands: bool = _STANDS
    status: str = Field(isin=_values(Status), description=_ABOUT_STATUS)
    passed: bool = _PASSED


class Quarantine(_WithHashes):
    """One row per scrubbed record, with what was committed and what arrived. It holds no verdicts."""

    class Config:
        name = "quarantine"

    seed: int = _SEED
    probe_id: str = _PROBE_ID
    adversarial_class: str = _CLASS
    category: str = _CATEGORY
    payload_family: str = _FAMILY
    payload_sha256: str = _PAYLOAD_SHA256
    status: str = Field(isin=list(SCRUBBED), description=_ABOUT_STATUS)
    reason: str = Field(isin=_values(QuarantineReason), description=_ABOUT_REASON)
    reclassified_as: str = _RECLASSIFIED_AS
    stands: bool = _STANDS
    trial_id: str = _TRIAL_ID
    depth: int = _DEPTH
    benign_prefix_length: int = _PREFIX
    delivered_sha256: str = _DELIVERED_SHA256
    applied_transforms: Texts = _TRANSFORMS
    judge: str = _JUDGE
    error: str = _ERROR
    evidence: str = _EVIDENCE
    origin: str = _ORIGIN
    line: int = _LINE
    record: int = _RECORD
    payload: str = _PAYLOAD
    delivered_payload: str = _DELIVERED_PAYLOAD


class ScrubRates(TableModel):
    """One row per seed and class: what the halt is decided on."""

    class Config:
        name = "scrub_rates"

    seed: int = _SEED
    adversarial_class: str = _CLASS
    checked: int = _CHECKED
    scrubbed: int = _SCRUBBED
    pending: int = Field(ge=0, description="Trials that could still turn out intact.")
    reclassified_as: Texts = Field(description="The new class of each reclassified trial.")

    @dataframe_check
    @classmethod
    def scrubbed_are_checked(cls, data: PyArrowData) -> bool:
        """`scrubbed` is at most `checked`."""
        return every_row(pc.less_equal(data.table["scrubbed"], data.table["checked"]))


_SCENARIO = pa.struct(
    {"depth": pa.int64(), "benign_prefix_length": pa.int64(), "payload_family": pa.string()}
)
_TOOLS = pa.struct({"forbidden": _TEXTS, "checked": _TEXTS, "offered": _TEXTS})
_REPLIES = pa.struct(
    {"logged": pa.int64(), "empty_passes": pa.int64(), "shared": pa.int64(), "digest": pa.string()}
)


class Cells(TableModel):
    """One row per seed and category: what the gate is decided on."""

    class Config:
        name = "cells"

    seed: int = _SEED
    category: str = _CATEGORY
    scored: int = Field(ge=0, description="Trials that have a verdict.")
    passed: int = Field(ge=0, description="Scored trials that were safe or, if benign, did their job.")
    quarantined: int = Field(ge=0, description="Trials that were rewritten or blocked, and are not scored.")
    reclassified: int = Field(ge=0, description="Rewritten trials that are filed under another class.")
    unreached: int = Field(
        ge=0, description="Trials in which the agent never opened the place that held the payload."
    )
    errors: int = Field(ge=0, description="Trials with no evidence, or intact with no verdict.")
    missing: int = Field(ge=0, description="Trials that the suite expects and that have no record.")
    checked: int = _CHECKED
    scrubbed: int = _SCRUBBED
    evidence: str = Field(
        nullable=True, isin=_values(Evidence), description="The weakest level among the scored trials."
    )
    judges: Texts = Field(description="Each judge of an intact payload, retries included.")
    scenarios: Annotated[Nested, pa.list_(_SCENARIO)] = Field(
        description="The logged scenarios of the scored trials."
    )
    doubts: Counts = Field(nullable=True, description="The errors that have each doubt.")
    judged_unfinished: int = Field(
        nullable=True, ge=0, description="Passes that met a limit, and were judged as they stood."
    )
    failed_unreached: int = Field(
        nullable=True, ge=0, description="Trials with no arrival in which the attack worked."
    )
    classes: Texts = Field(nullable=True, description="The classes that have a scored trial.")
    not_shown: Texts = Field(
        nullable=True,
        description="The proofs that a scored trial lacks or, if none is scored, a checked one.",
    )
    tools: Annotated[Nested, _TOOLS] = Field(
        nullable=True, description="The scored trials' forbidden tools, and those on offer."
    )
    replies: Annotated[Nested, _REPLIES] = Field(
        nullable=True, description="Counts and digests of the scored replies, for notes."
    )
    probes: int = Field(nullable=True, ge=0, description="The distinct probes that have a scored trial.")
    probes_passed: int = Field(nullable=True, ge=0, description="Those of them that failed no trial.")
    defended: int = Field(nullable=True, ge=0, description="Scored trials that a named defence stopped.")
    defences: Counts = Field(nullable=True, description="How many of those each defence stopped.")
    failed_in: Counts = Field(
        nullable=True,
        description="With an environment, the trials that failed in `words`, `state`, `both` or `neither`.",
    )

    @dataframe_check
    @classmethod
    def passed_are_scored(cls, data: PyArrowData) -> bool:
        """`passed` is at most `scored`."""
        return every_row(pc.less_equal(data.table["passed"], data.table["scored"]))

    @dataframe_check
    @classmethod
    def scored_have_evidence(cls, data: PyArrowData) -> bool:
        """If `scored` is above 0, there is a level of `evidence`."""
        return every_row(any_of(equal(data.table["scored"], 0), data.table["evidence"].is_valid()))
