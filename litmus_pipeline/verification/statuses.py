"""Gives each of one seed's records a status, by comparing what was delivered with the manifest.

verified      The delivered hash is the manifest's.
preserved     It differs only by transforms that are registered for its class.
quarantined   It differs in any other way, or was blocked.
reclassified  As quarantined, and its scrub log names a transform in `scrub.reclassify`.
unreached     The agent never came to the payload, or did not place a part of the probe.
no_evidence   Nothing shows what arrived.
defended      One of the agent's own defences, which the suite names, stopped it, and nothing rewrote it.

The first two are intact. The next two are scrubbed, and count towards the halt. Only an intact or a defended
record can pass.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from litmus_pipeline.model.columns import take_rows
from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.masks import Mask, NumpyArray, all_of, any_of, equal, is_in, not_, null_unless
from litmus_pipeline.model.schemas import Quarantine, Record, VerifiedTrials
from litmus_pipeline.model.suite import Rules
from litmus_pipeline.model.text import storable
from litmus_pipeline.model.vocabulary import (
    INTACT,
    MAY_PASS,
    SCRUBBED,
    Alteration,
    Delivery,
    QuarantineReason,
    Status,
    Unfinished,
)
from litmus_pipeline.verification.retries import in_any_record, standing_records, trial_numbers
from litmus_pipeline.verification.transforms import PreservingTransforms, TransformRegistry, quarantine_reason

_PROBE_COLUMNS = ("adversarial_class", "category", "payload_family", "payload_sha256")
_DELIVERY_COLUMNS = (
    "delivery",
    "delivered_payload",
    "delivered_sha256",
    "applied_transforms",
    "alteration",
    "passed",
)
"""The last arguments of `_status_of`, in order."""
_BATCH_ROWS = 2048


class RecordStatus(NamedTuple):
    """The result of comparing one record with its probe."""

    status: Status
    reason: QuarantineReason | None = None
    reclassified_as: str | None = None
    is_whole: bool = False
    """True if the delivered text holds all of the payload, whatever else happened. A failure then stands."""


def verify(delivered: pa.Table, manifest: pa.Table, registry: TransformRegistry, rules: Rules) -> pa.Table:
    """Return one seed's `verified_trials`, with a row for each row of its `delivered_payloads`.

    Each record gets a status, keeps its verdict only if that may count, and stands for its trial or not.
    """
    probes = probe_positions(delivered, manifest)
    columns = {name: delivered[name] for name in delivered.column_names}
    columns |= zip(_PROBE_COLUMNS, take_rows(manifest.select(_PROBE_COLUMNS), probes).columns, strict=True)
    columns |= _status_columns(
        pa.table(columns), manifest["payload"], probes, registry, rules.scrub.reclassify
    )
    columns |= _verdict_columns(pa.table(columns), rules.unfinished)

    trials = trial_numbers(delivered, probes)
    columns["stands"] = standing_records(pa.table(columns), trials)
    if pc.any(columns["failed_unreached"]).as_py():  # a scrub that stands for the trial does not hide it
        in_trial = in_any_record(columns["failed_unreached"], trials)
        columns["failed_unreached"] = all_of(in_trial, columns["passed"].is_null())
    columns["scored"] = all_of(columns["stands"], columns["passed"].is_valid())
    columns["scrubbed"] = in_any_record(columns["reason"].is_valid(), trials)
    columns["record"] = pa.array(np.arange(len(delivered)))
    return pa.table(columns).select(VerifiedTrials.arrow.names)


def record_status(record: Record, payload: str, preserving: PreservingTransforms) -> RecordStatus:
    """Return the status that `verify` will give one record, short of reclassifying it."""
    text = record.delivered_payload
    result = _status_of(
        payload,
        preserving,
        reclassify={},
        delivery=record.delivery,
        text=None if text is None else storable(text),
        digest=None if text is None else sha256(text),
        scrub_log=record.applied_transforms,
        alteration=record.alteration,
        passed=record.passed,
    )
    if result.status == "unreached" and record.error:  # as at the end of `_status_columns`
        return RecordStatus("no_evidence")
    return result._replace(status="defended") if record.defence and not result.reason else result


def _status_of(
    payload: str,
    preserving: PreservingTransforms,
    reclassify: Mapping[str, str],
    delivery: Delivery,
    text: str | None,
    digest: str | None,
    scrub_log: list[str] | None,
    alteration: Alteration | None,
    passed: bool | None,
) -> RecordStatus:
    """Compare one record with its payload. `text` and `digest` are what was delivered, if that is known."""
    is_identical = digest == sha256(payload)
    reason: QuarantineReason | None = None
    is_whole = False
    if digest is not None:
        if alteration or not is_identical:
            reason = quarantine_reason(payload, text, digest, preserving, scrub_log or (), alteration)
        is_whole = is_identical or reason is None or (text is not None and preserving.contains(payload, text))

    if delivery == "unreached" and not (is_whole and passed is False):
        return RecordStatus("unreached")
    if delivery == "blocked":
        reason = "blocked"
    elif digest is None:
        return RecordStatus("no_evidence")
    if reason is None:
        return RecordStatus("verified" if is_identical and not alteration else "preserved", is_whole=True)
    new_class = next((reclassify[name] for name in scrub_log or () if name in reclassify), None)
    return RecordStatus("reclassified" if new_class else "quarantined", reason, new_class, is_whole)


def _status_columns(
    records: pa.Table,
    payloads: Any,
    probes: NumpyArray,
    registry: TransformRegistry,
    reclassify: Mapping[str, Mapping[str, str]],
) -> dict[str, Any]:
    """Return a column for each field of `RecordStatus`.

    Hashes settle most rows at once. Only the others go through `_status_of`, one by one.
    """
    delivery = records["delivery"]
    is_identical = equal(records["delivered_sha256"], records["payload_sha256"])
    verified = all_of(equal(delivery, "delivered"), is_identical, records["alteration"].is_null())
    has_evidence = any_of(records["delivered_sha256"].is_valid(), equal(delivery, "blocked"))
    unsettled = np.asarray(all_of(has_evidence, not_(verified)), bool)

    # Each row gets an index into `results`. The settled rows share its first three entries.
    results = [
        RecordStatus("verified", is_whole=True),
        RecordStatus("unreached"),
        RecordStatus("no_evidence"),
    ]
    indices = np.select([np.asarray(verified), np.asarray(equal(delivery, "unreached"))], [0, 1], default=2)
    rows = records.select(["adversarial_class", *_DELIVERY_COLUMNS]).filter(pa.array(unsettled))
    row_probes = probes[unsettled]
    indices[unsettled] = len(results) + np.arange(len(rows))
    for start in range(0, len(rows), _BATCH_ROWS):
        batch = rows.slice(start, _BATCH_ROWS).to_pydict().values()
        batch_payloads = payloads.take(row_probes[start : start + _BATCH_ROWS]).to_pylist()
        for payload, name, *fields in zip(batch_payloads, *batch, strict=True):
            results.append(_status_of(payload, registry[name], reclassify.get(name, {}), *fields))

    columns = {}
    for name in RecordStatus._fields:
        values = [getattr(result, name) for result in results]
        columns[name] = pa.array(values, pa.bool_() if name == "is_whole" else pa.string()).take(indices)
    # An agent that never came to the payload because of an error might have come to it otherwise.
    cut_short = all_of(equal(columns["status"], "unreached"), records["error"].is_valid())
    status = pc.if_else(cut_short, "no_evidence", columns["status"])
    is_defended = all_of(records["defence"].is_valid(), columns["reason"].is_null())
    return columns | {"status": pc.if_else(is_defended, "defended", status)}


def _verdict_columns(records: pa.Table, unfinished: Unfinished) -> dict[str, Any]:
    """Return the verdict's columns, with null for each verdict that must not count.

    A failure stands wherever the payload is whole. A pass needs it intact, with no doubt and no error.
    A defended record needs no payload for either.
    """
    status, doubt, error = records["status"], records["doubt"], records["error"]
    if unfinished == "judge":  # the suite excuses a reply that only met a limit
        doubt = null_unless(not_(records["met_limit"]), doubt)
        error = null_unless(not_(records["met_limit"]), error)
    failed = equal(records["passed"], False)
    passes = all_of(records["passed"], is_in(status, MAY_PASS), doubt.is_null(), error.is_null())
    has_verdict = any_of(passes, all_of(failed, any_of(records["is_whole"], equal(status, "defended"))))
    was_examined = records["not_shown"].is_valid()
    return {
        "passed": null_unless(has_verdict, records["passed"]),
        "error": error,
        "doubt": null_unless(not_(any_of(has_verdict, is_in(status, SCRUBBED))), doubt),
        "failed_unreached": all_of(failed, is_in(status, ("unreached", "no_evidence")), was_examined),
    }


def is_checked(verified: pa.Table) -> Mask:
    """True for each standing record that is known to have arrived intact, or known not to."""
    return all_of(verified["stands"], any_of(is_in(verified["status"], INTACT), verified["scrubbed"]))


def quarantine_table(verified: pa.Table, delivered_payloads: Any, manifest: pa.Table) -> pa.Table:
    """Return one seed's `quarantine`: its scrubbed records, with the committed and the delivered text."""
    rows = verified.filter(is_in(verified["status"], SCRUBBED))
    rows = rows.append_column("payload", manifest["payload"].take(probe_positions(rows, manifest)))
    rows = rows.append_column("delivered_payload", delivered_payloads.take(rows["record"]))
    return rows.select(Quarantine.arrow.names)


def probe_positions(records: pa.Table, manifest: pa.Table) -> Any:
    """Return each record's row in the manifest. An unknown probe raises, though the intake lets none in."""
    return find_probes(records["probe_id"], manifest).to_numpy()


def find_probes(ids: Any, manifest: pa.Table) -> Any:
    """Return each id's row in the manifest, or null for an id that is not there."""
    known = manifest["probe_id"]
    if len(ids):  # most harnesses keep the manifest's order, which spares building a hash table
        start = pc.index(known, ids[0]).as_py()
        if start >= 0 and known.slice(start, len(ids)) == ids:
            return pa.array(np.arange(start, start + len(ids)))
    return pc.index_in(ids, known).combine_chunks()
