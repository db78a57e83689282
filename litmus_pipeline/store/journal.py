"""Where a live run writes each trial as it finishes, so that a killed run loses none.

A run's lines are one file on disk, and a file each on S3. The seed's ledger counts those that are durable.
"""

import json
import os
import time
from collections import Counter
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

from litmus_pipeline.model.errors import StoreError
from litmus_pipeline.model.record import Record
from litmus_pipeline.store.checksummed import damaged
from litmus_pipeline.store.folder import Folder
from litmus_pipeline.store.ledger import SeedLedger
from litmus_pipeline.store.versions import from_stored

_SYNC_SECONDS = 1.0
_RUN = r"[0-9]+-[0-9a-f]{8}"
_WRITTEN, _SETTLED = "journal-", "settled-"


class Journal:
    def __init__(self, folder: Folder, ledger: SeedLedger | None = None) -> None:
        self._folder, self._ledger = folder, ledger
        self._stream: BinaryIO | None = None
        self._start()

    def add(self, record: Record) -> None:
        """Once this returns, the record outlasts the process."""
        fields = {name: value for name, value in vars(record).items() if value is not None}
        line = json.dumps(fields).encode() + b"\n"
        if self._folder.local:
            is_durable = self._append(self._folder.local, line)
        else:
            self._folder.write(f"{self._run}.{self._lines:09}.jsonl", line)
            is_durable = True
        self._lines += 1
        if is_durable and self._ledger:
            self._ledger.write(_WRITTEN + self._run, str(self._lines).encode())

    def close(self) -> None:
        if self._stream:
            self._stream.close()
            self._stream = None
        self._start()

    def _start(self) -> None:
        self._run, self._lines, self._synced = f"{time.time_ns()}-{uuid4().hex[:8]}", 0, 0.0

    def _append(self, folder: Path, line: bytes) -> bool:
        """Returns whether the file was synced: for its first line, and then about once a second."""
        try:
            if self._stream is None:
                folder.mkdir(parents=True, exist_ok=True)
                self._stream = (folder / f"{self._run}.jsonl").open("xb", buffering=0)
            while line:
                line = line[self._stream.write(line) :]
            if self._lines and time.monotonic() - self._synced < _SYNC_SECONDS:
                return False
            os.fsync(self._stream.fileno())
        except OSError as error:
            self.close()  # nothing may follow half a line
            raise StoreError(f"The store at {self._folder} cannot be written: {error.strerror}.") from error
        self._synced = time.monotonic()
        return True


def journal_files(folder: Folder) -> list[str]:
    return folder.names(rf"{_RUN}(\.[0-9]+)?\.jsonl")


def read_journal(folder: Folder, name: str) -> list[Record]:
    try:
        return [from_stored(Record, json.loads(line)) for line in _finished_lines(folder, name)]
    except (ValueError, TypeError) as error:
        raise damaged(folder, name, "has a broken line") from error


def check_journal(folder: Folder, ledger: SeedLedger) -> None:
    """Raise DamagedError if lines that the ledger counts are neither in the journal nor in the evidence."""
    counted = {run: ledger.count(_WRITTEN + run) for run in _unsettled(ledger)}
    if not counted:
        return
    found = Counter[str]()
    for name in journal_files(folder):
        found[_run_of(name)] += len(_finished_lines(folder, name)) if folder.local else 1
    for run in sorted(counted.keys() & _unsettled(ledger)):  # another process may have settled it meanwhile
        if found[run] < counted[run]:
            raise damaged(folder, f"{run}.jsonl", "held finished trials, and is lost or cut short")


def remove_journal(folder: Folder, ledger: SeedLedger, names: list[str]) -> None:
    """Remove files whose records have joined the evidence."""
    for run in set(map(_run_of, names)):
        ledger.write(_SETTLED + run)
    for name in names:
        folder.remove(name)


def _finished_lines(folder: Folder, name: str) -> list[bytes]:
    """A last line with no end was never finished, so its trial was still in flight."""
    return (folder.read(name) or b"").split(b"\n")[:-1]


def _unsettled(ledger: SeedLedger) -> set[str]:
    entries = ledger.entries(f"({_WRITTEN}|{_SETTLED}){_RUN}")
    runs = {entry.partition("-")[2] for entry in entries}
    return {run for run in runs if _SETTLED + run not in entries}


def _run_of(name: str) -> str:
    return name.partition(".")[0]
