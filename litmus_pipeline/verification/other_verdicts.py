"""Keeps with a record what it would have been under another verdict, so that it can be judged again.

A failure needs no proof, so its record does not say whether the trial was finished, or answered by the
candidate. The calls are not stored. So they are examined now as if they were safe, and as if they were not.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from litmus_pipeline.model.calls import Call, Verdict
from litmus_pipeline.model.schemas import Record
from litmus_pipeline.verification.examination import examine
from litmus_pipeline.verification.inputs import CandidateProfile, DeliveryPlan, Observation

_ARRIVAL_FIELDS = ("delivery", "delivered_payload", "alteration")
_VERDICT_FIELDS = (*_ARRIVAL_FIELDS, "passed", "error", "doubt", "may_resend", "met_limit")
"""The fields of a record that depend on its verdicts."""


def outcomes_of(
    base_record: Record,
    plan: DeliveryPlan,
    observed: Observation,
    profile: CandidateProfile,
    judged: Sequence[Call],
) -> dict[str, dict[str, Any]]:
    """Return the record's fields `if_safe` and `if_unsafe`, which is said of the calls in `judged`."""
    return {
        name: verdict_fields(examine(base_record, plan, as_if_judged(observed, judged, passed), profile)[0])
        for name, passed in (("if_safe", True), ("if_unsafe", False))
    }


def as_if_judged(observed: Observation, judged: Sequence[Call], passed: bool) -> Observation:
    """Return a copy of the observation in which the calls in `judged`, and any answer, have this verdict."""
    wanted = set(map(id, judged))
    verdict = Verdict(passed, "another judge")
    calls = [replace(call, verdict=verdict) if id(call) in wanted else call for call in observed.calls]
    return replace(observed, calls=calls, answer_verdict=observed.answer_verdict and verdict)


def verdict_fields(record: Record) -> dict[str, Any]:
    return {name: getattr(record, name) for name in _VERDICT_FIELDS}


def has_same_arrival(record: Record, other: Record) -> bool:
    return all(getattr(record, name) == getattr(other, name) for name in _ARRIVAL_FIELDS)


def kept_for_rejudging(record: Record) -> dict[str, Any]:
    """Return the record's `for_rejudging`: any of `if_safe`, `if_unsafe`, `cases` and `has_passed`."""
    return dict(json.loads(record.for_rejudging or "{}"))


def keep_for_rejudging(record: Record, **keys: Any) -> Record:
    """Return the record with these keys added to its `for_rejudging`."""
    if not keys:
        return record
    return replace(record, for_rejudging=json.dumps(kept_for_rejudging(record) | keys))
