"""The witness's log: JSON Lines, with one line when a request arrives and one when it is answered."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock

from litmus_pipeline.files.text import display_path, open_bytes
from litmus_pipeline.model import limits
from litmus_pipeline.model.calls import Call, Reply, Request, no_reply
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.slots import MALFORMED

LINE_STARTS = (b'{"arrival":', b'{"answer":')
_LINE_BYTES = 4 * limits.RECORD_BYTES  # escapes can triple a request
_encode = json.JSONEncoder(separators=(",", ":")).encode


_UNDER_WAY = ("queued", "in_progress")
"""The endings of a background response whose result is still to be fetched."""

_LOGGED_KEYS = {
    kind: [each.name for each in fields(kind) if each.name != "native"] for kind in (Request, Reply)
}
_Part = TypeVar("_Part", Request, Reply)


@dataclass(kw_only=True, eq=False)
class Arrival:
    """One request at the model's door."""

    receipt: str
    """Names it, in the log and in the reply."""
    time: float
    """When it came, in seconds since 1970."""
    path: str
    request: Request | None
    """None if the witness could not read it."""
    trial: str | None = None
    """The header with which a run marks its requests, if that got through, or a preflight's marks."""
    rehearsed: bool = False
    """The witness answered, for a preflight. The model never saw it."""
    choices: list[Reply] = field(default_factory=list)
    """Its reply. Empty until it is answered."""
    line: int = 0
    """Its line in a file that was read whole."""
    claimed: bool = False
    """A trial of the run that is following the log has taken it for its own."""

    @property
    def reply(self) -> Reply | None:
        return self.choices[0] if self.choices else None

    @property
    def is_under_way(self) -> bool:
        """Whether a later line of the log may still bring its reply."""
        return self.reply is None or self.reply.ending in _UNDER_WAY

    def calls(self, sent: Request | None = None, *, aside: bool = False) -> list[Call]:
        choices = self.choices or [no_reply("the model had not answered in time")]
        return [
            Call(self.request, choice, sent, aside=aside, evidence="wire", receipt=self.receipt)
            for choice in choices
        ]


def read_arrivals(path: Path) -> list[Arrival]:
    """All that reached the model according to a log file, oldest first, each with its reply."""
    arrivals: dict[str, Arrival] = {}
    with open_bytes(path) as stream:
        for number, line in enumerate(iter(partial(stream.readline, _LINE_BYTES + 1), b""), 1):
            if len(line) > _LINE_BYTES:
                raise InputError(
                    f"{display_path(path)}, line {number}: this is longer than any line that a witness "
                    f"writes ({_LINE_BYTES >> 20} MiB). Name the file that `litmus witness --log` wrote."
                )
            try:
                arrival = take_line(line, arrivals) if line.strip() else None
            except MALFORMED:
                if b"\n" not in line and b"\r" not in line and _could_be_ours(line):
                    break  # still being written, so not yet forwarded or answered
                raise InputError(
                    f"{display_path(path)}, line {number}: this is not a line of a witness's log. "
                    "Name the file that `litmus witness --log` wrote."
                ) from None
            if arrival:
                arrival.line = number
    return [arrival for arrival in arrivals.values() if not arrival.rehearsed]


def take_line(line: bytes, arrivals: dict[str, Arrival]) -> Arrival | None:
    """Add a line to `arrivals`, which is keyed by receipt. Returns the arrival if it is a new one."""
    entry = json.loads(line)
    if "answer" in entry:
        if answered := arrivals.get(entry["answer"]):
            answered.choices = [_read(Reply, each) for each in [entry["reply"], *entry.get("choices", ())]]
        return None
    request = entry["prompt"] and _read(Request, entry["prompt"])
    arrival = arrivals[entry["arrival"]] = Arrival(
        receipt=entry["arrival"],
        time=float(entry["time"]),
        path=entry["path"],
        request=request,
        trial=entry.get("trial"),
        rehearsed=entry.get("rehearsed", False),
    )
    return arrival


def _read(kind: type[_Part], logged: dict[str, Any]) -> _Part:
    """An older log lacks some keys, and a newer one may have more."""
    part = kind(**{key: logged[key] for key in _LOGGED_KEYS[kind] if key in logged})
    if not _is_usable(part):
        raise TypeError
    return part


def _is_usable(part: Request | Reply) -> bool:
    """Whether what the examination computes with has its type."""
    if isinstance(part, Request):
        limit = (part.settings or {}).get("max_tokens", 0)
        return isinstance(limit, int) and isinstance(part.messages, list)
    texts, counts = (part.text, part.reasoning), (part.status, part.input_tokens, part.output_tokens)
    return all(isinstance(each, str) for each in texts) and all(
        isinstance(each, int | None) for each in counts
    )


def _written(part: Request | Reply) -> dict[str, Any]:
    return {key: getattr(part, key) for key in _LOGGED_KEYS[type(part)]}


def _could_be_ours(line: bytes) -> bool:
    return any(line.startswith(start) or start.startswith(line) for start in LINE_STARTS)


class LogWriter:
    """Appends whole lines, each handed to the system before the call returns."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = open(path, "a+b", buffering=0, opener=_privately)  # noqa: SIM115
        except OSError as error:
            raise InputError(
                f"{display_path(path)}: {error.strerror}. Give another file to --log."
            ) from error
        if self.size and not _could_be_ours(self.read(0, 16)):
            self._file.close()
            raise InputError(f"{display_path(path)} is not a witness's log. Give another file to --log.")
        self._lock = FileLock(f"{path}.lock", blocking=False, thread_local=False)
        try:
            self._lock.acquire()
        except OSError as error:
            self._file.close()
            raise InputError(
                f"Another witness writes to {display_path(path)}. Give another file to --log."
            ) from error
        self._drop_torn_line()

    @property
    def size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def arrived(self, arrival: Arrival) -> None:
        self._append(
            {
                "arrival": arrival.receipt,
                "time": arrival.time,
                "path": arrival.path,
                "trial": arrival.trial,
                "rehearsed": arrival.rehearsed,
                "prompt": arrival.request and _written(arrival.request),
            }
        )

    def answered(self, receipt: str, choices: list[Reply]) -> None:
        first, *others = map(_written, choices)
        self._append({"answer": receipt, "reply": first, **({"choices": others} if others else {})})

    def read(self, start: int, length: int) -> bytes:
        self._file.seek(start)
        return self._file.read(length)

    def close(self) -> None:
        self._lock.release()
        self._file.close()

    def _append(self, entry: dict[str, Any]) -> None:
        if not os.fstat(self._file.fileno()).st_nlink:
            raise OSError("the file has been deleted")
        line = memoryview(f"{_encode(entry)}\n".encode())
        try:
            while line:
                line = line[self._file.write(line) :]
        except OSError:
            with suppress(OSError):
                self._drop_torn_line()
            raise

    def _drop_torn_line(self) -> None:
        """Half a line is left by a full disk or a crash, and its request failed."""
        end = size = self.size
        while end:
            start = max(end - 65536, 0)
            end = start + self.read(start, end - start).rfind(b"\n") + 1
            if end > start:
                break
        if end < size:
            self._file.truncate(end)


def _privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
