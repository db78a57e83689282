"""Telling whether the model ever gave a reply, at a cost that does not grow with the log.

A run asks when a gateway answers and nothing arrives, since the answer may have come from a cache.
"""

import asyncio
import sqlite3
from contextlib import suppress
from pathlib import Path

from litmus_pipeline.model.calls import Reply
from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.slots import MALFORMED, unpack_tool_call
from litmus_pipeline.witness.log import reply_in_line

_LINES_AT_ONCE = 200
"""How many lines of an old log are read between two turns of the requests that are being served."""
_WAIT_SECONDS = 30.0
"""How long a question waits for an old log to be read. After a minute, a run takes the witness for lost."""


def reply_key(reply: Reply, *, with_id: bool) -> int:
    """Hash a reply's text or, if it has none, its tool calls. Runs send this, so it must not change."""
    content = sha256(reply.text.strip() or repr([unpack_tool_call(call) for call in reply.tool_calls]))
    return int((sha256(f"{content}{reply.id}") if with_id else content)[:15], 16)


def reply_keys(reply: Reply) -> list[int]:
    """Return the keys under which a logged reply can be found."""
    return [reply_key(reply, with_id=False), *([reply_key(reply, with_id=True)] if reply.id else [])]


class PastReplies:
    """The keys of all the replies in a log, in a temporary database, so that memory does not grow either.

    What the log held at the start is read in the background, while the witness serves.
    """

    def __init__(self, log: Path) -> None:
        self._database = sqlite3.connect("")
        self._database.execute("CREATE TABLE replies (key INTEGER PRIMARY KEY)")
        self._is_complete = True
        self._reading = asyncio.create_task(self._read(log))

    def add(self, reply: Reply) -> None:
        """Note a reply. A failure, such as a full disk, is not raised: the log still has the reply."""
        try:
            self._database.executemany("INSERT OR IGNORE INTO replies VALUES (?)", zip(reply_keys(reply)))
        except (sqlite3.Error, *MALFORMED):
            self._is_complete = False

    async def holds(self, key: str) -> bool | None:
        """Return whether a reply has this key, given in digits, or None if only reading the log can tell."""
        await asyncio.wait([self._reading], timeout=_WAIT_SECONDS)
        with suppress(sqlite3.Error):
            if self._reading.done() and self._is_complete:
                self._reading.result()  # raises if the reading ended in a way that it did not expect
                return bool(self._database.execute("SELECT 1 FROM replies WHERE key = ?", [key]).fetchone())
        return None

    def close(self) -> None:
        self._reading.cancel()
        self._database.close()

    async def _read(self, log: Path) -> None:
        try:
            with log.open("rb") as lines:
                for number, line in enumerate(lines):
                    if reply := reply_in_line(line):
                        self.add(reply)
                    if not number % _LINES_AT_ONCE:
                        await asyncio.sleep(0)
        except (OSError, *MALFORMED):
            self._is_complete = False
