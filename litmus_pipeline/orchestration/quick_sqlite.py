"""Makes Dagster's SQLite storage quick enough for a command that should take seconds.

For every query it builds an engine, compiles the SQL and opens the file, and for every run it loads all of
its migrations twice. Here each is done once. The files stay as Dagster writes them, and a later Dagster
that no longer has these names is only slower.
"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import dagster._core.storage.sqlite_storage  # noqa: F401  (it imports the three modules below)
import sqlalchemy
from alembic.script import ScriptDirectory

_STORAGES = (
    "dagster._core.storage.runs.sqlite.sqlite_run_storage",
    "dagster._core.storage.event_log.sqlite.sqlite_event_log",
    "dagster._core.storage.schedules.sqlite.sqlite_schedule_storage",
)
_OPEN_FILES = 8
"""Each run has a file of its own."""


class _KeptPool(sqlalchemy.QueuePool):
    """Outlasts the `dispose` that follows each query."""

    def dispose(self) -> None:
        pass

    def recreate(self) -> "_KeptPool":
        return self


class _Engines:
    def __init__(self) -> None:
        self._by_url: dict[str, sqlalchemy.Engine] = {}

    def get(self, url: str, **_: Any) -> sqlalchemy.Engine:
        engine = self._by_url.pop(url, None) or _engine(url)
        self._by_url[url] = engine
        self.close(keep=_OPEN_FILES)
        return engine

    def close(self, keep: int = 0) -> None:
        for url in list(self._by_url)[: -keep or None]:
            if engine := self._by_url.pop(url, None):
                sqlalchemy.QueuePool.dispose(engine.pool)  # type: ignore[arg-type]


def _engine(url: str) -> sqlalchemy.Engine:
    engine = sqlalchemy.create_engine(url, poolclass=_KeptPool, connect_args={"timeout": 30})

    @sqlalchemy.event.listens_for(engine, "connect")
    def sync_at_checkpoints(connection: Any, _: Any) -> None:
        # A power cut may lose Dagster's last events, but no evidence, and corrupts nothing.
        connection.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL")

    return engine


class _Migrations:
    """Stands in for `ScriptDirectory`, where Dagster looks up the latest revision."""

    _loaded: dict[str | None, ScriptDirectory] = {}

    @classmethod
    def from_config(cls, config: Any) -> ScriptDirectory:
        location = config.get_main_option("script_location")
        return cls._loaded.setdefault(location, ScriptDirectory.from_config(config))


@contextmanager
def quick_sqlite() -> Iterator[None]:
    engines = _Engines()
    swaps: list[tuple[str, str, Any]] = [(module, "create_engine", engines.get) for module in _STORAGES]
    swaps += [
        (name, "ScriptDirectory", _Migrations) for name in ("dagster._core.storage.sql", "alembic.command")
    ]
    with ExitStack() as undo:
        undo.callback(engines.close)
        for name, attribute, replacement in swaps:
            if hasattr(module := sys.modules.get(name), attribute):
                undo.callback(setattr, module, attribute, getattr(module, attribute))
                setattr(module, attribute, replacement)
        yield
