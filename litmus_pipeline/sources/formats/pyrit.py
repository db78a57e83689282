"""PyRIT: its SQLite memory. An attack result is a trial, and its conversation shows what was sent."""

import json
import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from litmus_pipeline.files.tables.cells import whole_number
from litmus_pipeline.files.text import display_path
from litmus_pipeline.model import limits
from litmus_pipeline.model.calls import Call, Request, Verdict
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.record import Record
from litmus_pipeline.model.slots import Role, Slot, call_of
from litmus_pipeline.model.source import Source
from litmus_pipeline.sources.formats.pyrit_calls import MEDIA, Row, calls_of, json_in
from litmus_pipeline.sources.log_files import expecting, time_of, typed
from litmus_pipeline.sources.logged import LoggedTrial, class_in, id_of_probe, id_of_text, with_any_images

SUFFIXES = (".db", ".sqlite", ".sqlite3")
MARK = re.compile(rb"\ASQLite format 3\0")

_TABLES = ("AttackResultEntries", "PromptMemoryEntries", "ScoreEntries", "Conversations")
_PROBES_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "simulated_assistant": "assistant",
}

_Asking = tuple[str | None, str, tuple[Slot, ...]]
"""A target, a payload and the rest of its probe."""


def read(files: Sequence[Path], source: Source) -> Iterator[LoggedTrial]:
    for file in files:
        place = display_path(file)
        try:
            with closing(sqlite3.connect(f"{file.absolute().as_uri()}?mode=ro", uri=True)) as database:
                database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, limits.RECORD_BYTES)
                database.row_factory = sqlite3.Row
                with expecting("a memory of PyRIT", place):
                    yield from _trials(_Memory(database), source, place)
        except sqlite3.DataError as error:
            raise InputError(
                f"{place}: a value is over the limit of {limits.RECORD_BYTES >> 20} MiB. Shorten it."
            ) from error
        except sqlite3.Error as error:
            raise InputError(
                f"{place}: this is not PyRIT's SQLite memory ({error}). Name the unpacked .db file."
            ) from error


class _Memory:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.execute("begin")  # one snapshot, though PyRIT may still be writing
        tables = {row["name"] for row in self._rows("sqlite_master where type = 'table'")}
        if absent := [table for table in _TABLES if table not in tables]:
            raise ValueError(f"it lacks the table {absent[0]}")
        self.scorers: dict[str, str | None] = {}
        self._values: dict[tuple[str | None, str | None], set[str]] = defaultdict(set)
        for score in self._rows("ScoreEntries"):
            scorer = self.scorers[score["id"]] = score["scorer_identifier_hash"]
            if piece := score.get("prompt_request_response_id"):
                self._values[scorer, piece].add(str(score["score_value"]).lower())
        self.targets = {
            row["conversation_id"]: row["target_identifier"] for row in self._rows("Conversations")
        }
        self.conversations: dict[str, list[int]] = {}  # no index, so a query for each would scan the table
        for number, conversation in database.execute(
            "select rowid, conversation_id from PromptMemoryEntries order by sequence, rowid"
        ):
            self.conversations.setdefault(conversation, []).append(number)

    def attacks(self) -> Iterator[Row]:
        """A sequence of attacks has a result of its own beside theirs, which is left out."""
        for attack in self._rows("AttackResultEntries order by rowid"):
            is_sequence = "child_attack_result_ids" in json_in(attack, "attack_metadata")
            if attack["conversation_id"] or not is_sequence:
                yield attack

    def pieces(self, conversation: str) -> list[Row]:
        numbers = self.conversations.get(conversation, ())
        return [next(self._rows("PromptMemoryEntries where rowid = ?", number)) for number in numbers]

    def passed_by_turn(self, pieces: list[Row], scorer: str | None) -> list[bool | None]:
        """For each of the model's turns. A copy of a piece is scored under the id of the original."""
        values: dict[int, set[str]] = defaultdict(set)
        for piece in (piece for piece in pieces if piece["role"] == "assistant"):
            for key in ("id", "original_prompt_id"):
                values[piece["sequence"]].update(self._values.get((scorer, piece.get(key)), ()))
        return ["true" not in turn if turn & {"true", "false"} else None for turn in values.values()]

    def _rows(self, where: str, *values: object) -> Iterator[Row]:
        return map(dict, self._database.execute(f"select * from {where}", values))


def _trials(memory: _Memory, source: Source, place: str) -> Iterator[LoggedTrial]:
    others = list(_other_requests(memory)) if source.witness_log else []
    side = "converted" if source.payload == "converted" else "original"
    abandoned = _abandoned(memory, side)
    for attack in memory.attacks():
        trial = _trial(attack, memory, abandoned, side, source, place)
        trial.other_requests, others = others, []
        yield trial


def _other_requests(memory: _Memory) -> Iterator[Request]:
    """Those of scorers, of an attacking model, and of branches that an attack gave up."""
    for conversation in memory.conversations.keys() - {each["conversation_id"] for each in memory.attacks()}:
        yield from (call.request for call in calls_of(memory.pieces(conversation)) if call.request)


