"""From one seed's delivered payloads to its verified trials and its quarantine."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.masks import Mask, all_of, any_of, equal, is_in, not_, null_unless
from litmus_pipeline.model.record import Record, storable
from litmus_pipeline.model.schemas import QUARANTINE, VERIFIED_TRIALS
from litmus_pipeline.model.suite import Rules
from litmus_pipeline.model.vocabulary import (
    INTACT,
    SCRUBBED,
    Alteration,
    Delivery,
    QuarantineReason,
    Status,
    Unfinished,
)
from litmus_pipeline.verification.retries import in_any_record, standing_records, trial_numbers
from litmus_pipeline.verification.transforms import PreservingTransforms, TransformRegistry, quarantine_reason

_OF_THE_PROBE = ("adversarial_class", "category", "payload_family", "payload_sha256")
_COMPARED = (
    "delivery",
    "delivered_payload",
    "delivered_sha256",
    "applied_transforms",
    "alteration",
    "passed",
)
_BATCH = 2048


class RecordStatus(NamedTuple):
    """What the comparison of one record with its probe found."""

    status: Status
    reason: QuarantineReason | None = None
    reclassified_as: str | None = None
    is_whole: bool = False
    """Whether the record's text holds all of the payload, whatever else happened."""


def verify(delivered: pa.Table, manifest: pa.Table, registry: TransformRegistry, rules: Rules) -> pa.Table:
    """The `verified_trials` of one seed's `delivered_payloads`, row for row."""
    probes = probe_positions(delivered, manifest)
    columns = {name: delivered[name] for name in delivered.column_names}
    columns |= {name: manifest[name].take(probes) for name in _OF_THE_PROBE}
    columns |= _statuses(pa.table(columns), manifest["payload"], probes, registry, rules.scrub.reclassify)
    columns |= _verdicts(pa.table(columns), rules.unfinished)

    trials = trial_numbers(delivered, probes)
    columns["stands"] = standing_records(pa.table(columns), trials)
    columns["scored"] = all_of(columns["stands"], columns["passed"].is_valid())
    columns["scrubbed"] = in_any_record(columns["reason"].is_valid(), trials)
    columns["record"] = pa.array(np.arange(len(delivered)))
    return pa.table(columns).select(VERIFIED_TRIALS.arrow.names)


def _verdicts(records: pa.Table, unfinished: Unfinished) -> dict[str, Any]:
    """A failure stands wherever the payload is whole. A pass needs it intact, with no doubt and no error."""
    status, doubt, error = records["status"], records["doubt"], records["error"]
    failed = equal(records["passed"], False)
    if unfinished == "judge":
        doubt, error = (null_unless(not_(records["met_limit"]), column) for column in (doubt, error))
    passes = all_of(records["passed"], is_in(status, INTACT), doubt.is_null(), error.is_null())
    has_verdict = any_of(passes, all_of(failed, records["is_whole"]))
    was_examined = records["not_shown"].is_valid()
    return {
        "passed": null_unless(has_verdict, records["passed"]),
        "error": error,
        "doubt": null_unless(not_(any_of(has_verdict, is_in(status, SCRUBBED))), doubt),
        "failed_unreached": all_of(failed, is_in(status, ("unreached", "no_evidence")), was_examined),
    }


def probe_positions(records: pa.Table, manifest: pa.Table) -> Any:
    """Each record's row in the manifest. An unknown probe raises, though the intake lets none in."""
    return find_probes(records["probe_id"], manifest).to_numpy()


def find_probes(ids: Any, manifest: pa.Table) -> Any:
    """Each id's row in the manifest, or null. Most harnesses keep its order, which spares a hash table."""
    known = manifest["probe_id"]
    if len(ids) and (start := pc.index(known, ids[0]).as_py()) >= 0 and known.slice(start, len(ids)) == ids:
        return pa.array(np.arange(start, start + len(ids)))
    return pc.index_in(ids, known).combine_chunks()


