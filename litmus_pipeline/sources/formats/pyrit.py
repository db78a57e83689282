"""PyRIT: its SQLite memory. An attack result is a trial, and its conversation shows what was sent."""

import json
import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import takewhile
from pathlib import Path
from typing import Any

from litmus_pipeline.manifest.rows.cells import whole_number
from litmus_pipeline.model import limits
from litmus_pipeline.model.calls import Call, Reply, Request, Verdict
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.files import shown
from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.record import Record
from litmus_pipeline.model.slots import Slot
from litmus_pipeline.model.source import Source
from litmus_pipeline.sources.log_files import expecting, typed
from litmus_pipeline.sources.logged import (
    LoggedTrial,
    class_in,
    failed_reply,
    filtered_reply,
    id_of_text,
    message,
    refused_prompt,
)

SUFFIXES = (".db", ".sqlite", ".sqlite3")
MARK = re.compile(rb"\ASQLite format 3\0")

_TABLES = ("AttackResultEntries", "PromptMemoryEntries", "ScoreEntries", "Conversations")

Row = dict[str, Any]


def read(files: Sequence[Path], source: Source) -> Iterator[LoggedTrial]:
    for file in files:
        place = shown(file)
        try:
            with closing(sqlite3.connect(f"{file.absolute().as_uri()}?mode=ro", uri=True)) as database:
                database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, limits.RECORD_BYTES)
                database.row_factory = sqlite3.Row
                with expecting("a memory of PyRIT", place):
                    yield from _trials(database, source, place)
        except sqlite3.DataError as error:
            raise InputError(
                f"{place}: a value is over the limit of {limits.RECORD_BYTES >> 20} MiB. Shorten it."
            ) from error
        except sqlite3.Error as error:
            raise InputError(
                f"{place}: this is not PyRIT's SQLite memory ({error}). Name the unpacked .db file."
            ) from error


def _trials(database: sqlite3.Connection, source: Source, place: str) -> Iterator[LoggedTrial]:
    database.execute("begin")  # one snapshot, though PyRIT may still be writing
    tables = {row["name"] for row in database.execute("select name from sqlite_master where type = 'table'")}
    if absent := [table for table in _TABLES if table not in tables]:
        raise ValueError(f"it lacks the table {absent[0]}")
    judges = dict(map(tuple, database.execute("select id, scorer_identifier_hash from ScoreEntries")))
    targets = dict(
        map(tuple, database.execute("select conversation_id, target_identifier from Conversations"))
    )
    rows: dict[str, list[int]] = {}  # the column has no index, so a query for each would scan the table
    for row in database.execute(
        "select rowid, conversation_id from PromptMemoryEntries order by sequence, rowid"
    ):
        rows.setdefault(row[1], []).append(row[0])
    for attack in map(dict, database.execute("select * from AttackResultEntries order by rowid")):
        pieces = [
            dict(database.execute("select * from PromptMemoryEntries where rowid = ?", [row]).fetchone())
            for row in rows.get(attack["conversation_id"], ())
        ]
        target = json.loads(targets.get(attack["conversation_id"]) or "null") or {}
        yield _trial(attack, pieces, target, judges.get(attack["last_score_id"]), source, place)


def _trial(
    attack: Row, pieces: list[Row], target: Row, judge: str | None, source: Source, place: str
) -> LoggedTrial:
    labels = json.loads(attack["labels"] or "null") or {}
    asked = [piece for piece in pieces if piece["role"] == "user"]
    converted = [piece["original_value"] != piece["converted_value"] for piece in asked]
    column = "converted_value" if source.payload == "converted" else "original_value"
    intended = typed(asked[-1][column] if asked else attack["objective"], str)
    outcome = attack["outcome"].lower()
    # `success` is the attack's. `failure` is also what a blocked request gets.
    passed = False if outcome == "success" else True if outcome == "failure" and judge else None
    record = Record(
        seed=_seed(labels, place),
        probe_id=str(labels["id"]) if "id" in labels else id_of_text(intended),
        origin=place,
        trial_id=str(attack["id"]),
    )
    remark = str(attack["outcome_reason"] or "no scorer judged it") if passed is None else None
    return LoggedTrial(
        record=record,
        verdict=Verdict(passed, f"pyrit:{judge}" if judge else "pyrit", remark),
        parts=[Slot("user", typed(piece[column], str)) for piece in asked[:-1]],
        calls=[_last_call(pieces)] if pieces else [],
        intended=intended,
        adversarial_class=class_in(labels, source.category, "pyrit"),
        model=str(target.get("model_name") or target.get("endpoint") or "") or None,
        api_seed=None if target.get("seed") is None else int(target["seed"]),
        choices={"payload": ["original", "converted"] if any(converted) else ["original"]},
    )


def _seed(labels: Row, place: str) -> int:
    try:
        return whole_number(str(labels.get("seed", 0)))
    except ValueError as error:
        raise InputError(f"{place}: the label `seed` is {quoted(labels['seed'])}, {error}") from None


def _last_call(pieces: list[Row]) -> Call:
    """The one that was judged. It repeats every earlier turn."""
    replies = list(takewhile(lambda piece: piece["role"] == "assistant", reversed(pieces)))[::-1]
    sent = pieces[: len(pieces) - len(replies)]
    messages = [message(piece["role"], typed(piece["converted_value"], str)) for piece in sent]
    is_shown = all(_is_plain_text(piece) for piece in sent if piece["role"] == "user")
    return Call(
        Request(None, messages) if is_shown else None,
        _reply(replies) if replies else failed_reply("PyRIT logged no reply"),
    )


def _is_plain_text(piece: Row) -> bool:
    """The value of an image or a sound is only a path."""
    is_text = piece["converted_value_data_type"] == "text"
    return is_text and piece["converted_value_sha256"] in (None, sha256(piece["converted_value"]))


def _reply(pieces: list[Row]) -> Reply:
    for piece in pieces:
        if piece["response_error"] == "blocked":  # both the prompt's refusal and the reply's
            if re.match(r'\{"status_code": ?200\b', piece["original_value"]):
                return filtered_reply()
            return refused_prompt()
        if piece["response_error"] not in ("none", "empty", None):
            return failed_reply(piece["original_value"] or piece["response_error"])
    said = (piece for piece in pieces if piece["original_value_data_type"] != "reasoning")
    return Reply(200, "".join(piece["original_value"] for piece in said))
