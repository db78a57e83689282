"""One evaluation's folder. docs/store.md draws it."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import asdict
from typing import Any

import pyarrow as pa

from litmus_pipeline.model.errors import DamagedError, HaltedError, StaleError, StoreError
from litmus_pipeline.model.record import records_table
from litmus_pipeline.model.schemas import (
    CELLS,
    DELIVERED_PAYLOADS,
    MANIFEST,
    QUARANTINE,
    SCRUB_RATES,
    VERIFIED_TRIALS,
)
from litmus_pipeline.model.table_schema import TableSchema
from litmus_pipeline.store.checksummed import (
    StoredFile,
    encode_document,
    encode_table,
    load,
    load_exactly,
)
from litmus_pipeline.store.documents import Documents
from litmus_pipeline.store.evidence import SeedEvidence
from litmus_pipeline.store.folder import Folder
from litmus_pipeline.store.frozen import Frozen, Launch, Origin
from litmus_pipeline.store.journal import Journal, check_journal, journal_files, read_journal, remove_journal
from litmus_pipeline.store.ledger import SeedLedger
from litmus_pipeline.store.locks import lock
from litmus_pipeline.store.staging import Staging, check_seed_count
from litmus_pipeline.store.versions import check_format, from_stored

DERIVED = (VERIFIED_TRIALS, SCRUB_RATES, QUARANTINE, CELLS)
"""The tables that are made from a seed's evidence, and can be made again."""

_BY_SEED = ("journal", "ledger", DELIVERED_PAYLOADS.name, *(schema.name for schema in DERIVED))
LATER_FILES = frozenset({*_BY_SEED, "halts", "launch.json", "intake.json", "decision.json"})
"""What an evaluation's folder can hold only once it has its `evaluation.json`."""

_SEED = "(0|-?[1-9][0-9]{0,18})"
_last_manifest: dict[str, pa.Table] = {}


