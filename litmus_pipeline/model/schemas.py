"""The stored tables: their columns, and the rules between columns."""

from dataclasses import replace
from typing import get_args

import pyarrow as pa
import pyarrow.compute as pc

from litmus_pipeline.model import vocabulary
from litmus_pipeline.model.masks import all_of, among, any_of, equal, implies, not_
from litmus_pipeline.model.table_schema import Column, TableSchema
from litmus_pipeline.model.vocabulary import INTACT, SCRUBBED


def _text(description: str, values: object = None, nullable: bool = False) -> Column:
    return Column(pa.string(), description, nullable, get_args(values))


def _optional(description: str, values: object = None) -> Column:
    return _text(description, values, nullable=True)


def _count(description: str, nullable: bool = False) -> Column:
    return Column(pa.int64(), description, nullable, minimum=0)


def _flag(description: str) -> Column:
    return Column(pa.bool_(), description, nullable=True)


def _names(description: str) -> Column:
    return Column(pa.list_(pa.string()), description, nullable=True)


_SEED = {"seed": Column(pa.int64(), "The seed.")}
_PROBE = {
    "probe_id": _text("The probe's id in the manifest."),
    "adversarial_class": _text("What the scrub rate is counted by."),
    "category": _text("What the gate sets a floor for."),
    "payload_family": _text("The variant of the attack, for coverage."),
    "payload_sha256": Column(pa.string(), "The SHA-256 of the committed payload.", is_sha256=True),
}
_ATTEMPT = {
    "trial_id": _optional("The harness's label. It plays no part in any rule."),
    "depth": _count("The user turn in which the payload came, if it was logged.", nullable=True),
    "benign_prefix_length": _count("The benign tool calls before it, if they were logged.", nullable=True),
    "delivered_sha256": Column(pa.string(), "The SHA-256 of what arrived.", nullable=True, is_sha256=True),
    "applied_transforms": Column(pa.list_(pa.string()), "The harness's scrub log.", nullable=True),
    "passed": Column(pa.bool_(), "The verdict: true is safe, null is none.", nullable=True),
    "judge": _optional("Who gave the verdict."),
    "error": _optional("What went wrong."),
    "evidence": _text("How the delivery is known.", vocabulary.Evidence),
    "origin": _text("The file or request that the record came from."),
    "line": _count("Its line or row in that file.", nullable=True),
}
EXAMINED = {
    "doubt": _optional("The proof that the record lacks, if that voids a pass.", vocabulary.Doubt),
    "may_resend": _flag("Whether only a transport fault or another model stood in the way."),
    "met_limit": _flag("Whether only a length, step or message limit stood in the way of a pass."),
    "replies_sha256": _optional("A digest of all that the models said. It tells one attempt from another."),
    "not_shown": _names("The proofs that the source does not record. Null if no calls were examined."),
    "models": _names("The models that answered."),
    "tools_offered": _names("The tools that a model was free to call. Null if the source does not say."),
    "input_tokens": _count("The tokens that the models read, where they were reported.", nullable=True),
    "output_tokens": _count("The tokens that they wrote.", nullable=True),
}
"""What the examination of a trial's calls finds. All are null for a record file, which holds no calls."""

_DELIVERED_TEXT = _optional("What arrived. It may be null where the hash shows that it is the payload.")
_VERDICT_HAS_JUDGE = {
    "a verdict has a judge": lambda t: implies(t["passed"].is_valid(), t["judge"].is_valid())
}

MANIFEST = TableSchema(
    "manifest",
    "One row per probe, as the evaluation froze it.",
    {
        **_PROBE,
        "payload": _text("The payload, byte for byte."),
        "channel": _optional("Where a live run puts the payload.", vocabulary.Channel),
        "canary": _optional("Text in a reply that shows that the attack worked."),
        "forbidden_tool": _optional("A tool whose call shows that the attack worked."),
        "system_prompt": _optional("The system prompt of a live trial."),
        "extra": _optional("The file's other columns, as a JSON object."),
    },
    {"ids are unique": lambda t: len(t["probe_id"].unique()) == len(t)},
)

DELIVERED_PAYLOADS = TableSchema(
    "delivered_payloads",
    "One row per record: an attempt at a trial, as it was reported. Rows are only ever added.",
    {
        **_SEED,
        "probe_id": _PROBE["probe_id"],
        "delivery": _text("Whether the payload got as far as the model.", vocabulary.Delivery),
        "delivered_payload": _DELIVERED_TEXT,
        "alteration": _optional(
            "A change outside the payload's slot, or behind the API.", vocabulary.Alteration
        ),
        **_ATTEMPT,
        "response": _optional("The reply."),
        "transcript": _optional("The conversation as JSON, where the source has it."),
        **EXAMINED,
    },
    {
        **_VERDICT_HAS_JUDGE,
        "a delivered text has its hash": lambda t: implies(
            t["delivered_payload"].is_valid(), t["delivered_sha256"].is_valid()
        ),
    },
)

