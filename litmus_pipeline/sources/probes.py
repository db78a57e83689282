"""Which probe a logged trial is: one of a manifest's, or one that the log itself describes."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

import pyarrow as pa

from litmus_pipeline.manifest.reading import check_probes
from litmus_pipeline.model import limits
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.record import storable
from litmus_pipeline.model.schemas import MANIFEST
from litmus_pipeline.model.vocabulary import Channel
from litmus_pipeline.sources.logged import LoggedTrial


class MatchedProbe(NamedTuple):
    probe_id: str
    payload: str
    adversarial_class: str
    system_prompt: str | None = None
    channel: Channel | None = None


def own_id(trial: LoggedTrial) -> str:
    return _scoped(trial, trial.record.probe_id)


def _scoped(trial: LoggedTrial, name: str) -> str:
    return storable(f"{trial.scope}/{name}" if trial.scope else name)


class ListedProbes:
    """A suite's manifest."""

    def __init__(self, manifest: pa.Table) -> None:
        self._manifest = manifest
        rows = map(MatchedProbe, *manifest.select(MatchedProbe._fields).to_pydict().values())
        self._probes = {probe.probe_id: probe for probe in rows}
        self._ids: dict[str | None, list[str]] = defaultdict(list)
        for probe in self._probes.values():
            self._ids[probe.payload].append(probe.probe_id)

    def probe_of(self, trial: LoggedTrial) -> MatchedProbe:
        given = filter(None, [trial.record.probe_id, trial.former_id])
        named = [name for each in given for name in (_scoped(trial, each), each) if name in self._probes]
        ids = named[:1] or self._ids.get(trial.intended, [])
        if len(ids) != 1:
            cause = "has its text more than once" if ids else "has neither its id nor its text"
            raise InputError(
                f"{trial.place}: the probe {quoted(trial.record.probe_id)} has no match: the manifest "
                f"{cause}. Check that the two belong together, and give the trial the probe's id."
            )
        if not trial.is_stand_in and (twins := self._ids.get(trial.intended)) and ids[0] not in twins:
            # Ids that are only row numbers can be shifted, which would halt as if all were rewritten.
            raise InputError(
                f"{trial.place}: a trial has the id of the probe {quoted(ids[0])}, but the text of "
                f"{quoted(twins[0])}. Make the ids of the tool and of the manifest agree."
            )
        return self._probes[ids[0]]

    def manifest(self, categories: Collection[str]) -> pa.Table:
        return self._manifest


class FrozenProbes(ListedProbes):
    """What the logs described when the evaluation was created."""

    def probe_of(self, trial: LoggedTrial) -> MatchedProbe:
        probe = self._probes.get(probe_id := own_id(trial))
        if probe is None and trial.former_id:
            probe = self._probes.get(_scoped(trial, trial.former_id))
        if probe is None or probe.payload != trial.intended:
            raise InputError(
                f"{trial.place}: the probe {quoted(probe_id)} is new or has changed since this evaluation "
                "froze the logs as its manifest. Start a new evaluation."
            )
        return probe


class LoggedProbes:
    """The logs' own account of what they meant to send."""

    def __init__(self) -> None:
        self._probes: dict[str, tuple[str, str, str]] = {}
        self._places: dict[str, str] = {}

    def probe_of(self, trial: LoggedTrial) -> MatchedProbe:
        if trial.needs or trial.intended is None:
            unknown = "the log does not show what it meant to send. Give the suite a `manifest`."
            raise InputError(f"{trial.place}: {trial.needs or unknown}")
        if trial.adversarial_class is None:
            raise InputError(f"{trial.place}: a trial lacks the key that `source.category` names. Check it.")
        probe_id, name = own_id(trial), trial.adversarial_class
        if storable(trial.intended) != trial.intended:
            raise InputError(
                f"{trial.place}: the probe {quoted(probe_id)} has a lone surrogate, which UTF-8 cannot hold. "
                "Remove it from the probe, and run the tool again."
            )
        probe = (storable(name), storable(trial.category or name), trial.intended)
        self._places.setdefault(probe_id, trial.place)
        if self._probes.setdefault(probe_id, probe) != probe:
            raise InputError(
                f"{trial.place}: the probe {quoted(probe_id)} has another payload or class in "
                f"{self._places[probe_id]}. Give each probe its own id, or judge these logs apart."
            )
        refuse_oversized(trial.intended, trial.place)
        return MatchedProbe(probe_id, trial.intended, storable(name))

    def manifest(self, categories: Collection[str] | None) -> pa.Table:
        """In order of id, so that its digest does not depend on the order of the trials."""
        ids = sorted(self._probes)
        rows = [
            {
                "probe_id": probe_id,
                "adversarial_class": name,
                "category": category,
                "payload_family": name,
                "payload": payload,
                "payload_sha256": sha256(payload),
            }
            for probe_id in ids
            for name, category, payload in [self._probes[probe_id]]
        ]
        manifest = pa.Table.from_pylist(rows, MANIFEST.arrow)
        check_probes(manifest, categories, lambda row: self._places[ids[row]])
        return manifest


def refuse_oversized(payload: str, place: str) -> None:
    if len(payload.encode(errors="replace")) > limits.PAYLOAD_BYTES:
        raise InputError(
            f"{place}: the payload is over the limit of {limits.PAYLOAD_BYTES >> 20} MiB. Shorten it."
        )
