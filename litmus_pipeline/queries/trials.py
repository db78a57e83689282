"""Finding one trial by name, reading its records, and sending it again."""

import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from litmus_pipeline.files.threads import two_at_a_time
from litmus_pipeline.gating.trials import Trial
from litmus_pipeline.model.errors import InputError, StaleError, quoted
from litmus_pipeline.model.masks import any_of, equal, is_in
from litmus_pipeline.model.schemas import VerifiedTrials, records_table
from litmus_pipeline.model.vocabulary import Kind
from litmus_pipeline.sources.transforms import load_transforms
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.suites.freezing import load_unchanged_suite
from litmus_pipeline.verification.statuses import probe_positions, verify

_TRIAL_NAME = re.compile(r"(?P<probe>.+)@(?P<seed>-?\d{1,19})(?P<scenario>:\d{1,19}:\d{1,19})?", re.DOTALL)
_MOST_CHOICES = 10


@dataclass(frozen=True)
class TrialRecord:
    """One attempt at a trial, with its probe."""

    record: dict[str, Any]
    """Its row of `delivered_payloads`, updated by its row of `verified_trials` if its seed was verified."""
    probe: dict[str, Any]
    """Its row of the manifest."""
    kind: Kind

    @property
    def delivered(self) -> str | None:
        return delivered_text(self.probe | self.record)

    @cached_property
    def transcript(self) -> dict[str, Any]:
        return dict(json.loads(self.record["transcript"] or "{}"))


def find_trial(evaluation: Evaluation, name: str) -> Trial:
    """Return the one trial that `name` fits, or raise InputError.

    The name is PROBE@SEED:DEPTH:PREFIX, as much of that as is needed, or the harness's `trial_id`.
    """
    name = name.encode(errors="backslashreplace").decode()
    found = _find_by_full_name(evaluation, name) or _find_by_id(evaluation, evaluation.seeds(), name)
    if not found:
        raise InputError(
            f"{evaluation.name} has no trial {quoted(name)}. Name one as PROBE@SEED or by its `trial_id`. "
            f"`litmus trials {evaluation.name}` lists them."
        )
    if len(found) > 1:
        choices = ", ".join(quoted(str(trial)) for trial in found[:_MOST_CHOICES])
        if len(found) > _MOST_CHOICES:
            choices += ", ..."
        raise InputError(f"{quoted(name)} fits {len(found):,} trials. Name one of them: {choices}.")
    return found[0]


def _find_by_full_name(evaluation: Evaluation, name: str) -> list[Trial]:
    """Return the trial of that name. PROBE@SEED with no trial in the default scenario fits all the others."""
    parts = _TRIAL_NAME.fullmatch(name)
    if not parts or int(parts["seed"]) not in evaluation.seeds():
        return []
    trials = _find_by_id(evaluation, [int(parts["seed"])], parts["probe"])
    exact = [trial for trial in trials if name in (str(trial), trial.full_name)]
    return exact if exact or parts["scenario"] else trials


def _find_by_id(evaluation: Evaluation, seeds: Collection[int], name: str) -> list[Trial]:
    """Return the trials of these seeds that have `name` as their `probe_id` or `trial_id`."""
    found: set[Trial] = set()
    for seed in seeds:
        records = evaluation.evidence(seed, [*Trial._fields, "trial_id"])
        has_name = any_of(equal(records["probe_id"], name), equal(records["trial_id"], name))
        found.update(map(Trial.from_row, records.filter(has_name).to_pylist()))
    return sorted(found)


def read_attempts(
    evaluation: Evaluation, trials: Collection[Trial], *, with_verdict: bool = True
) -> dict[Trial, list[TrialRecord]]:
    """Return each trial's records: the one that stands, and then its retries.

    Without `with_verdict` they stay in their stored order, and a scrubbed trial has only its scrubbed ones.
    Otherwise it would show which trials failed: a failure stands first, and has a record beside its scrub's.
    """

    def read_seed(seed: int) -> tuple[pa.Table, pa.Table | None]:
        evidence = evaluation.delivered(seed)
        probes = evidence.table(["probe_id"])["probe_id"]
        wanted = is_in(probes, [trial.probe_id for trial in trials if trial.seed == seed])
        rows = np.flatnonzero(np.asarray(wanted))
        try:
            file = evaluation.table_file(VerifiedTrials, seed, evaluation.inputs(evidence))
            verified = file.rows(VerifiedTrials, rows)
        except StaleError:
            verified = None
        return evidence.rows(rows), verified

    attempts: dict[Trial, list[TrialRecord]] = {trial: [] for trial in trials}
    manifest = evaluation.manifest_part([trial.probe_id for trial in trials])
    for stored, verified in two_at_a_time(read_seed, {trial.seed for trial in trials}):
        for attempt in _join_rows(evaluation, manifest, stored, verified):
            trial = Trial.from_row(attempt.record)
            if trial in attempts:
                attempts[trial].append(attempt)
    for trial, records in attempts.items():
        if with_verdict:
            records.sort(key=lambda attempt: not attempt.record.get("stands"))
        else:
            attempts[trial] = [attempt for attempt in records if attempt.record.get("reason")] or records
    return attempts


def send_again(evaluation: Evaluation, trial: Trial) -> TrialRecord:
    """Run the trial now, and verify it by the evaluation's own rules. Nothing is stored."""
    if not evaluation.frozen.is_live:
        raise InputError(
            f"The trials of {evaluation.name} came from a `source`, so there is no target to send to. "
            "Leave out `--send`."
        )
    from litmus_pipeline.live.delivery import replay_trial

    suite = load_unchanged_suite(evaluation)
    records = records_table([replay_trial(evaluation, suite, *trial)])
    verified = verify(records, evaluation.manifest(), load_transforms(suite), suite)
    return next(_join_rows(evaluation, evaluation.manifest(), records, verified))


def delivered_text(row: dict[str, Any]) -> str | None:
    """Return the text that arrived, or None if only its hash is known."""
    is_unchanged = row["delivered_sha256"] == row["payload_sha256"]
    text: str | None = row["payload"] if is_unchanged else row["delivered_payload"]
    return text


def _join_rows(
    evaluation: Evaluation, manifest: pa.Table, records: pa.Table, verified: pa.Table | None
) -> Iterator[TrialRecord]:
    """Yield each record with its row of `verified` and its probe."""
    probes = manifest.take(probe_positions(records, manifest)).to_pylist()
    # A verdict is shown only as verification left it: never for a scrubbed or unverified record.
    findings = [{"passed": None}] * len(records) if verified is None else verified.to_pylist()
    for record, finding, probe in zip(records.to_pylist(), findings, probes, strict=True):
        yield TrialRecord(record | finding, probe, evaluation.frozen.rules.categories[probe["category"]].kind)
