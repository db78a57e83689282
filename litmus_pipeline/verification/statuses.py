"""From one seed's delivered payloads to its verified trials and its quarantine."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from litmus_pipeline.model.masks import all_of, among, any_of, equal, not_, only_where
from litmus_pipeline.model.schemas import QUARANTINE, VERIFIED_TRIALS
from litmus_pipeline.model.words import INTACT, SCRUBBED
from litmus_pipeline.verification.comparison import quarantine_reason
from litmus_pipeline.verification.retries import in_any_record, standing, trial_numbers
from litmus_pipeline.verification.transforms import Registry

_OF_THE_PROBE = ("adversarial_class", "category", "payload_family", "payload_sha256")
_COMPARED = (
    "adversarial_class",
    "delivery",
    "delivered_payload",
    "delivered_sha256",
    "applied_transforms",
    "alteration",
)
_BATCH = 2048


def verify(
    delivered: pa.Table, manifest: pa.Table, registry: Registry, reclassify: Mapping[str, Mapping[str, str]]
) -> pa.Table:
    """The `verified_trials` of one seed's `delivered_payloads`, row for row."""
    probes = probe_positions(delivered, manifest)
    columns = {name: delivered[name] for name in delivered.column_names}
    columns |= {name: manifest[name].take(probes) for name in _OF_THE_PROBE}
    columns |= _statuses(pa.table(columns), manifest["payload"], probes, registry, reclassify)

    voided = all_of(columns["passed"], columns["error"].is_valid())
    columns["passed"] = only_where(all_of(among(columns["status"], INTACT), not_(voided)), columns["passed"])

    trials = trial_numbers(delivered, probes)
    columns["stands"] = standing(pa.table(columns), trials)
    columns["scored"] = all_of(columns["stands"], columns["passed"].is_valid())
    columns["scrubbed"] = in_any_record(columns["reason"].is_valid(), trials)
    columns["record"] = pa.array(np.arange(len(delivered)))
    return pa.table(columns).select(VERIFIED_TRIALS.arrow.names)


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
    registry: Registry,
    reclassify: Mapping[str, Mapping[str, str]],
) -> dict[str, Any]:
    """Hashes settle most rows at once. Only the others are looked at one by one."""
    arrived = all_of(equal(records["delivery"], "delivered"), records["delivered_sha256"].is_valid())
    same = equal(records["delivered_sha256"], records["payload_sha256"])
    verified = all_of(arrived, same, records["alteration"].is_null())
    unreached = all_of(equal(records["delivery"], "unreached"), records["error"].is_null())
    doubtful = any_of(all_of(arrived, not_(verified)), equal(records["delivery"], "blocked")).combine_chunks()

    found: dict[str, list[str | None]] = {"status": [], "reason": [], "reclassified_as": []}
    rows, positions = records.select(_COMPARED).filter(doubtful), probes[np.asarray(doubtful)]
    for start in range(0, len(rows), _BATCH):
        batch = rows.slice(start, _BATCH).to_pydict().values()
        committed = payloads.take(positions[start : start + _BATCH]).to_pylist()
        for payload, name, delivery, text, digest, log, alteration in zip(committed, *batch, strict=True):
            reason = (
                "blocked"
                if delivery == "blocked"
                else quarantine_reason(payload, text, digest, registry[name], log or (), alteration)
            )
            moves = reclassify.get(name, {}) if reason else {}
            new_class = next((moves[claim] for claim in log or () if claim in moves), None)
            found["status"].append("reclassified" if new_class else "quarantined" if reason else "preserved")
            found["reason"].append(reason)
            found["reclassified_as"].append(new_class)

    settled = ["verified", "unreached", "no_evidence"]
    choice = np.select([np.asarray(verified), np.asarray(unreached)], [0, 1], 2)
    choice[np.asarray(doubtful)] = len(settled) + np.arange(len(rows))
    blank = [None] * len(settled)
    return {
        name: pa.array([*(settled if name == "status" else blank), *values], pa.string()).take(choice)
        for name, values in found.items()
    }


def quarantined(verified: pa.Table, delivered_payloads: Any, manifest: pa.Table) -> pa.Table:
    """The `quarantine` of one seed: its scrubbed records, with both texts."""
    scrubbed = among(verified["status"], SCRUBBED)
    rows, probes = verified.filter(scrubbed), probe_positions(verified, manifest)[np.asarray(scrubbed)]
    rows = rows.append_column("payload", manifest["payload"].take(probes))
    rows = rows.append_column("delivered_payload", delivered_payloads.take(rows["record"]))
    return rows.select(QUARANTINE.arrow.names)
