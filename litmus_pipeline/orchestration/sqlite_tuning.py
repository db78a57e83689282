"""Sparing a command the waits for the disk that Dagster's SQLite files would cause at each event.

Only speed depends on this, and it leaves any other database alone. The evidence is in the store, not here.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import sqlalchemy

from litmus_pipeline.files import locations


@contextmanager
def syncing_at_checkpoints(home: Path) -> Iterator[None]:
    """Have the SQLite files in this folder wait for the disk at each checkpoint, and not at each commit.

    Dagster's files have a write-ahead log, so a power cut can then lose the last events and damage nothing.
    """

    def relax(connection: sqlalchemy.Connection) -> None:
        url = connection.engine.url
        if url.get_backend_name() == "sqlite" and Path(url.database or "").is_relative_to(home):
            connection.exec_driver_sql("PRAGMA synchronous=NORMAL")
            connection.rollback()  # SQLAlchemy took that for the start of a transaction

    sqlalchemy.event.listen(sqlalchemy.Engine, "engine_connect", relax)
    try:
        yield
    finally:
        sqlalchemy.event.remove(sqlalchemy.Engine, "engine_connect", relax)


@contextmanager
def keeping_databases_open(*names: str) -> Iterator[None]:
    """Hold an idle connection to each of these SQLite files of Dagster's history, if it exists.

    Dagster connects anew for each event, and SQLite makes a checkpoint whenever its last connection closes.
    """
    with ExitStack() as stack:
        for name in names:
            with suppress(sqlite3.Error):
                address = f"{(locations.dagster_home() / 'history' / name).as_uri()}?mode=rw"
                connection = stack.enter_context(closing(sqlite3.connect(address, uri=True, timeout=0)))
                connection.execute("PRAGMA schema_version").fetchall()  # the first read opens the log
        yield