class Evaluation:
    def __init__(self, folder: Folder, terms: StoredFile, ledger_copy: Folder) -> None:
        self.folder, self._ledger_copy = folder, ledger_copy
        self._documents = Documents(folder, folder / "ledger", ledger_copy)
        document = terms.document()
        check_format(document.get("format", 1), f"The evaluation at {folder}")
        self.frozen = from_stored(Frozen, document)
        self.name = self.frozen.name
        self.digest = terms.digest

    def origins(self) -> list[Origin]:
        return [from_stored(Origin, fields) for fields in self.frozen.origins]

    def manifest_file(self, origin: Origin | None = None) -> StoredFile:
        """The evaluation's manifest, or its copy of an origin's."""
        digest = (origin or self.frozen).manifest_file
        return load_exactly(self.folder / "manifest", f"{digest}.parquet", digest)

    def manifest(self) -> pa.Table:
        """Every step of every seed needs it, so the last one read is kept."""
        if (table := _last_manifest.get(self.frozen.manifest_file)) is None:
            _last_manifest.clear()
            table = self.manifest_file().table(MANIFEST).combine_chunks()
            _last_manifest[self.frozen.manifest_file] = table
        return table

    def document(self, name: str) -> dict[str, Any] | None:
        return self._documents.read(name)

    def write_document(self, name: str, document: Mapping[str, Any]) -> None:
        self._documents.write(name, document)

    def launch(self) -> Launch:
        if (document := self.document("launch")) is None:
            raise StoreError(
                f"{self.name} was never fully created. Materialize its manifest, or run it again."
            )
        return from_stored(Launch, document)

    def remember(self, launch: Launch) -> None:
        self.write_document("launch", asdict(launch))

    def notes(self) -> list[str]:
        """Return the notes that the source gave about itself when it was last read."""
        # A halt must be shown whatever else is damaged, and no rule reads a note.
        with suppress(DamagedError):
            if document := self.document("notes"):
                return list(document["notes"])
        return self.frozen.notes

    def model(self) -> str | None:
        """Return the model that the source's logs name. A source that was empty at first names it later."""
        return self.frozen.model or (self.document("notes") or {}).get("model")

    def lock(self, purpose: str) -> AbstractContextManager[Any]:
        return lock(self.folder, purpose)

    def seeds(self) -> list[int]:
        """The gate set. Any trace of a seed keeps it there."""
        folders = [self._ledger_copy, *(self.folder / kind for kind in _BY_SEED)]
        names = (name for folder in folders for name in folder.names(rf"{_SEED}(\.parquet)?"))
        return sorted({*self.frozen.seeds, *(int(name.removesuffix(".parquet")) for name in names)})

    def add_seeds(self, seeds: Iterable[int]) -> None:
        known = set(self.seeds())
        new = set(seeds) - known
        check_seed_count(len(known) + len(new))
        for seed in sorted(new):
            self.delivered(seed).join()

    def delivered(self, seed: int) -> SeedEvidence:
        return SeedEvidence(self.folder / DELIVERED_PAYLOADS.name / seed, self._ledger(seed))

    def evidence(self, seed: int, columns: Sequence[str] | None = None) -> pa.Table:
        """The seed's `delivered_payloads`."""
        return self.delivered(seed).table(columns)

    def begin_intake(self) -> None:
        """Keep the gate from admitting until `add_source` has stored a whole source."""
        self.write_document("intake", {"fingerprint": None})

    def add_source(self, spool: Staging, fingerprint: str) -> None:
        check_seed_count(len({*self.seeds(), *spool.seeds()}))
        self.add_seeds(spool.seeds())
        for seed in spool.seeds():
            evidence = self.delivered(seed).surviving()
            for file in spool.files(seed):
                evidence.add(file, from_source=True)
        self.finish_intake(fingerprint, spool.seeds())

    def finish_intake(self, fingerprint: str, seeds: Iterable[int]) -> None:
        """Record that these seeds' files hold the whole source."""
        parts = {seed: self.delivered(seed).surviving().parts for seed in seeds}
        self.write_document("intake", {"fingerprint": fingerprint, "parts": parts})

    def last_intake(self) -> str | None:
        """The fingerprint of the source when it was last added whole."""
        return (self.document("intake") or {}).get("fingerprint")

    def intake_is_of_format_1(self) -> bool:
        """Whether the last intake did not list its files, so that it cannot show their loss."""
        return "parts" not in (self.document("intake") or {})

    def holds_source(self, fingerprint: str, seed: int | None = None) -> bool:
        """Whether this source was added whole, and the files of one seed, or of all, are still there."""
        intake = self.document("intake") or {}
        if intake.get("fingerprint") != fingerprint or "parts" not in intake:
            return False
        return all(
            set(parts) <= set(self.delivered(int(key)).surviving().parts)
            for key, parts in intake["parts"].items()
            if seed in (None, int(key))
        )

    def intake_was_cut_short(self) -> bool:
        """Whether the source could not be read or stored to its end. The rest may hold the failures."""
        return self.document("intake") == {"fingerprint": None}

    @contextmanager
    def journal(self, seed: int) -> Iterator[Journal]:
        """Its records join the seed's evidence when the block ends or, after a kill, in the next run."""
        with self.lock(f"seed-{seed}"):
            try:
                with closing(Journal(self.folder / "journal" / seed, self._ledger(seed))) as journal:
                    yield journal
            finally:
                self.settle_journal(seed)

    def has_journal(self, seed: int) -> bool:
        return bool(journal_files(self.folder / "journal" / seed))

    def settle_journal(self, seed: int) -> None:
        folder = self.folder / "journal" / seed
        with self.lock(f"seed-{seed}"):
            check_journal(folder, self._ledger(seed))
            names = journal_files(folder)
            if records := [record for name in names for record in read_journal(folder, name)]:
                self.delivered(seed).add(encode_table(DELIVERED_PAYLOADS, records_table(records)))
            remove_journal(folder, self._ledger(seed), names)

    def refuse_if_trials_are_lost(self, seeds: Iterable[int] | None = None) -> None:
        """Raise DamagedError if a trial that was once stored is gone. The default is to check every seed."""
        for seed in self.seeds() if seeds is None else seeds:
            check_journal(self.folder / "journal" / seed, self._ledger(seed))
            if lost := self.delivered(seed).lost():
                raise DamagedError(
                    f"{self.folder / DELIVERED_PAYLOADS.name / seed / lost[0]} is lost. Restore it from a "
                    "backup, or start a new evaluation. Running again on its source may bring it back, "
                    "but not if the seed was read in several pieces since the backup."
                )

    def inputs(self, evidence: SeedEvidence) -> dict[str, str]:
        """What every derived table of that seed must have been made from."""
        return {"evaluation": self.digest, DELIVERED_PAYLOADS.name: evidence.digest}

    def write_table(self, schema: TableSchema, seed: int, table: pa.Table, inputs: Mapping[str, str]) -> None:
        file = encode_table(schema, table, {**inputs, "table": f"{schema.name}/{seed}"})
        (self.folder / schema.name).write(f"{seed}.parquet", file.content, durable=False)

    def table_file(
        self, schema: TableSchema, seed: int, inputs: Mapping[str, str] | None = None
    ) -> StoredFile:
        """A derived table, if it was made from these inputs: by default, the seed's evidence as it is now."""
        wanted = {**(inputs or self.inputs(self.delivered(seed))), "table": f"{schema.name}/{seed}"}
        file = load(self.folder / schema.name, f"{seed}.parquet")
        if file is None or not wanted.items() <= file.inputs().items():
            state = "is older than the evidence" if file else "has not been made"
            raise StaleError(f"Seed {seed}: `{schema.name}` {state}.")
        return file

    def table(self, schema: TableSchema, seed: int, columns: Sequence[str] | None = None) -> pa.Table:
        """A derived table that is up to date."""
        return self.table_file(schema, seed).table(schema, columns)

    def is_halted(self) -> bool:
        return bool(self._halt_files())

    def refuse_if_halted(self) -> None:
        if self.is_halted():
            self.remove_rates()
            raise HaltedError(f"{self.name} is halted for good. Fix the harness, and start a new evaluation.")

    def halt(self, seed: int, findings: Mapping[str, Any]) -> None:
        (self.folder / "halts").create(f"{seed}.json", encode_document(findings).content)
        self.remove_rates()

    def halts(self) -> Iterator[dict[str, Any]]:
        """What each halt found. One that is damaged says nothing, and still halts."""
        for name in self._halt_files():
            with suppress(StoreError):
                if file := load(self.folder / "halts", name):
                    yield file.document()

    def remove_rates(self) -> None:
        self.folder.remove(CELLS.name)
        with suppress(StoreError):
            if (self.document("decision") or {}).get("decision") in (None, "halt"):
                return
        self.folder.remove("decision.json")

    def _ledger(self, seed: int) -> SeedLedger:
        return SeedLedger(self.folder / "ledger" / seed, self._ledger_copy / seed)

    def _halt_files(self) -> list[str]:
        """Each file that is named as a halt, and each that holds one, since a sync tool may rename it."""
        folder = self.folder / "halts"
        return [
            name
            for name in folder.names()
            if re.fullmatch(rf"{_SEED}\.json", name) or _holds_halt(folder, name)
        ]


def _holds_halt(folder: Folder, name: str) -> bool:
    with suppress(StoreError, ValueError):
        document = file.document() if (file := load(folder, name)) else {}
        return "scrub" in document and "decision" not in document
    return False
