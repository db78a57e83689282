"""Where a live run writes each trial as it finishes, so that a killed run loses none."""

import json
import os
import time
from typing import BinaryIO
from uuid import uuid4

from litmus_pipeline.model.errors import StoreError
from litmus_pipeline.model.record import Record
from litmus_pipeline.store.checksummed import damaged
from litmus_pipeline.store.folder import Folder

_SYNC_SECONDS = 1.0


class Journal:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._stream: BinaryIO | None = None
        self._synced = 0.0

    def add(self, record: Record) -> None:
        """Once this returns, the record outlasts the process."""
        fields = {name: value for name, value in vars(record).items() if value is not None}
        line = json.dumps(fields).encode() + b"\n"
        if not self._folder.local:
            self._folder.write(_new_name(), line)
            return
        try:
            if self._stream is None:
                self._folder.local.mkdir(parents=True, exist_ok=True)
                self._stream = (self._folder.local / _new_name()).open("xb", buffering=0)
            while line:
                line = line[self._stream.write(line) :]
            if time.monotonic() - self._synced > _SYNC_SECONDS:
                os.fsync(self._stream.fileno())
                self._synced = time.monotonic()
        except OSError as error:
            self.close()  # nothing may follow half a line
            raise StoreError(f"The store at {self._folder} cannot be written: {error.strerror}.") from error

    def close(self) -> None:
        if self._stream:
            self._stream.close()
            self._stream = None


def read_journal(folder: Folder, name: str) -> list[Record]:
    """A last line with no end was never finished, so its trial was still in flight."""
    *lines, _unfinished = (folder.read(name) or b"").split(b"\n")
    try:
        return [Record(**json.loads(line)) for line in lines]
    except (ValueError, TypeError) as error:
        raise damaged(folder, name, "has a broken line") from error


def _new_name() -> str:
    return f"{time.time_ns()}-{uuid4().hex[:8]}.jsonl"
