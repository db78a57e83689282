"""The work of a seed's four assets, and what Dagster is told of it.

Each asset in `assets.py` calls one method. The job in `shared_run.py` calls all four, for many seeds.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import dagster as dg

from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.errors import HaltedError
from litmus_pipeline.orchestration import partitions
from litmus_pipeline.orchestration.gate_pages import GatePages
from litmus_pipeline.orchestration.metadata import row_count, scrub_check, scrub_metadata
from litmus_pipeline.orchestration.namespace import Namespace
from litmus_pipeline.orchestration.refusals import refusal
from litmus_pipeline.orchestration.supervision import Context
from litmus_pipeline.reports.webhook import announce
from litmus_pipeline.stages.assessment import assess
from litmus_pipeline.stages.cells import count_seed
from litmus_pipeline.stages.delivered_payloads import deliver_seed
from litmus_pipeline.stages.quarantine import write_quarantine
from litmus_pipeline.stages.verified_table import VerifiedTable
from litmus_pipeline.stages.verified_trials import verify_seed
from litmus_pipeline.store import Store
from litmus_pipeline.store.evaluation import Evaluation

SCRUB_CHECK = "scrub_threshold"

Metadata = dict[str, Any]


@dataclass(frozen=True)
class Verification:
    """What `verified_trials` and its check show."""

    metadata: Metadata
    check: dict[str, Any]
    """The check's `passed`, `description` and `metadata`."""
    table: VerifiedTable | None
    halt: Decision | None = None
    """The halt of the evaluation, by this seed or by another."""
    quarantined: int = 0
    """After a halt, the rows of the seed's `quarantine`."""


@dataclass(frozen=True)
class SeedWork:
    """Makes one seed's tables. Each method returns the metadata of its asset."""

    context: Context
    namespace: Namespace
    store: Store
    evaluation: Evaluation
    seed: int

    def deliver(self) -> Metadata:
        with self._pages().watching(self.seed):
            return row_count(deliver_seed(self.store, self.evaluation, self.seed))

    def verify(self) -> Verification:
        """Verify the seed's trials. If the evaluation is then halted, show and announce the halt."""
        evaluation = self.evaluation
        verified = verify_seed(evaluation, self.seed)
        scrub = scrub_metadata(verified.scrub, evaluation.frozen.rules.scrub.threshold)
        metadata = row_count(sum(verified.records_by_status.values()), **verified.records_by_status, **scrub)
        halt = assess(evaluation) if evaluation.is_halted() else None
        check = scrub_check(evaluation.name, self.seed, scrub, halt)
        if halt is None:
            return Verification(metadata, check, verified.table)
        self._pages().show(halt)
        announce(self.store, halt)
        quarantined = len(write_quarantine(evaluation, self.seed, verified.table))
        return Verification(metadata, check, verified.table, halt, quarantined)

    def stop_if_halted(self, verification: Verification) -> Iterator[dg.AssetMaterialization]:
        """After a halt, yield the materialization of `quarantine`, whose step will not run, and then fail."""
        if verification.halt is not None:
            yield self.materialization("quarantine", row_count(verification.quarantined))
            error = HaltedError(f"{self.evaluation.name} is halted for good.")
            raise refusal(self.context, verification.halt) from error

    def quarantine(self, verified: VerifiedTable | None = None) -> Metadata:
        return row_count(len(write_quarantine(self.evaluation, self.seed, verified)))

    def count(self, verified: VerifiedTable | None = None) -> Metadata:
        counts = count_seed(self.evaluation, self.seed, verified)
        return row_count(len(counts), scored=sum(count.scored for count in counts))

    def materialization(self, asset: str, metadata: Metadata) -> dg.AssetMaterialization:
        """Return a materialization of the seed's partition, for use outside that asset's own step."""
        partition = partitions.seed_key(self.evaluation.name, self.seed)
        return dg.AssetMaterialization(self.namespace.key(asset), partition=partition, metadata=metadata)

    def _pages(self) -> GatePages:
        return GatePages(self.context.instance, self.namespace, self.store, self.evaluation.name)