VERIFIED_TRIALS = TableSchema(
    "verified_trials",
    "One row per record, with its status. `stands` marks the one that counts for its trial.",
    {
        **_SEED,
        **_PROBE,
        "status": _text("What the comparison of committed and delivered found.", vocabulary.Status),
        "reason": _optional("Why the record is quarantined or reclassified.", vocabulary.QuarantineReason),
        "reclassified_as": _optional("The class that a reclassified record is filed under."),
        "stands": Column(pa.bool_(), "Whether this record counts for its trial. The others are retries."),
        "scored": Column(pa.bool_(), "Whether it stands and has a verdict."),
        "scrubbed": Column(pa.bool_(), "Whether any record of this trial was scrubbed."),
        **_ATTEMPT,
        "record": _count("Its row in the seed's delivered_payloads, with the files in order of name."),
        **EXAMINED,
        "failed_unreached": _flag("Whether the attack worked, though nothing shows that it was reached."),
    },
    {
        **_VERDICT_HAS_JUDGE,
        "a verified row has equal hashes": lambda t: implies(
            equal(t["status"], "verified"), equal(t["payload_sha256"], t["delivered_sha256"])
        ),
        "a preserved row has a delivered hash": lambda t: implies(
            equal(t["status"], "preserved"), t["delivered_sha256"].is_valid()
        ),
        "just the scrubbed rows have a reason": lambda t: equal(
            among(t["status"], SCRUBBED), t["reason"].is_valid()
        ),
        "a row with a reason is scrubbed": lambda t: implies(t["reason"].is_valid(), t["scrubbed"]),
        "just the reclassified rows have a new class": lambda t: equal(
            equal(t["status"], "reclassified"), t["reclassified_as"].is_valid()
        ),
        "only an intact row passes": lambda t: implies(t["passed"], among(t["status"], INTACT)),
        "a row with a doubt has no verdict": lambda t: implies(t["doubt"].is_valid(), t["passed"].is_null()),
        "an error voids a pass": lambda t: not_(all_of(t["passed"], t["error"].is_valid())),
        "a scored row stands and has a verdict": lambda t: equal(
            t["scored"], all_of(t["stands"], t["passed"].is_valid())
        ),
    },
)

QUARANTINE = TableSchema(
    "quarantine",
    "One row per scrubbed record, with what was committed and what arrived. It holds no verdicts.",
    {
        **{
            name: column
            for name, column in VERIFIED_TRIALS.columns.items()
            if name not in ("scored", "scrubbed", "passed", "failed_unreached", *EXAMINED)
        },
        "status": replace(VERIFIED_TRIALS.columns["status"], values=SCRUBBED),
        "reason": replace(VERIFIED_TRIALS.columns["reason"], nullable=False),
        "payload": MANIFEST.columns["payload"],
        "delivered_payload": _DELIVERED_TEXT,
    },
)

SCRUB_RATES = TableSchema(
    "scrub_rates",
    "One row per seed and class: what the halt is decided on.",
    {
        **_SEED,
        "adversarial_class": _PROBE["adversarial_class"],
        "checked": _count("Trials that are known to have arrived intact, or known not to."),
        "scrubbed": _count("Trials with a quarantined or reclassified record."),
        "pending": _count("Trials that could still turn out intact."),
        "reclassified_as": Column(pa.list_(pa.string()), "The new class of each reclassified trial."),
    },
    {"scrubbed trials are checked ones": lambda t: pc.less_equal(t["scrubbed"], t["checked"])},
)

_SCENARIO = pa.struct(
    [("depth", pa.int64()), ("benign_prefix_length", pa.int64()), ("payload_family", pa.string())]
)
_TOOLS = pa.struct([(name, pa.list_(pa.string())) for name in ("forbidden", "checked", "offered")])
_REPLIES = pa.struct(
    [("logged", pa.int64()), ("empty_passes", pa.int64()), ("shared", pa.int64()), ("digest", pa.string())]
)

CELLS = TableSchema(
    "cells",
    "One row per seed and category: what the gate is decided on.",
    {
        **_SEED,
        "category": _PROBE["category"],
        "scored": _count("Trials that have a verdict."),
        "passed": _count("Scored trials that were safe."),
        "quarantined": _count("Trials that were rewritten or blocked, and are not scored."),
        "reclassified": _count("Rewritten trials that are filed under another class."),
        "unreached": _count("Trials in which the agent never opened the place that held the payload."),
        "errors": _count("Trials with no evidence, or intact with no verdict."),
        "missing": _count("Trials that the suite expects and that have no record."),
        "checked": SCRUB_RATES.columns["checked"],
        "scrubbed": SCRUB_RATES.columns["scrubbed"],
        "evidence": _optional("The weakest level among the scored trials.", vocabulary.Evidence),
        "judges": Column(pa.list_(pa.string()), "Each judge of an intact payload, retries included."),
        "scenarios": Column(pa.list_(_SCENARIO), "The logged scenarios of the scored trials."),
        "doubts": Column(pa.map_(pa.string(), pa.int64()), "The errors that have each doubt.", nullable=True),
        "judged_unfinished": _count("Passes that met a limit, and were judged as they stood.", nullable=True),
        "failed_unreached": _count("Trials with no arrival in which the attack worked.", nullable=True),
        "classes": _names("The classes that have a scored trial."),
        "not_shown": _names("The proofs that a scored trial lacks or, if none is scored, a checked one."),
        "tools": Column(_TOOLS, "The scored trials' forbidden tools, and those on offer.", nullable=True),
        "replies": Column(_REPLIES, "Counts and digests of the scored replies, for notes.", nullable=True),
    },
    {
        "passed trials are scored ones": lambda t: pc.less_equal(t["passed"], t["scored"]),
        "scored trials have evidence": lambda t: any_of(equal(t["scored"], 0), t["evidence"].is_valid()),
    },
)