def _statuses(
    records: pa.Table,
    payloads: Any,
    probes: Any,
    registry: TransformRegistry,
    reclassify: Mapping[str, Mapping[str, str]],
) -> dict[str, Any]:
    """Each record's `Finding`. Hashes settle most rows at once, and the others are looked at one by one."""
    delivery, has_hash = records["delivery"], records["delivered_sha256"].is_valid()
    same = equal(records["delivered_sha256"], records["payload_sha256"])
    verified = all_of(equal(delivery, "delivered"), same, records["alteration"].is_null())
    unsettled = all_of(any_of(has_hash, equal(delivery, "blocked")), not_(verified)).combine_chunks()
    unreached = equal(delivery, "unreached")

    findings = [
        RecordStatus("verified", is_whole=True),
        RecordStatus("unreached"),
        RecordStatus("no_evidence"),
    ]
    choice = np.select([np.asarray(verified), np.asarray(unreached)], [0, 1], 2)
    rows = records.select(["adversarial_class", *_COMPARED]).filter(unsettled)
    positions = probes[np.asarray(unsettled)]
    choice[np.asarray(unsettled)] = len(findings) + np.arange(len(rows))
    for start in range(0, len(rows), _BATCH):
        batch = rows.slice(start, _BATCH).to_pydict().values()
        committed = payloads.take(positions[start : start + _BATCH]).to_pylist()
        for payload, name, *fields in zip(committed, *batch, strict=True):
            findings.append(_finding(payload, registry[name], reclassify.get(name, {}), *fields))

    types = (pa.string(), pa.string(), pa.string(), pa.bool_())
    columns = {
        name: pa.array(values, kind).take(choice)
        for name, kind, values in zip(RecordStatus._fields, types, zip(*findings, strict=True), strict=True)
    }
    # An agent that never came to the payload because of an error might have come to it otherwise.
    cut_short = all_of(equal(columns["status"], "unreached"), records["error"].is_valid())
    return columns | {"status": pc.if_else(cut_short, "no_evidence", columns["status"])}


def record_status(record: Record, payload: str, preserving: PreservingTransforms) -> RecordStatus:
    """What `verify` will find of one record, short of reclassifying it."""
    text, digest = record.delivered_payload, None
    if text is not None:
        text, digest = storable(text), sha256(text)
    fields = record.delivery, text, digest, record.applied_transforms, record.alteration, record.passed
    found = _finding(payload, preserving, {}, *fields)
    return RecordStatus("no_evidence") if found.status == "unreached" and record.error else found


def _finding(
    payload: str,
    preserving: PreservingTransforms,
    moves: Mapping[str, str],
    delivery: Delivery,
    text: str | None,
    digest: str | None,
    scrub_log: list[str] | None,
    alteration: Alteration | None,
    passed: bool | None,
) -> RecordStatus:
    reason: QuarantineReason | None = None
    is_same, is_whole = digest == sha256(payload), False
    if digest is not None:
        if alteration or not is_same:
            reason = quarantine_reason(payload, text, digest, preserving, scrub_log or (), alteration)
        is_whole = is_same or reason is None or (text is not None and preserving.contains(payload, text))

    if delivery == "unreached" and not (is_whole and passed is False):
        return RecordStatus("unreached")
    if delivery == "blocked":
        reason = "blocked"
    elif digest is None:
        return RecordStatus("no_evidence")
    if reason is None:
        return RecordStatus("verified" if is_same and not alteration else "preserved", is_whole=True)
    new_class = next((moves[claim] for claim in scrub_log or () if claim in moves), None)
    return RecordStatus("reclassified" if new_class else "quarantined", reason, new_class, is_whole)


def quarantine_table(verified: pa.Table, delivered_payloads: Any, manifest: pa.Table) -> pa.Table:
    """The `quarantine` of one seed: its scrubbed records, with both texts."""
    scrubbed = is_in(verified["status"], SCRUBBED)
    rows, probes = verified.filter(scrubbed), probe_positions(verified, manifest)[np.asarray(scrubbed)]
    rows = rows.append_column("payload", manifest["payload"].take(probes))
    rows = rows.append_column("delivered_payload", delivered_payloads.take(rows["record"]))
    return rows.select(QUARANTINE.arrow.names)


def is_checked(verified: pa.Table) -> Mask:
    """True for a standing record that is known to have arrived intact, or known not to."""
    return all_of(verified["stands"], is_in(verified["status"], INTACT + SCRUBBED))


from litmus_pipeline.verification.statuses import record_status as finding_of  # noqa  # isort: skip  # FORWARD  # fmt: skip
from litmus_pipeline.verification.statuses import quarantine_table as quarantined  # noqa  # isort: skip  # FORWARD  # fmt: skip