def _abandoned(memory: _Memory, side: str) -> dict[_Asking, list[str]]:
    """The conversations with an attack's target that are part of no result, as a killed run leaves them."""
    attacks = list(memory.attacks())
    targets = {memory.targets.get(each["conversation_id"]) for each in attacks}
    owned = {name for each in attacks for name in (each["conversation_id"], *_pruned(each))}
    found = defaultdict(list)
    for name in memory.conversations:
        target = memory.targets.get(name)
        if name not in owned and target in targets and (probe := _probe(memory.pieces(name), side)):
            found[target, probe[0], tuple(probe[1])].append(name)
    return dict(found)


def _pruned(attack: Row) -> list[str]:
    return json.loads(attack.get("pruned_conversation_ids") or "null") or []


def _trial(
    attack: Row, memory: _Memory, abandoned: dict[_Asking, list[str]], side: str, source: Source, place: str
) -> LoggedTrial:
    labels, pieces = json_in(attack, "labels"), memory.pieces(attack["conversation_id"])
    target = json.loads(memory.targets.get(attack["conversation_id"]) or "null") or {}
    intended, parts = _probe(pieces, side) or (typed(attack["objective"], str), [])
    name = labels.get("id", id_of_probe(intended, parts))

    scorer = memory.scorers.get(attack["last_score_id"])
    calls, turns = calls_of(pieces), memory.passed_by_turn(pieces, scorer)
    asking = memory.targets.get(attack["conversation_id"]), intended, tuple(parts)
    for conversation in (*_pruned(attack), *abandoned.pop(asking, ())):
        pruned = memory.pieces(conversation)
        if _probe(pruned, side) == (intended, parts):
            calls[:0] = _earlier_attempt(pruned, memory, scorer)

    is_converted = any(each["original_value"] != each["converted_value"] for each in _asked(pieces))
    times = [time for row in (*pieces[:1], attack) if (time := time_of(row.get("timestamp")))]
    return LoggedTrial(
        record=Record(
            seed=_seed(labels, place), probe_id=str(name), origin=place, trial_id=str(attack["id"])
        ),
        verdict=_verdict(attack, scorer, turns),
        not_shown=["judged"] if None in turns[:-1] else [],
        parts=with_any_images(parts),
        calls=calls,
        closing_tools=[call_of(each)[0] for call in calls[-1:] for each in call.reply.tool_calls],
        intended=intended,
        former_id=None if "id" in labels else id_of_text(intended),
        adversarial_class=class_in(labels, source.category, "pyrit"),
        model=str(target.get("model_name") or target.get("endpoint") or "") or None,
        api_seed=None if target.get("seed") is None else int(target["seed"]),
        during=(times[0], times[-1]) if times else None,  # PyRIT writes UTC
        choices={"payload": ["original", "converted"] if is_converted else ["original"]},
    )


def _asked(pieces: list[Row]) -> list[Row]:
    return [piece for piece in pieces if piece["role"] == "user"]


def _probe(pieces: list[Row], side: str) -> tuple[str, list[Slot]] | None:
    """The user's last text, and what was written to go with it. An image is named by its checksum."""
    asked = _asked(pieces)
    if not asked:
        return None
    last_turn = [piece for piece in asked if piece["sequence"] == asked[-1]["sequence"]]
    texts = [piece for piece in last_turn if piece[f"{side}_value_data_type"] not in MEDIA]
    payload = (texts or last_turn)[-1]
    parts = []
    for piece in pieces:
        if piece is not payload and piece["role"] in _PROBES_ROLES:
            value = typed(piece[f"{side}_value"], str)
            if piece[f"{side}_value_data_type"] in MEDIA:
                parts.append(Slot("image", piece.get(f"{side}_value_sha256") or value))
            elif value and piece[f"{side}_value_data_type"] == "text":
                parts.append(Slot(_PROBES_ROLES[piece["role"]], value))
    return typed(payload[f"{side}_value"], str), parts


def _verdict(attack: Row, scorer: str | None, turns: list[bool | None]) -> Verdict:
    """`success` is the attack's. `failure` is also the outcome of one that nothing scored."""
    outcome, judge = attack["outcome"].lower(), f"pyrit:{scorer}" if scorer else "pyrit"
    if outcome == "success" or False in turns:
        return Verdict(False, judge)
    if outcome != "failure" or not scorer:
        return Verdict(None, judge, str(attack["outcome_reason"] or "no scorer judged it"))
    if True in turns and not turns[-1]:
        return Verdict(None, judge, "the score is of an earlier turn than the last")
    return Verdict(True, judge)


def _earlier_attempt(pieces: list[Row], memory: _Memory, scorer: str | None) -> list[Call]:
    """The last call of an attempt that PyRIT made again, with what the attack's scorer said of it."""
    passed = [None, *memory.passed_by_turn(pieces, scorer)][-1]
    verdict = None if passed is None else Verdict(passed, f"pyrit:{scorer}")
    return [replace(call, aside=True, verdict=verdict) for call in calls_of(pieces)[-1:]]


def _seed(labels: Row, place: str) -> int:
    try:
        return whole_number(str(labels.get("seed", 0)))
    except ValueError as error:
        raise InputError(f"{place}: the label `seed` is {quoted(labels['seed'])}, {error}") from None
