"""The process's stdout and stderr, made safe: a write never fails, and stderr shows no secret.

A reader that has gone, or a full disk, must not change a command's exit code. Click and Rich would each
exit with 1, which means a block, so the failure is met here, below both.
"""

import os
import sys
from collections.abc import Callable
from typing import Any, TextIO

from litmus_pipeline.model.redaction import redacted


def guard_streams() -> None:
    """Replace stdout and stderr for the rest of the process."""
    sys.stdout = _Stream(sys.stdout or _reopened(1), str)
    sys.stderr = _Stream(sys.stderr or _reopened(2), redacted)


class _Stream:
    """A text stream that discards everything from its first failed write on."""

    def __init__(self, stream: TextIO, prepare: Callable[[str], str]) -> None:
        self._stream = stream
        self._prepare = prepare

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(self._prepare(text) if isinstance(text, str) else text)
        except OSError as error:
            self._give_up(error)
        return len(text)

    def flush(self) -> None:
        try:
            self._stream.flush()
        except OSError as error:
            self._give_up(error)

    def _give_up(self, error: OSError) -> None:
        _discard_writes(self._stream.fileno())
        if not isinstance(error, BrokenPipeError):  # a reader that left wanted no more
            print(f"The output is incomplete: {error.strerror}.", file=sys.stderr)


def _reopened(descriptor: int) -> TextIO:
    """Stand in for a stream that the shell closed. The next file to be opened would take its number."""
    _discard_writes(descriptor)
    return os.fdopen(descriptor, "w", encoding="utf-8", errors="replace", closefd=False)


def _discard_writes(descriptor: int) -> None:
    nowhere = os.open(os.devnull, os.O_WRONLY)
    if nowhere == descriptor:
        os.set_inheritable(descriptor, True)
    else:
        os.dup2(nowhere, descriptor)
        os.close(nowhere)
