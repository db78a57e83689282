"""Progress and messages for the user. Code reports them, without knowing of Dagster or a terminal."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from litmus_pipeline.model.redaction import redacted


class Listener:
    """Receives progress and messages. This default only logs the messages; the CLI's also draws progress."""

    def step(self, label: str, done: int = 0, total: int | None = None) -> None:
        """Report that work on `label` has reached `done`. It is called often, so it must be cheap."""

    def say(self, message: str) -> None:
        """Show a message that the user should read once."""
        logging.getLogger("litmus_pipeline").warning(redacted(message))


_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def listener() -> Listener:
    """Return the listener of the current context."""
    return _listener.get() or Listener()


@contextmanager
def listening(new: Listener) -> Iterator[None]:
    """Send progress and messages to `new` inside the block."""
    token = _listener.set(new)
    try:
        yield
    finally:
        _listener.reset(token)
