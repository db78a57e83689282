"""How work deep in a Dagster step tells a terminal what it is doing, without knowing of either."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class Listener:
    """Hears nothing but warnings. The CLI replaces it with one that draws."""

    def step(self, label: str, done: int = 0, total: int | None = None) -> None:
        """Work on `label` has reached `done`. Called often, so it must be cheap."""

    def say(self, message: str) -> None:
        """Something that the user should read once."""
        logging.getLogger("litmus_pipeline").warning(message)


_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def listener() -> Listener:
    return _listener.get() or Listener()


@contextmanager
def listening(new: Listener) -> Iterator[None]:
    token = _listener.set(new)
    try:
        yield
    finally:
        _listener.reset(token)
