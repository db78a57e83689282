"""The journal, where a live run writes each trial as it finishes, so that a killed run loses none.

When the run ends, `Evaluation.settle_journal` moves the journal's records into the seed's evidence. If the
run is killed, the journal stays, and the gate cannot admit while it does. A resumed run settles it first,
and then sends only the trials that the evidence still needs. A last line with no line end is a trial that
was still in flight: it is dropped, and that trial is sent again.

The seed's ledger counts the lines that are safely on disk. If fewer are found, finished trials were lost.
The evaluation is then damaged, and nothing is sent again, since a lost failure might come back as a pass.

On disk a run's lines are one file, `RUN.jsonl`. S3 cannot append, so there each line is `RUN.NUMBER.jsonl`.
"""

import json
import os
import time
from collections import Counter
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

from litmus_pipeline.files.json_lines import finished_lines
from litmus_pipeline.model.errors import StoreError
from litmus_pipeline.model.schemas import Record
from litmus_pipeline.store.checksummed import damage_error, from_stored
from litmus_pipeline.store.folder import Folder
from litmus_pipeline.store.ledger import SeedLedger

_SYNC_SECONDS = 1.0
_RUN = r"[0-9]+-[0-9a-f]{8}"

_WRITTEN = "journal-"
"""With a run's id, the ledger entry that holds how many lines the run has made durable."""

_SETTLED = "settled-"
"""With a run's id, the ledger entry that says that the run's records have joined the evidence."""


class Journal:
    """Writes one live run's records for one seed."""

    def __init__(self, folder: Folder, ledger: SeedLedger | None = None) -> None:
        self._folder = folder
        self._ledger = ledger
        self._stream: BinaryIO | None = None
        self._start_run()

    @property
    def is_quick(self) -> bool:
        """True if a record that is added now only goes to the operating system, with no wait for a sync."""
        return self._stream is not None and time.monotonic() - self._synced_at < _SYNC_SECONDS

    def add(self, record: Record) -> None:
        """Write the record. Once this returns, it outlasts the process."""
        fields = {name: value for name, value in vars(record).items() if value is not None}
        line = json.dumps(fields).encode() + b"\n"
        if self._folder.local:
            is_durable = self._append(self._folder.local, line)
        else:
            self._folder.write(f"{self._run}.{self._line_count:09}.jsonl", line)
            is_durable = True
        self._line_count += 1
        if is_durable and self._ledger:
            self._ledger.write(_WRITTEN + self._run, str(self._line_count).encode())

    def close(self) -> None:
        """Close the file. A record that is added later goes to a new one."""
        if self._stream:
            self._stream.close()
            self._stream = None
        self._start_run()

    def _start_run(self) -> None:
        self._run = f"{time.time_ns()}-{uuid4().hex[:8]}"
        self._line_count = 0
        self._synced_at = 0.0

    def _append(self, folder: Path, line: bytes) -> bool:
        """Append a line, and return whether it was synced: the first is, and then about one a second."""
        try:
            if self._stream is None:
                folder.mkdir(parents=True, exist_ok=True)
                self._stream = (folder / f"{self._run}.jsonl").open("xb", buffering=0)
            while line:  # an unbuffered write may take only part of it
                written = self._stream.write(line)
                line = line[written:]
            if self._line_count and self.is_quick:
                return False
            os.fsync(self._stream.fileno())
        except OSError as error:
            self.close()  # nothing may follow half a line
            raise StoreError(f"The store at {self._folder} cannot be written: {error.strerror}.") from error
        self._synced_at = time.monotonic()
        return True


def journal_files(folder: Folder) -> list[str]:
    """Return the names of the files in a seed's journal, oldest first."""
    return folder.names(rf"{_RUN}(\.[0-9]+)?\.jsonl")


def read_journal(folder: Folder, names: list[str]) -> list[Record]:
    """Return the finished records in these files. A broken line is damage, and is never skipped."""
    records = []
    for name in names:
        try:
            records += [from_stored(Record, json.loads(line)) for line in _read_lines(folder, name)]
        except (ValueError, TypeError) as error:
            raise damage_error(folder, name, "has a broken line") from error
    return records


def check_journal(folder: Folder, ledger: SeedLedger) -> None:
    """Raise DamagedError if lines that the ledger counts are neither in the journal nor in the evidence."""
    expected = {run: ledger.count(_WRITTEN + run) for run in _unsettled_runs(ledger)}
    if not expected:
        return
    found = Counter[str]()
    for name in journal_files(folder):
        found[_run_of(name)] += len(_read_lines(folder, name)) if folder.local else 1
    for run in sorted(expected.keys() & _unsettled_runs(ledger)):  # another process may have settled one
        if found[run] < expected[run]:
            raise damage_error(folder, f"{run}.jsonl", "held finished trials, and is lost or cut short")


def remove_journal(folder: Folder, ledger: SeedLedger, names: list[str]) -> None:
    """Remove files whose records have joined the evidence. The ledger is told first, so it sees no loss."""
    for run in set(map(_run_of, names)):
        ledger.write(_SETTLED + run)
    folder.remove(*names)


def _read_lines(folder: Folder, name: str) -> list[bytes]:
    return finished_lines(folder.read(name) or b"")


def _unsettled_runs(ledger: SeedLedger) -> set[str]:
    entries = ledger.entries(f"({_WRITTEN}|{_SETTLED}){_RUN}")
    runs = {entry.partition("-")[2] for entry in entries}
    return {run for run in runs if _SETTLED + run not in entries}


def _run_of(name: str) -> str:
    return name.partition(".")[0]
