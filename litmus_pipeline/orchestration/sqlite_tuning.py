"""Sparing a command the waits for the disk that Dagster's SQLite files would cause at each event.

Only speed depends on this, and it leaves any other database alone. The evidence is in the store, not here.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from threading import Lock

import sqlalchemy

_MOST_HELD = 4
"""Each run has a file of its own, and a command may make thousands of runs."""


@contextmanager
def waiting_less_for_the_disk(folder: Path) -> Iterator[None]:
    """Have the SQLite files in this folder wait for the disk only at checkpoints, and make few of those.

    Dagster's files have a write-ahead log, so a power cut can then lose the last events and damage nothing.
    """
    idle = _IdleConnections()

    def prepare(connection: sqlalchemy.Connection) -> None:
        url = connection.engine.url
        file = Path(url.database or "")
        if url.get_backend_name() == "sqlite" and file.is_relative_to(folder):
            idle.hold(file)
            connection.exec_driver_sql("PRAGMA synchronous=NORMAL")
            connection.rollback()  # SQLAlchemy took that for the start of a transaction

    with closing(idle):
        sqlalchemy.event.listen(sqlalchemy.Engine, "engine_connect", prepare)
        try:
            yield
        finally:
            sqlalchemy.event.remove(sqlalchemy.Engine, "engine_connect", prepare)


class _IdleConnections:
    """Keeps the files that were used last open.

    Dagster connects anew for each event, and SQLite makes a checkpoint whenever its last connection closes.
    """

    def __init__(self) -> None:
        self._held: dict[Path, sqlite3.Connection] = {}
        """The one that was used last comes last."""
        self._lock = Lock()

    def hold(self, file: Path) -> None:
        with self._lock, suppress(sqlite3.Error):
            if file in self._held:
                self._held[file] = self._held.pop(file)
                return
            if len(self._held) == _MOST_HELD:
                self._held.pop(next(iter(self._held))).close()
            connection = self._held[file] = sqlite3.connect(file, timeout=0, check_same_thread=False)
            connection.execute("PRAGMA journal_mode=WAL").fetchall()  # Dagster would, after making its tables
            connection.execute("PRAGMA schema_version").fetchall()  # the first read opens the log

    def close(self) -> None:
        with self._lock:
            while self._held:
                self._held.popitem()[1].close()
