"""Keeping the pages of `gate_report` and `gate_decision` true when an evaluation changes after its gate.

Dagster never changes an entry, so each correction is a new one. `gate_report` is materialized again.
`gate_decision` gets an observation, because users' assets take its materialization for an admit.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import dagster as dg

from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.errors import LitmusError
from litmus_pipeline.orchestration.metadata import gate_metadata, report_metadata
from litmus_pipeline.orchestration.namespace import Namespace
from litmus_pipeline.orchestration.runs import DECISION_TAG
from litmus_pipeline.orchestration.supervision import repeating
from litmus_pipeline.orchestration.unofficial import tag_run
from litmus_pipeline.stages.gate_decision import current_decision
from litmus_pipeline.store import Store

_WATCH_SECONDS = 2
_MOST_ADMITS = 100


class GatePages:
    """What the UI shows of one evaluation's decision."""

    def __init__(self, instance: dg.DagsterInstance, namespace: Namespace, store: Store, name: str) -> None:
        self._instance = instance
        self._store = store
        self._name = name
        self._report = namespace.key("gate_report")
        self._gate = namespace.key("gate_decision")

    def shown(self) -> str | None:
        """Return the decision that is shown. Before there was `gate_report`, `gate_decision` showed it."""
        metadata = self._last_metadata(self._report) or self._last_metadata(self._gate)
        return metadata["decision"].value if "decision" in metadata else None

    def shown_inputs(self) -> str | None:
        """Return the digest of the evidence that the shown admit or block rests on."""
        metadata = self._last_metadata(self._report)
        return metadata["inputs_sha256"].value if "inputs_sha256" in metadata else None

    def show(self, decision: Decision) -> None:
        """Show the decision at once, without waiting for the gate, unless it is shown already."""
        if (decision.decision, decision.provenance.inputs_sha256) != (self.shown(), self.shown_inputs()):
            self._instance.report_runless_asset_event(self.report(decision))
            self._instance.report_runless_asset_event(self.gate_observation(decision))
            if not decision:
                self.mark_admitting_runs_outdated()

    def report(self, decision: Decision) -> dg.AssetMaterialization:
        """Return a materialization of `gate_report`, for use where no run has selected that asset."""
        return dg.AssetMaterialization(self._report, partition=self._name, metadata=report_metadata(decision))

    def gate_observation(self, decision: Decision) -> dg.AssetObservation:
        """Return an observation of `gate_decision`. It hides only the keys that it repeats, so it has all."""
        metadata = gate_metadata(decision)
        hidden = {key: "See gate_report." for key in self._last_metadata(self._gate) if key not in metadata}
        return dg.AssetObservation(self._gate, partition=self._name, metadata=metadata | hidden)

    def mark_admitting_runs_outdated(self) -> None:
        """Change the tag of each run that admitted the evaluation, so that a search for admits omits it."""
        run_ids = [record.run_id for record in self._materializations(self._gate, _MOST_ADMITS)]
        if run_ids:
            admitting = dg.RunsFilter(run_ids=run_ids, tags={DECISION_TAG: "admit"})
            for record in self._instance.get_run_records(admitting):
                tag_run(self._instance, record.dagster_run.run_id, {DECISION_TAG: "outdated"})

    @contextmanager
    def watching(self, seed: int | None = None) -> Iterator[None]:
        """Run a step that may add seeds or evidence, and correct the pages as soon as it does.

        Working out a decision reads every seed. So that is done only after a change, and a seed's step
        leaves it out once the pages say `stale`.
        """
        correctable = ("admit", "block") if seed is not None else ("admit", "block", "stale")
        if self.shown() not in correctable:
            yield
            return
        before = self.traces(seed)

        def correct_once() -> None:
            if self.shown() != "stale":
                self.correct_if_changed(before, seed)

        try:
            with repeating(correct_once, _WATCH_SECONDS):
                yield
        finally:  # a step that failed may have added something too
            self.correct_if_changed(before, seed)

    def correct_if_changed(self, before: object, seed: int | None = None) -> None:
        """Show the current decision, if `traces` no longer gives what it gave before."""
        if self.traces(seed) != before:
            with suppress(LitmusError):  # the step's own error says what is wrong with the store
                self.show(current_decision(self._store, self._name))

    def traces(self, seed: int | None = None) -> object:
        """Return a value that changes when a seed joins, the source is read, or this seed gains a trial."""
        with suppress(LitmusError):
            evaluation = self._store.open(self._name)
            of_seed = seed is not None and (evaluation.has_journal(seed), evaluation.delivered(seed).digest)
            return evaluation.seeds(), evaluation.is_halted(), evaluation.document("intake"), of_seed
        return None

    def _last_metadata(self, asset: dg.AssetKey) -> dict[str, Any]:
        for record in self._materializations(asset, 1):
            if record.asset_materialization:
                return dict(record.asset_materialization.metadata)
        return {}

    def _materializations(self, asset: dg.AssetKey, limit: int) -> list[dg.EventLogRecord]:
        """Return the newest of the asset's materializations for this evaluation."""
        of_evaluation = dg.AssetRecordsFilter(asset, asset_partitions=[self._name])
        return list(self._instance.fetch_materializations(of_evaluation, limit).records)
