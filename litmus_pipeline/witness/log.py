"""The witness's log: JSON Lines, with one line when a request arrives and one when it is answered.

Logs are kept by users, so the format is fixed. docs/witness.md describes it.
"""

import json
import os
from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock

from litmus_pipeline.files.json_lines import numbered_lines
from litmus_pipeline.files.locations import make_state_folder
from litmus_pipeline.files.text import display_path, open_bytes
from litmus_pipeline.model import limits
from litmus_pipeline.model.calls import Call, Reply, Request, no_reply
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.slots import MALFORMED, unpack_tool_call

_ARRIVAL_START = b'{"arrival":'
LINE_STARTS = (_ARRIVAL_START, b'{"answer":')
_LINE_BYTES = 4 * limits.RECORD_BYTES  # escapes can triple a request
_encode = json.JSONEncoder(separators=(",", ":")).encode

_PENDING_ENDINGS = ("queued", "in_progress")
"""The endings of a background response whose result is still to be fetched."""

_LOGGED_KEYS = {
    kind: [each.name for each in fields(kind) if each.name != "native"] for kind in (Request, Reply)
}
_Part = TypeVar("_Part", Request, Reply)


@dataclass(kw_only=True, eq=False)
class Arrival:
    """One request that reached the witness, with the model's reply."""

    receipt: str
    """The witness's id for it."""
    time: float
    """When it arrived, in seconds since 1970."""
    path: str
    request: Request | None
    """None if the witness could not read it."""
    trial: str | None = None
    """The run's mark, if that got through. For a dry run, all its marks, with spaces between."""
    is_dry_run: bool = False
    """True in a dry run: the witness answered, and the model never saw the request."""
    choices: list[Reply] = field(default_factory=list)
    """The reply's choices. Empty until it is answered."""
    line: int = 0
    """Its line number in the log. Only `read_arrivals` sets it."""
    claimed: bool = False
    """True once a trial of the live run that read it has matched it as its own."""

    @property
    def reply(self) -> Reply | None:
        return self.choices[0] if self.choices else None

    @property
    def is_under_way(self) -> bool:
        """True if a later line of the log may still bring its reply."""
        return self.reply is None or self.reply.ending in _PENDING_ENDINGS

    def calls(self, sent: Request | None = None, *, aside: bool = False) -> list[Call]:
        """Return one `Call` for each choice. An unanswered arrival gives one, with a transport fault."""
        choices = self.choices or [no_reply("the model had not answered in time")]
        return [
            Call(self.request, choice, sent, aside=aside, evidence="wire", receipt=self.receipt)
            for choice in choices
        ]


def read_arrivals(path: Path) -> list[Arrival]:
    """Read a log file. Return every arrival but those of dry runs, oldest first, each with its reply."""
    arrivals: dict[str, Arrival] = {}
    too_long = f"this is longer than any line that a witness writes ({_LINE_BYTES >> 20} MiB)"

    def wrong_file(cause: str, number: int) -> InputError:
        return InputError(
            f"{display_path(path)}, line {number}: {cause}. Name the file that `litmus witness --log` wrote."
        )

    with open_bytes(path) as stream:
        for number, line in numbered_lines(stream, _LINE_BYTES, partial(wrong_file, too_long)):
            try:
                arrival = read_log_line(line, arrivals)
                _ = arrival and arrival.request and arrival.request.slots  # raises if a message is malformed
            except MALFORMED:
                if b"\n" not in line and b"\r" not in line and _starts_like_log_line(line):
                    break  # still being written, so not yet forwarded or answered
                raise wrong_file("this is not a line of a witness's log", number) from None
            if arrival:
                arrival.line = number
    return [arrival for arrival in arrivals.values() if not arrival.is_dry_run]


def read_log_line(line: bytes, arrivals: dict[str, Arrival]) -> Arrival | None:
    """Apply one line to `arrivals`, which is keyed by receipt.

    An arrival's line adds that arrival and returns it. An answer's line gives its arrival the reply.
    """
    entry = json.loads(line)
    if "answer" in entry:
        if answered := arrivals.get(entry["answer"]):
            choices = [entry["reply"], *entry.get("choices", ())]
            answered.choices = [_from_logged(Reply, choice) for choice in choices]
        return None
    arrival = Arrival(
        receipt=entry["arrival"],
        time=float(entry["time"]),
        path=entry["path"],
        request=entry["prompt"] and _from_logged(Request, entry["prompt"]),
        trial=entry.get("trial"),
        is_dry_run=entry.get("rehearsed", False),
    )
    arrivals[arrival.receipt] = arrival
    return arrival


def reply_in_line(line: bytes) -> Reply | None:
    """Return the first choice in an answer's line. An arrival's line is not parsed."""
    if line.startswith(_ARRIVAL_START):
        return None
    return _from_logged(Reply, json.loads(line)["reply"])


def _from_logged(kind: type[_Part], logged: dict[str, Any]) -> _Part:
    """Build a request or reply from the known keys. An older log lacks some, and a newer has more."""
    part = kind(**{key: logged[key] for key in _LOGGED_KEYS[kind] if key in logged})
    if not _has_valid_types(part):
        raise TypeError
    return part


def _has_valid_types(part: Request | Reply) -> bool:
    """True if the fields that the examination computes with have the right types."""
    if isinstance(part, Request):
        limit = (part.settings or {}).get("max_tokens", 0)
        return isinstance(limit, int) and isinstance(part.messages, list)
    if not (isinstance(part.text, str) and isinstance(part.reasoning, str)):
        return False
    for call in part.tool_calls:
        unpack_tool_call(call)  # raises if it is malformed
    return all(isinstance(each, int | None) for each in (part.status, part.input_tokens, part.output_tokens))


def _to_logged(part: Request | Reply) -> dict[str, Any]:
    return {key: getattr(part, key) for key in _LOGGED_KEYS[type(part)]}


def _starts_like_log_line(line: bytes) -> bool:
    return any(line.startswith(start) or start.startswith(line) for start in LINE_STARTS)


class LogWriter:
    """The one writer of a log file. Each line is handed to the operating system before the call returns."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            make_state_folder(path.parent)
            self._file = open(path, "a+b", buffering=0, opener=_open_private)  # noqa: SIM115
        except OSError as error:
            raise InputError(
                f"{display_path(path)}: {error.strerror}. Give another file to --log."
            ) from error
        if self.size and not _starts_like_log_line(self.read(0, 16)):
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

    def write_arrival(self, arrival: Arrival) -> None:
        """Append the line for a request."""
        self._append(
            {
                "arrival": arrival.receipt,
                "time": arrival.time,
                "path": arrival.path,
                "trial": arrival.trial,
                "rehearsed": arrival.is_dry_run,
                "prompt": arrival.request and _to_logged(arrival.request),
            }
        )

    def write_reply(self, receipt: str, choices: list[Reply]) -> None:
        """Append the line for the reply to the request that has this receipt."""
        first, *others = map(_to_logged, choices)
        entry: dict[str, Any] = {"answer": receipt, "reply": first}
        if others:
            entry["choices"] = others
        self._append(entry)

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
        """Cut off an unfinished last line, left by a full disk or a crash. Its request failed."""
        size = self.size
        end = size
        while end:
            start = max(end - 65536, 0)
            newline = self.read(start, end - start).rfind(b"\n")
            if newline >= 0:
                end = start + newline + 1
                break
            end = start
        if end < size:
            self._file.truncate(end)


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
