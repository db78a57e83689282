"""Runs that share a witness.

Most runs can tell their own arrivals from all others, and go on side by side. One that can only go by
the order of arrival needs the witness to itself. A turn lasts as long as the connection that asked for
it, so a killed run gives it up.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class Turns:
    def __init__(self) -> None:
        self.runs = 0
        """Under way now."""
        self.begun = 0
        """Ever. A run that was the only one, and sees this unchanged, has been alone since."""
        self._taken_alone = False
        self._changed = asyncio.Event()

    def is_free(self, alone: bool) -> bool:
        return not self.runs if alone else not self._taken_alone

    @asynccontextmanager
    async def take(self, alone: bool) -> AsyncIterator[None]:
        while not self.is_free(alone):
            self._changed.clear()
            await self._changed.wait()
        self.runs, self.begun, self._taken_alone = self.runs + 1, self.begun + 1, alone
        try:
            yield
        finally:
            self.runs, self._taken_alone = self.runs - 1, False
            self._changed.set()
