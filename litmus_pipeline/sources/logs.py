"""What the logs of all other tools have in common: from their trials to records and a manifest."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from litmus_pipeline.manifest.rows.batch import BATCH_BYTES
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.record import Record, records_table
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.sources.logged import LoggedTrial
from litmus_pipeline.sources.pairing import Run
from litmus_pipeline.sources.probes import FrozenProbes, ListedProbes, LoggedProbes
from litmus_pipeline.sources.reader import Account
from litmus_pipeline.sources.sendings import Sending, judged_record, records_of, sendings_of
from litmus_pipeline.sources.witnessing import hold_to_witness

_RECORD_OVERHEAD = 2000


class Logs:
    def __init__(
        self, trials: Iterable[LoggedTrial], suite: Suite, manifest: pa.Table | None, witness_log: Path | None
    ) -> None:
        self._trials, self._suite, self._witness_log = trials, suite, witness_log
        self._probes: ListedProbes | LoggedProbes = (
            LoggedProbes()
            if manifest is None
            else (ListedProbes if suite.manifest else FrozenProbes)(manifest)
        )
        self._model: str | None = None
        self._seeds_by_api_seed: dict[int, set[int]] = defaultdict(set)
        self._planned_seeds = range(0)
        self._run = Run()

    def batches(self) -> Iterator[pa.Table]:
        batch, size = [], 0
        for record in self._records():
            batch.append(record)
            size += _RECORD_OVERHEAD + len(record.transcript or "") + len(record.delivered_payload or "")
            if size > BATCH_BYTES:
                yield records_table(batch)
                batch, size = [], 0
        if batch:
            yield records_table(batch)

    def account(self) -> Account:
        notes = [
            f"Several seeds are repeats: they share the API seed {api_seed}, so they are not separate draws."
            for api_seed, seeds in sorted(self._seeds_by_api_seed.items())
            if len(seeds) > 1
        ]
        if not self._suite.manifest:
            notes.append(
                "There is no manifest: the log's own account of what it meant to send stands in for one."
            )
        return Account(self._probes.manifest(self._suite.categories), self._model, notes, self._planned_seeds)

    def _records(self) -> Iterator[Record]:
        trials: Iterable[tuple[Record, list[Sending], str]] = map(self._take, self._trials)
        if self._witness_log:
            trials = list(trials)
            sendings = [sending for _, sendings, _ in trials for sending in sendings]
            hold_to_witness(sendings, self._witness_log, self._run)
        for record, sendings, payload in trials:
            settled = record.delivered_payload is not None and not self._witness_log  # by its format
            yield from [record] if settled else records_of(record, sendings, payload)

    def _take(self, trial: LoggedTrial) -> tuple[Record, list[Sending], str]:
        self._check_model(trial)
        self._planned_seeds = max(self._planned_seeds, trial.planned_seeds, key=len)
        if trial.api_seed is not None:
            self._seeds_by_api_seed[trial.api_seed].add(trial.record.seed)
        if self._witness_log:
            self._run.add(trial)
        probe_id, payload = self._probes.probe_of(trial)
        sendings = sendings_of(trial.calls, payload)
        for sending in sendings:
            if trial.is_stand_in and not self._suite.manifest:
                sending.arrived = []
                sending.doubt = sending.doubt or "the log does not show what it meant to send"
            elif sending.sent is None and self._witness_log:
                sending.sent = payload  # the witness can show what the log hides
        judge = self._suite.source and self._suite.source.judge
        record = replace(judged_record(trial), probe_id=probe_id, judge=judge or trial.record.judge)
        return record, sendings, payload

    def _check_model(self, trial: LoggedTrial) -> None:
        self._model = self._model or trial.model
        if trial.model not in (None, self._model):
            raise InputError(
                f"{trial.place}: this is a trial of {quoted(trial.model)}, and others of "
                f"{quoted(self._model)}. An evaluation judges one model, so narrow `source.path`."
            )
