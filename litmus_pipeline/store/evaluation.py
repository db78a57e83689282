"""One evaluation's folder. docs/store.md draws it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import asdict
from typing import Any

import pyarrow as pa

from litmus_pipeline.model.errors import HaltedError, StaleError, StoreError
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
    damaged,
    encode_document,
    encode_table,
    load,
    load_exactly,
)
from litmus_pipeline.store.evidence import SeedEvidence
from litmus_pipeline.store.folder import Folder
from litmus_pipeline.store.journal import Journal, read_journal
from litmus_pipeline.store.locks import lock
from litmus_pipeline.store.spool import Spool, check_seed_count
from litmus_pipeline.store.terms import Frozen, Launch

DERIVED = (VERIFIED_TRIALS, SCRUB_RATES, QUARANTINE, CELLS)
"""The tables that are made from a seed's evidence, and can be made again."""

_last_manifest: dict[str, pa.Table] = {}


class Evaluation:
    def __init__(self, folder: Folder, terms: StoredFile) -> None:
        self.folder = folder
        self.frozen = Frozen(**terms.document())
        self.name = self.frozen.name
        self.digest = terms.digest

    def manifest_file(self) -> StoredFile:
        digest = self.frozen.manifest_file
        return load_exactly(self.folder / "manifest", f"{digest}.parquet", digest)

    def manifest(self) -> pa.Table:
        """Every step of every seed needs it, so the last one read is kept."""
        if (table := _last_manifest.get(self.frozen.manifest_file)) is None:
            _last_manifest.clear()
            table = self.manifest_file().table(MANIFEST).combine_chunks()
            _last_manifest[self.frozen.manifest_file] = table
        return table

    def document(self, name: str) -> dict[str, Any] | None:
        file = load(self.folder, f"{name}.json")
        return file.document() if file else None

    def write_document(self, name: str, document: Mapping[str, Any]) -> None:
        self.folder.write(f"{name}.json", encode_document(document).content)

    def launch(self) -> Launch:
        if (document := self.document("launch")) is None:
            raise StoreError(
                f"{self.name} was never fully created. Materialize its manifest, or run it again."
            )
        return Launch(**document)

    def remember(self, launch: Launch) -> None:
        self.write_document("launch", asdict(launch))

    def lock(self, purpose: str) -> AbstractContextManager[Any]:
        return lock(self.folder, purpose)

    def seeds(self) -> list[int]:
        """The gate set. Any trace of a seed keeps it there."""
        kinds = ("journal", "ledger", DELIVERED_PAYLOADS.name, *(schema.name for schema in DERIVED))
        seeds = set(self.frozen.seeds)
        for folder in (self.folder / kind for kind in kinds):
            for name in folder.names():
                try:
                    seeds.add(int(name.removesuffix(".parquet")))
                except ValueError:
                    raise damaged(folder, name, "does not belong to the store") from None
        return sorted(seeds)

    def add_seeds(self, seeds: Iterable[int]) -> None:
        known = set(self.seeds())
        new = set(seeds) - known
        check_seed_count(len(known) + len(new))
        for seed in sorted(new):
            self.delivered(seed).join()

    def delivered(self, seed: int) -> SeedEvidence:
        return SeedEvidence(self.folder, seed)

    def evidence(self, seed: int, columns: Sequence[str] | None = None) -> pa.Table:
        """The seed's `delivered_payloads`."""
        return self.delivered(seed).table(columns)

    def add_source(self, spool: Spool, fingerprint: str) -> None:
        check_seed_count(len({*self.seeds(), *spool.seeds()}))
        self.write_document("intake", {"fingerprint": None})
        self.add_seeds(spool.seeds())
        for seed in spool.seeds():
            evidence = self.delivered(seed)
            for file in spool.files(seed):
                evidence.add(file)
        self.write_document("intake", {"fingerprint": fingerprint})

    def last_intake(self) -> str | None:
        """The fingerprint of the source when it was last added whole."""
        return (self.document("intake") or {}).get("fingerprint")

    def intake_was_cut_short(self) -> bool:
        """Whether only part of a source is in the store. The other part may hold the failures."""
        return self.document("intake") == {"fingerprint": None}

    @contextmanager
    def journal(self, seed: int) -> Iterator[Journal]:
        """Its records join the seed's evidence when the block ends or, after a kill, in the next run."""
        with self.lock(f"seed-{seed}"):
            try:
                with closing(Journal(self.folder / "journal" / seed)) as journal:
                    yield journal
            finally:
                self.settle_journal(seed)

    def has_journal(self, seed: int) -> bool:
        return bool((self.folder / "journal" / seed).names())

    def settle_journal(self, seed: int) -> None:
        folder = self.folder / "journal" / seed
        with self.lock(f"seed-{seed}"):
            names = folder.names()
            if records := [record for name in names for record in read_journal(folder, name)]:
                self.delivered(seed).add(encode_table(DELIVERED_PAYLOADS, records_table(records)))
            for name in names:
                folder.remove(name)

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
        return bool((self.folder / "halts").names())

    def refuse_if_halted(self) -> None:
        if self.is_halted():
            self.remove_rates()
            raise HaltedError(f"{self.name} is halted for good. Fix the harness, and start a new evaluation.")

    def halt(self, seed: int, findings: Mapping[str, Any]) -> None:
        (self.folder / "halts").create(f"{seed}.json", encode_document(findings).content)
        self.remove_rates()

    def halts(self) -> Iterator[dict[str, Any]]:
        """What each halt found. One that is damaged says nothing, and still halts."""
        for name in (self.folder / "halts").names():
            with suppress(StoreError):
                if file := load(self.folder / "halts", name):
                    yield file.document()

    def remove_rates(self) -> None:
        self.folder.remove(CELLS.name)
        with suppress(StoreError):
            if (self.document("decision") or {}).get("decision") in (None, "halt"):
                return
        self.folder.remove("decision.json")
