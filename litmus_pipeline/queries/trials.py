"""One trial's records, with their conversations. Nothing here writes to the store."""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from litmus_pipeline.gating.trials import Trial
from litmus_pipeline.model.errors import InputError, StaleError, quoted
from litmus_pipeline.model.masks import among, any_of, equal
from litmus_pipeline.model.record import records_table
from litmus_pipeline.model.schemas import VERIFIED_TRIALS
from litmus_pipeline.sources.transforms import registry_of
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.suites.freezing import current_suite
from litmus_pipeline.verification.statuses import probe_positions, verify

_TRIAL_NAME = re.compile(r"(.+)@(-?\d{1,19})(?::(\d{1,19}):(\d{1,19}))?", re.DOTALL)


@dataclass(frozen=True)
class TrialRecord:
    record: dict[str, Any]
    """Its row of `delivered_payloads`, then that of `verified_trials` if its seed was verified."""
    probe: dict[str, Any]
    """Its row of the manifest."""

    @property
    def delivered(self) -> str | None:
        return delivered_text(self.probe | self.record)

    @property
    def transcript(self) -> dict[str, Any]:
        return dict(json.loads(self.record["transcript"] or "{}"))


def delivered_text(row: dict[str, Any]) -> str | None:
    """What arrived, or None if no more than a hash is known."""
    text: str | None = row[
        "payload" if row["delivered_sha256"] == row["payload_sha256"] else "delivered_payload"
    ]
    return text


def find_trial(evaluation: Evaluation, name: str) -> Trial:
    """By PROBE@SEED:DEPTH:PREFIX, by as much of that as is needed, or by the harness's `trial_id`."""
    name = name.encode(errors="backslashreplace").decode()
    found: list[Trial] = []
    if (parts := _TRIAL_NAME.fullmatch(name)) and int(parts[2]) in evaluation.seeds():
        drawn = _trials_called(evaluation, [int(parts[2])], parts[1])
        exact = [trial for trial in drawn if name in (str(trial), "{1}@{0}:{2}:{3}".format(*trial))]
        found = exact if exact or parts[3] else drawn
    found = found or _trials_called(evaluation, evaluation.seeds(), name)
    if not found:
        raise InputError(
            f"{evaluation.name} has no trial {quoted(name)}. Name one as PROBE@SEED or by its `trial_id`. "
            f"`litmus explain {evaluation.name}` names those that failed."
        )
    if len(found) > 1:
        choices = ", ".join(quoted(str(trial)) for trial in found[:10]) + ", ..." * (len(found) > 10)
        raise InputError(f"{quoted(name)} fits {len(found):,} trials. Name one of them: {choices}.")
    return found[0]


def attempts_at(evaluation: Evaluation, trials: Collection[Trial]) -> dict[Trial, list[TrialRecord]]:
    """For each trial, the record that stands and then its retries."""
    found: dict[Trial, list[TrialRecord]] = {trial: [] for trial in trials}
    for seed in {trial.seed for trial in trials}:
        evidence = evaluation.evidence(seed)
        wanted = among(evidence["probe_id"], [trial.probe_id for trial in trials if trial.seed == seed])
        rows, verified = np.flatnonzero(np.asarray(wanted)), None
        with suppress(StaleError):
            verified = evaluation.table(VERIFIED_TRIALS, seed).take(rows)
        for attempt in _attempts(evaluation, evidence.take(rows), verified):
            found.get(Trial.of(attempt.record), []).append(attempt)
    return {
        trial: sorted(own, key=lambda each: not each.record.get("stands")) for trial, own in found.items()
    }


def send_again(evaluation: Evaluation, trial: Trial) -> TrialRecord:
    """Run the trial now, and verify it by the evaluation's own rules."""
    if "target" not in evaluation.frozen.suite:
        raise InputError(
            f"The trials of {evaluation.name} came from a `source`, so there is no target to send to. "
            "Leave out `--send`."
        )
    from litmus_pipeline.live.delivery import resend  # HTTP clients are slow to import

    suite = current_suite(evaluation)
    records = records_table([resend(evaluation, suite, *trial)])
    verified = verify(records, evaluation.manifest(), registry_of(suite), suite)
    return next(_attempts(evaluation, records, verified))


def _attempts(evaluation: Evaluation, records: pa.Table, verified: pa.Table | None) -> Iterator[TrialRecord]:
    manifest = evaluation.manifest()
    probes = manifest.take(probe_positions(records, manifest)).to_pylist()
    # A verdict is shown only as verification left it: never for a scrubbed or unverified record.
    findings = [{"passed": None}] * len(records) if verified is None else verified.to_pylist()
    for record, finding, probe in zip(records.to_pylist(), findings, probes, strict=True):
        yield TrialRecord(record | finding, probe)


def _trials_called(evaluation: Evaluation, seeds: Collection[int], name: str) -> list[Trial]:
    found = set()
    for seed in seeds:
        records = evaluation.evidence(seed, [*Trial._fields, "trial_id"])
        named = any_of(equal(records["probe_id"], name), equal(records["trial_id"], name))
        found |= set(map(Trial.of, records.filter(named).to_pylist()))
    return sorted(found)
