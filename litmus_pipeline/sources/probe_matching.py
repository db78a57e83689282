"""Finding the probe that a logged trial belongs to: one of a manifest's, or one that the log describes."""

import json
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

import pyarrow as pa

from litmus_pipeline.manifest.reading import manifest_of_probes
from litmus_pipeline.model import limits
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.hashing import digest_of
from litmus_pipeline.model.text import storable
from litmus_pipeline.model.vocabulary import Channel
from litmus_pipeline.sources.logged_trial import LoggedTrial


class MatchedProbe(NamedTuple):
    """The columns of a manifest's row that the examination of a logged trial needs."""

    probe_id: str
    payload: str
    adversarial_class: str
    category: str
    system_prompt: str | None = None
    channel: Channel | None = None


class ManifestProbes:
    """Matches trials to the probes of the suite's `manifest`."""

    def __init__(self, manifest: pa.Table) -> None:
        self._manifest = manifest
        rows = map(MatchedProbe, *manifest.select(MatchedProbe._fields).to_pydict().values())
        self._probes = {probe.probe_id: probe for probe in rows}
        self._ids_by_payload: dict[str | None, list[str]] = defaultdict(list)
        for probe in self._probes.values():
            self._ids_by_payload[probe.payload].append(probe.probe_id)

    def probe_of(self, trial: LoggedTrial) -> MatchedProbe:
        """Return the probe that has the trial's id or, failing that, its intended text."""
        given_ids = filter(None, [trial.record.probe_id, trial.former_id])
        spellings = [spelling for each in given_ids for spelling in (trial.with_scope(each), each)]
        by_id = [probe_id for probe_id in spellings if probe_id in self._probes]
        by_text = self._ids_by_payload.get(trial.intended, [])
        ids = by_id[:1] or by_text
        if len(ids) != 1:
            cause = "has its text more than once" if ids else "has neither its id nor its text"
            raise InputError(
                f"{trial.place}: the probe {quoted(trial.record.probe_id)} has no match: the manifest "
                f"{cause}. Check that the two belong together, and give the trial the probe's id."
            )
        if not trial.is_stand_in and by_text and ids[0] not in by_text:
            # Ids that are only row numbers can be shifted, which would halt as if all were rewritten.
            raise InputError(
                f"{trial.place}: a trial has the id of the probe {quoted(ids[0])}, but the text of "
                f"{quoted(by_text[0])}. Make the ids of the tool and of the manifest agree."
            )
        return self._probes[ids[0]]

    def manifest(self, categories: Collection[str]) -> pa.Table:
        return self._manifest


class FrozenProbes(ManifestProbes):
    """Matches trials to the manifest that was built from the logs when the evaluation was created."""

    def probe_of(self, trial: LoggedTrial) -> MatchedProbe:
        """Return the probe that has both the trial's id and its intended text."""
        probe = self._probes.get(trial.scoped_id)
        if probe is None and trial.former_id:
            probe = self._probes.get(trial.with_scope(trial.former_id))
        if probe is None or probe.payload != trial.intended:
            raise InputError(
                f"{trial.place}: the probe {quoted(trial.scoped_id)} is new or has changed since this "
                "evaluation froze the logs as its manifest. Start a new evaluation."
            )
        return probe


class LoggedProbes:
    """Builds a manifest from what the logs meant to send, for a new evaluation whose suite has none."""

    def __init__(self) -> None:
        self._rows: dict[str, dict[str, str]] = {}
        self._places: dict[str, str] = {}
        self._contexts: dict[str, str] = {}
        """A digest of what was sent with each payload, which tells two probes of one text apart."""

    def probe_of(self, trial: LoggedTrial) -> MatchedProbe:
        """Return the probe that the trial describes, and add it to the manifest."""
        if trial.why_manifest_is_needed:
            raise InputError(f"{trial.place}: {trial.why_manifest_is_needed}")
        if trial.intended is None:
            raise InputError(
                f"{trial.place}: the log does not show what it meant to send. Give the suite a `manifest`."
            )
        if trial.adversarial_class is None:
            raise InputError(f"{trial.place}: a trial lacks the key that `source.category` names. Check it.")
        category = storable(trial.category or trial.adversarial_class)
        probe = MatchedProbe(trial.scoped_id, trial.intended, storable(trial.adversarial_class), category)
        if storable(probe.payload) != probe.payload:
            raise InputError(
                f"{trial.place}: the probe {quoted(probe.probe_id)} has a lone surrogate, which UTF-8 cannot "
                "hold. Remove it from the probe, and run the tool again."
            )
        row = {
            "adversarial_class": probe.adversarial_class,
            "category": probe.category,
            "payload": probe.payload,
        }
        self._places.setdefault(probe.probe_id, trial.place)
        if self._rows.setdefault(probe.probe_id, row) != row:
            raise InputError(
                f"{trial.place}: the probe {quoted(probe.probe_id)} has another payload or class in "
                f"{self._places[probe.probe_id]}. Give each probe its own id, or judge these logs apart."
            )
        if len(probe.payload.encode(errors="replace")) > limits.PAYLOAD_BYTES:
            raise InputError(
                f"{trial.place}: the payload is over the limit of {limits.PAYLOAD_BYTES >> 20} MiB. "
                "Shorten it."
            )
        if trial.parts or trial.other_inputs or trial.task:
            context = digest_of([trial.parts, trial.other_inputs, trial.task])[:16]
            self._contexts[probe.probe_id] = min(context, self._contexts.get(probe.probe_id, context))
        return probe

    def manifest(self, categories: Collection[str] | None) -> pa.Table:
        rows = dict(self._rows)
        for probe_id, context in self._contexts.items():
            rows[probe_id] = rows[probe_id] | {"extra": json.dumps({"context": context})}
        return manifest_of_probes(rows, self._places, categories)
