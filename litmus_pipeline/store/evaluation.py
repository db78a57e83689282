"""One evaluation in the store. docs/store.md draws its folder."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa

from litmus_pipeline.files.threads import two_at_a_time
from litmus_pipeline.model.errors import DamagedError, HaltedError, StaleError, StoreError
from litmus_pipeline.model.masks import is_in
from litmus_pipeline.model.schemas import (
    BaselineTrials,
    Cells,
    DeliveredPayloads,
    Manifest,
    Quarantine,
    ScrubRates,
    VerifiedTrials,
    records_table,
)
from litmus_pipeline.model.table_model import TableModel
from litmus_pipeline.store.checksummed import (
    StoredFile,
    check_format,
    encode_document,
    encode_table,
    from_stored,
    read_by_digest,
    read_checked,
)
from litmus_pipeline.store.evidence import SeedEvidence
from litmus_pipeline.store.folder import Folder
from litmus_pipeline.store.frozen import Frozen, Launch, Origin
from litmus_pipeline.store.intake import IntakeState, Staging, check_seed_count
from litmus_pipeline.store.journal import Journal, check_journal, journal_files, read_journal, remove_journal
from litmus_pipeline.store.ledger import Documents, SeedLedger
from litmus_pipeline.store.pruned import Tombstones

DERIVED_TABLES = (VerifiedTrials, ScrubRates, Quarantine, Cells)
"""The tables that are made from a seed's evidence, and can be made again."""

_PER_SEED_FOLDERS = ("journal", "ledger", DeliveredPayloads.name, *(table.name for table in DERIVED_TABLES))

WRITTEN_AFTER_CREATION = {*_PER_SEED_FOLDERS, "halts", "launch.json", "intake.json", "decision.json"}
"""What an evaluation's folder can hold only once it has its `evaluation.json`."""

_SEED = "(0|-?[1-9][0-9]{0,18})"
_manifest_cache: dict[str, pa.Table] = {}


