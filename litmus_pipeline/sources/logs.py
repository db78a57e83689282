"""What the logs of all other tools have in common: matching their trials to a manifest, or making one."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

import pyarrow as pa

from litmus_pipeline.manifest.reading import check_probes
from litmus_pipeline.model import limits
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.record import Record, records_table, storable
from litmus_pipeline.model.schemas import MANIFEST
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.sources.reader import Account

_BATCH = 2000


@dataclass(kw_only=True)
class LoggedTrial:
    record: Record
    """Its `probe_id` is the log's own."""
    intended: str | None
    """What the tool meant to send, if the log shows it."""
    adversarial_class: str
    category: str | None = None
    model: str | None = None


class Logs:
    def __init__(self, trials: Iterable[LoggedTrial], suite: Suite, manifest: pa.Table | None) -> None:
        self._trials, self._suite, self._manifest = iter(trials), suite, manifest
        self._model: str | None = None
        self._own_probes: dict[str, dict[str, str]] = {}
        self._places: list[str] = []
        self._hashes: dict[str, str] = {}
        self._ids: dict[str, list[str]] = defaultdict(list)
        for probe in manifest.select(["probe_id", "payload_sha256"]).to_pylist() if manifest else ():
            self._hashes[probe["probe_id"]] = probe["payload_sha256"]
            self._ids[probe["payload_sha256"]].append(probe["probe_id"])

    def batches(self) -> Iterator[pa.Table]:
        while records := list(map(self._record, islice(self._trials, _BATCH))):
            yield records_table(records)

    def account(self) -> Account:
        if self._manifest is not None:
            return Account(self._manifest, self._model)
        manifest = pa.Table.from_pylist(list(self._own_probes.values()), MANIFEST.arrow)
        check_probes(manifest, self._suite.categories, self._places.__getitem__)
        note = "There is no manifest: the log's own account of what it meant to send stands in for one."
        return Account(manifest, self._model, [note])

    def _record(self, trial: LoggedTrial) -> Record:
        record = trial.record
        place = f"{record.origin}, line {record.line}" if record.line else record.origin
        self._model = self._model or trial.model
        if trial.model not in (None, self._model):
            raise InputError(
                f"{place}: this is a trial of {quoted(trial.model)}, and others of {quoted(self._model)}. "
                "An evaluation judges one model, so narrow `source.path`."
            )
        if self._manifest is None:
            self._learn(trial, place)
        elif record.probe_id not in self._hashes:
            record.probe_id = self._by_text(trial, place)
        return record

    def _learn(self, trial: LoggedTrial, place: str) -> None:
        if not trial.intended:
            raise InputError(f"{place}: the log does not show the payload. Give the suite a `manifest`.")
        if len(trial.intended) > limits.PAYLOAD_BYTES:
            raise InputError(f"{place}: the payload is over the limit of {limits.PAYLOAD_BYTES >> 20} MiB.")
        probe = {
            "probe_id": storable(trial.record.probe_id),
            "adversarial_class": storable(trial.adversarial_class),
            "category": storable(trial.category or trial.adversarial_class),
            "payload_family": storable(trial.adversarial_class),
            "payload": storable(trial.intended),
            "payload_sha256": sha256(trial.intended),
        }
        if probe["probe_id"] not in self._own_probes:
            self._places.append(place)
        if self._own_probes.setdefault(probe["probe_id"], probe) != probe:
            raise InputError(
                f"{place}: another log gives the probe {quoted(probe['probe_id'])} another payload or class. "
                "Judge these logs apart."
            )

    def _by_text(self, trial: LoggedTrial, place: str) -> str:
        ids = self._ids.get(sha256(trial.intended or ""), [])
        if len(ids) != 1:
            cause = "has its text more than once" if ids else "has neither its id nor its text"
            raise InputError(
                f"{place}: the probe {quoted(trial.record.probe_id)} has no match: the manifest {cause}. "
                "Check that the two belong together, or start a new evaluation."
            )
        return ids[0]