class Evaluation:
    """Reads and writes one evaluation: what it froze, its evidence, its derived tables and its halts."""

    def __init__(self, folder: Folder, frozen_file: StoredFile, store_folder: Folder) -> None:
        document = frozen_file.document()
        check_format(document.get("format", 1), f"The evaluation at {folder}")
        self.folder = folder
        self.frozen = from_stored(Frozen, document)
        self.name = self.frozen.name
        self.digest = frozen_file.digest
        self.store_folder = store_folder
        self._ledger_outside = store_folder / "ledgers" / self.digest
        self._documents = Documents(folder, folder / "ledger", self._ledger_outside)
        self.intake = IntakeState(self._documents, self.delivered)

    def lock(self, purpose: str) -> AbstractContextManager[None]:
        """Return a lock that keeps other runs of this evaluation from doing the same work meanwhile."""
        return self.folder.lock(purpose)

    def refuse_if_pruned(self) -> None:
        """Raise InputError if it was pruned since it was opened. If not, no earlier read has met a prune."""
        Tombstones(self.store_folder).refuse(self.name)

    def stamp(self) -> str:
        """Return a text that is another after any change to the files that its decision rests on."""
        return self.folder.stamp() + self._ledger_outside.stamp()

    # The manifest and the JSON documents

    def manifest(self) -> pa.Table:
        """Return the frozen manifest. Every step of every seed needs it, so the last one is cached."""
        table = _manifest_cache.get(self.frozen.manifest_file)
        if table is None:
            table = cache_manifest(self.frozen.manifest_file, self.manifest_file().table(Manifest))
        return table

    def manifest_part(self, probe_ids: Iterable[str]) -> pa.Table:
        """Return the rows of the manifest that have these ids, without holding every payload in memory."""
        if (cached := _manifest_cache.get(self.frozen.manifest_file)) is not None:
            return cached.filter(is_in(cached["probe_id"], probe_ids))
        file = self.manifest_file()
        is_wanted = is_in(file.table(Manifest, ["probe_id"])["probe_id"], probe_ids)
        return file.rows(Manifest, np.flatnonzero(np.asarray(is_wanted)))

    def manifest_file(self, origin: Origin | None = None) -> StoredFile:
        """Read the evaluation's manifest, or its copy of an origin's."""
        return read_by_digest(self.folder / "manifest", (origin or self.frozen).manifest_file)

    def baseline_trials(self) -> pa.Table | None:
        """Read the evaluation's copy of its baseline's trials, if it has a baseline."""
        baseline = self.frozen.grounds.baseline
        if baseline is None:
            return None
        return read_by_digest(self.folder / "baseline", baseline.trials_file).table(BaselineTrials)

    def origins(self) -> list[Origin]:
        """Return the earlier evaluations that a rejudge's evidence came through."""
        return [from_stored(Origin, fields) for fields in self.frozen.origins]

    def document(self, name: str) -> dict[str, Any] | None:
        """Return the content of `NAME.json`, or None if it was never written."""
        return self._documents.read(name)

    def write_document(self, name: str, document: Mapping[str, Any]) -> None:
        self._documents.write(name, document)

    def launch(self) -> Launch:
        """Return how the evaluation was last started."""
        document = self.document("launch")
        if document is None:
            raise StoreError(
                f"{self.name} was never fully created. Materialize its manifest, or run it again."
            )
        return from_stored(Launch, document)

    def write_launch(self, launch: Launch) -> None:
        self.write_document("launch", asdict(launch))

    def notes(self) -> list[str]:
        """Return the notes that the source has given about itself."""
        # A halt must be shown whatever else is damaged, and no rule reads a note.
        with suppress(DamagedError):
            if document := self.document("notes"):
                return list(document["notes"])
        return self.frozen.notes

    def model(self) -> str | None:
        """Return the model that the source's logs name. A source that was empty at first names it later."""
        return self.frozen.model or (self.document("notes") or {}).get("model")

    # The seeds and their evidence

    def seeds(self) -> list[int]:
        """Return the gate set: the seeds that the gate waits for. Any trace of a seed keeps it in the set."""
        seeds = set(self.frozen.seeds)
        for folder in (self._ledger_outside, *(self.folder / name for name in _PER_SEED_FOLDERS)):
            for name in folder.names(rf"{_SEED}(\.parquet)?"):
                seeds.add(int(name.removesuffix(".parquet")))
        return sorted(seeds)

    def add_seeds(self, seeds: Iterable[int]) -> None:
        """Add seeds to the gate set. None can ever be taken out."""
        known = set(self.seeds())
        new = set(seeds) - known
        check_seed_count(len(known) + len(new))
        for seed in sorted(new):
            self.delivered(seed).add_to_gate_set()

    def delivered(self, seed: int) -> SeedEvidence:
        """Return the seed's evidence as it is now, to read or to add to."""
        return SeedEvidence(self.folder / DeliveredPayloads.name / seed, self._ledger(seed))

    def evidence(self, seed: int, columns: Sequence[str] | None = None) -> pa.Table:
        """Read the seed's `delivered_payloads`."""
        return self.delivered(seed).table(columns)

    def add_source(self, staging: Staging, fingerprint: str) -> None:
        """Add a source's staged records to the evidence, and then mark the intake as finished."""
        self.add_seeds(staging.seeds())

        def add_seed(seed: int) -> None:
            evidence = self.delivered(seed).surviving()
            for file in staging.take_files(seed):
                evidence.add(file, from_source=True)

        two_at_a_time(add_seed, staging.seeds())  # one writes while the other waits for the disk
        self.intake.finish(fingerprint, staging.seeds())

    @contextmanager
    def journal(self, seed: int) -> Iterator[Journal]:
        """Open a live run's journal, and settle it when the block ends. After a kill, the next run does."""
        with self.lock(f"seed-{seed}"):
            try:
                with closing(Journal(self._journal_folder(seed), self._ledger(seed))) as journal:
                    yield journal
            finally:
                self.settle_journal(seed)

    def has_journal(self, seed: int) -> bool:
        """True if a live run, running or killed, has trials that are not in the seed's evidence yet."""
        return bool(journal_files(self._journal_folder(seed)))

    def settle_journal(self, seed: int) -> None:
        """Move the journal's records into the seed's evidence. If this is cut short, it can be repeated."""
        folder = self._journal_folder(seed)
        with self.lock(f"seed-{seed}"):
            check_journal(folder, self._ledger(seed))
            names = journal_files(folder)
            if records := read_journal(folder, names):
                self.delivered(seed).add(encode_table(DeliveredPayloads, records_table(records)))
            remove_journal(folder, self._ledger(seed), names)

    def refuse_if_trials_are_lost(self, seeds: Iterable[int] | None = None) -> None:
        """Raise DamagedError if a trial that was once stored is gone. The default is to check every seed."""
        if seeds is None:
            seeds = self.seeds()
        for seed in seeds:
            check_journal(self._journal_folder(seed), self._ledger(seed))
            if lost := self.delivered(seed).lost_files():
                raise DamagedError(
                    f"{self.folder / DeliveredPayloads.name / seed / lost[0]} is lost. Restore it from a "
                    "backup, or start a new evaluation. Running again on its source may bring it back, "
                    "but not if the seed was read in several pieces since the backup."
                )
        self.refuse_if_pruned()  # a prune deletes the ledgers too

    def _journal_folder(self, seed: int) -> Folder:
        return self.folder / "journal" / seed

    def _ledger(self, seed: int) -> SeedLedger:
        return SeedLedger(self.folder / "ledger" / seed, self._ledger_outside / seed)

    # The derived tables. Each names the digests of its inputs, so that a stale one is never used.

    def inputs(self, evidence: SeedEvidence) -> dict[str, str]:
        """Return the digests that every table derived from this evidence must name as its inputs."""
        return {"evaluation": self.digest, DeliveredPayloads.name: evidence.digest}

    def write_table(
        self, schema: type[TableModel], seed: int, table: pa.Table, inputs: Mapping[str, str]
    ) -> str:
        """Validate one seed's derived table, store it in place of any older one, and return its checksum."""
        file = encode_table(schema, table, {**inputs, "table": f"{schema.name}/{seed}"})
        (self.folder / schema.name).write(f"{seed}.parquet", file.content, durable=False)
        return file.digest

    def table(self, schema: type[TableModel], seed: int, columns: Sequence[str] | None = None) -> pa.Table:
        """Read one seed's derived table. Raise StaleError if it is absent or older than the evidence."""
        return self.table_file(schema, seed).table(schema, columns)

    def table_file(
        self, schema: type[TableModel], seed: int, inputs: Mapping[str, str] | None = None
    ) -> StoredFile:
        """Read a derived table's file. Raise StaleError unless it was made from these inputs.

        The default is the seed's evidence as it is now.
        """
        inputs = inputs or self.inputs(self.delivered(seed))
        wanted = {**inputs, "table": f"{schema.name}/{seed}"}
        file = read_checked(self.folder / schema.name, f"{seed}.parquet")
        if file is None:
            raise StaleError(f"Seed {seed}: `{schema.name}` has not been made.")
        if not wanted.items() <= file.inputs().items():
            raise StaleError(f"Seed {seed}: `{schema.name}` is older than the evidence.")
        return file

    # The halts. A halt is a file that nothing removes, and that every later step looks for.

    def halt(self, seed: int, findings: Mapping[str, Any]) -> None:
        """Halt the evaluation for good, and remove its pass rates. A seed's first findings are kept."""
        (self.folder / "halts").create(f"{seed}.json", encode_document(findings).content)
        self._remove_pass_rates()

    def is_halted(self) -> bool:
        return bool(self._halt_files())

    def refuse_if_halted(self) -> None:
        """Raise HaltedError if there is a halt, after removing any pass rates that were written since."""
        if self.is_halted():
            self._remove_pass_rates()
            raise HaltedError(f"{self.name} is halted for good. Fix the harness, and start a new evaluation.")

    def halts(self) -> Iterator[dict[str, Any]]:
        """Yield each halt's findings. A damaged file yields nothing, and still halts the evaluation."""
        for name in self._halt_files():
            with suppress(StoreError):
                if file := read_checked(self.folder / "halts", name):
                    yield file.document()

    def _remove_pass_rates(self) -> None:
        """Remove the cells, and any stored decision but a halt. A halted evaluation reports no rates."""
        self.folder.remove_or_warn(Cells.name)
        with suppress(StoreError):
            stored = self.document("decision") or {}
            if stored.get("decision") in (None, "halt"):
                return
        self.folder.remove_or_warn("decision.json")

    def _halt_files(self) -> list[str]:
        """Return the files that are named as halts, or that hold one, since a sync tool may rename them."""
        folder = self.folder / "halts"
        return [
            name
            for name in folder.names()
            if re.fullmatch(rf"{_SEED}\.json", name) or _holds_halt(folder, name)
        ]


def cache_manifest(digest: str, table: pa.Table) -> pa.Table:
    """Keep the table of the manifest file that has this checksum, in place of any other, and return it."""
    table = table.combine_chunks()
    _manifest_cache.clear()
    _manifest_cache[digest] = table
    return table


def _holds_halt(folder: Folder, name: str) -> bool:
    with suppress(StoreError, ValueError):
        if file := read_checked(folder, name):
            document = file.document()
            return "scrub" in document and "decision" not in document
    return False
