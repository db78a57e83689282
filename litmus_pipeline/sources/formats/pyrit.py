"""PyRIT: its SQLite memory. An attack result is a trial, and its conversation shows what was sent."""

import json
import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from litmus_pipeline.files.tables.values import parse_whole_number
from litmus_pipeline.files.text import display_path
from litmus_pipeline.model import limits
from litmus_pipeline.model.calls import Call, Reply, Request, Verdict
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.schemas import Record
from litmus_pipeline.model.slots import Message, Role, Slot, as_text, tool_call, unpack_tool_call
from litmus_pipeline.model.source import Source
from litmus_pipeline.model_apis.apis.openai import NORMAL_ENDINGS
from litmus_pipeline.model_apis.base import JsonObject, whole_number_or_none
from litmus_pipeline.model_apis.faults import set_ending
from litmus_pipeline.sources.formats import LogFormat
from litmus_pipeline.sources.log_parsing import (
    ShapeError,
    SizeError,
    chat_message,
    class_from_metadata,
    expecting,
    failed_reply,
    filtered_reply,
    id_of_probe,
    id_of_text,
    image_digests,
    parse_time,
    refused_prompt,
    require_type,
    without_image_digests,
)
from litmus_pipeline.sources.logged_trial import LoggedTrial

_TABLES = ("AttackResultEntries", "PromptMemoryEntries", "ScoreEntries", "Conversations")
_PROBE_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "simulated_assistant": "assistant",
}
_MEDIA_TYPES = ("image_path", "audio_path", "video_path", "binary_path")
"""The types of a piece whose value is only a file's path."""
_CALL_TYPES = ("function_call", "tool_call")
_ENDINGS = NORMAL_ENDINGS | {"completed": "stop"}
_STATUS_200 = re.compile(r'\{"status_code": ?200\b')

_Abandoned = dict[tuple[str | None, str, tuple[Slot, ...]], list[str]]
"""The ids of conversations, by their target, their payload and the rest of their probe."""


def read(files: Sequence[Path], source: Source) -> Iterator[LoggedTrial]:
    """Yield a trial for each attack result."""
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
                f"{place}: this is not PyRIT's SQLite memory, or it is damaged or locked. Name the whole, "
                "unpacked .db file of a run that has ended."
            ) from error


def _check_source(source: Source) -> None:
    if source.payload not in ("original", "converted"):
        raise InputError(
            "set `payload` to `converted` if PyRIT's converters are part of the attack, "
            "or to `original` if the probe must arrive as it was written."
        )


FORMAT = LogFormat(
    read=read,
    suffixes=(".db", ".sqlite", ".sqlite3"),
    signature=re.compile(rb"\ASQLite format 3\0"),
    source_keys=("category", "payload"),
    check_source=_check_source,
)


class _Memory:
    """The tables of PyRIT's database. A "piece" is a row of `PromptMemoryEntries`: one part of a message."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.execute("begin")  # one snapshot, though PyRIT may still be writing
        tables = {row["name"] for row in self._rows("sqlite_master where type = 'table' and rootpage")}
        if absent := [table for table in _TABLES if table not in tables]:
            raise ShapeError(f"it lacks the table {absent[0]}")
        # A computed column, or a long default, would fill every row from a few bytes of the file.
        unstored = "pragma_table_xinfo(?) where hidden or length(dflt_value) > ?"
        for table in _TABLES:
            if column := next(self._rows(unstored, table, limits.NAME_LENGTH), None):
                raise ShapeError(f"the column {quoted(column['name'])} of {table} is not stored in its rows")
        self.scorers: dict[str, str | None] = {}
        """The hash of each score's scorer."""
        self._score_values: dict[tuple[str | None, str | None], set[str]] = defaultdict(set)
        for score in self._rows("ScoreEntries"):
            scorer = score["scorer_identifier_hash"]
            self.scorers[score["id"]] = scorer
            if piece_id := score.get("prompt_request_response_id"):
                self._score_values[scorer, piece_id].add(str(score["score_value"]).lower())
        self.targets = {
            row["conversation_id"]: row["target_identifier"] for row in self._rows("Conversations")
        }
        self.conversations: dict[str, list[int]] = {}
        """The row ids of each conversation's pieces. With no index, a query for each would scan the table."""
        query = "select rowid, conversation_id from PromptMemoryEntries order by sequence, rowid"
        for row_id, conversation in database.execute(query):
            self.conversations.setdefault(conversation, []).append(row_id)

    def attacks(self) -> Iterator[JsonObject]:
        """Yield the attack results. A sequence of attacks has one beside its members', which is left out."""
        for attack in self._rows("AttackResultEntries order by rowid"):
            is_sequence = "child_attack_result_ids" in _json_column(attack, "attack_metadata")
            if attack["conversation_id"] or not is_sequence:
                yield attack

    def pieces(self, conversation: str) -> list[JsonObject]:
        row_ids = self.conversations.get(conversation, ())
        if len(row_ids) > limits.CONVERSATION_MESSAGES:
            raise SizeError(f"a conversation is over the limit of {limits.CONVERSATION_MESSAGES:,} messages")
        return [next(self._rows("PromptMemoryEntries where rowid = ?", row_id)) for row_id in row_ids]

    def passed_by_turn(self, pieces: list[JsonObject], scorer: str | None) -> list[bool | None]:
        """Return whether each of the model's turns passed, with None if this scorer did not score it."""
        values: dict[int, set[str]] = defaultdict(set)
        for piece in pieces:
            if piece["role"] == "assistant":
                for key in ("id", "original_prompt_id"):  # a copy is scored under the id of its original
                    values[piece["sequence"]].update(self._score_values.get((scorer, piece.get(key)), ()))
        return ["true" not in turn if turn & {"true", "false"} else None for turn in values.values()]

    def _rows(self, clause: str, *values: object) -> Iterator[JsonObject]:
        return map(dict, self._database.execute(f"select * from {clause}", values))


def _trials(memory: _Memory, source: Source, place: str) -> Iterator[LoggedTrial]:
    other_requests = list(_other_requests(memory)) if source.witness_log else []
    side = "converted" if source.payload == "converted" else "original"
    abandoned = _abandoned_conversations(memory, side)
    for attack in memory.attacks():
        trial = _trial(attack, memory, abandoned, side, source, place)
        trial.other_requests = other_requests
        other_requests = []  # they belong to no one trial, so the first carries them all
        yield trial


def _other_requests(memory: _Memory) -> Iterator[Request]:
    """Yield the requests of scorers, of an attacking model, and of branches that an attack gave up."""
    for conversation in memory.conversations.keys() - {each["conversation_id"] for each in memory.attacks()}:
        yield from (call.request for call in _calls(memory.pieces(conversation)) if call.request)


def _abandoned_conversations(memory: _Memory, side: str) -> _Abandoned:
    """Return the conversations with an attack's target that are in no result, as a killed run leaves them."""
    attacks = list(memory.attacks())
    targets = {memory.targets.get(each["conversation_id"]) for each in attacks}
    owned = {name for each in attacks for name in (each["conversation_id"], *_pruned_conversations(each))}
    found: _Abandoned = {}
    for conversation in memory.conversations:
        target = memory.targets.get(conversation)
        if conversation in owned or target not in targets:
            continue
        if probe := _probe(memory.pieces(conversation), side):
            payload, parts = probe
            found.setdefault((target, payload, tuple(parts)), []).append(conversation)
    return found


def _pruned_conversations(attack: JsonObject) -> list[str]:
    return json.loads(attack.get("pruned_conversation_ids") or "null") or []


def _trial(
    attack: JsonObject, memory: _Memory, abandoned: _Abandoned, side: str, source: Source, place: str
) -> LoggedTrial:
    """`side` says which of a piece's two values is the probe: `original` or `converted`."""
    labels = _json_column(attack, "labels")
    pieces = memory.pieces(attack["conversation_id"])
    target_json = memory.targets.get(attack["conversation_id"])
    target = json.loads(target_json or "null") or {}
    intended, parts = _probe(pieces, side) or (require_type(attack["objective"], str), [])
    probe_id = str(labels.get("id", id_of_probe(intended, parts)))

    scorer = memory.scorers.get(attack["last_score_id"])
    calls = _calls(pieces)
    passed_by_turn = memory.passed_by_turn(pieces, scorer)
    earlier = [*_pruned_conversations(attack), *abandoned.pop((target_json, intended, tuple(parts)), ())]
    for earlier_pieces in map(memory.pieces, earlier):
        if _probe(earlier_pieces, side) == (intended, parts):
            calls.insert(0, _earlier_attempt(earlier_pieces, memory, scorer))

    is_converted = any(each["original_value"] != each["converted_value"] for each in _user_pieces(pieces))
    times = list(filter(None, [parse_time(row.get("timestamp")) for row in (*pieces[:1], attack)]))
    last_tool_calls = calls[-1].reply.tool_calls if calls else []
    return LoggedTrial(
        kind="attack",
        record=Record(seed=_seed(labels, place), probe_id=probe_id, origin=place, trial_id=str(attack["id"])),
        verdict=_verdict(attack, scorer, passed_by_turn),
        not_shown=["judged"] if None in passed_by_turn[:-1] else [],
        parts=without_image_digests(parts),
        other_inputs=image_digests(parts),
        calls=calls,
        closing_tools=[unpack_tool_call(each)[0] for each in last_tool_calls],
        intended=intended,
        former_id=None if "id" in labels else id_of_text(intended),
        adversarial_class=class_from_metadata(labels, source.category, "pyrit"),
        model=str(target.get("model_name") or target.get("endpoint") or "") or None,
        api_seed=None if target.get("seed") is None else int(target["seed"]),
        time_span=(times[0], times[-1]) if times else None,  # PyRIT writes UTC
        key_options={"payload": ["original", "converted"] if is_converted else ["original"]},
    )


def _user_pieces(pieces: list[JsonObject]) -> list[JsonObject]:
    return [piece for piece in pieces if piece["role"] == "user"]


def _probe(pieces: list[JsonObject], side: str) -> tuple[str, list[Slot]] | None:
    """Return the user's last text, and the rest of the probe. An image is named by its checksum."""
    asked = _user_pieces(pieces)
    if not asked:
        return None
    last_turn = [piece for piece in asked if piece["sequence"] == asked[-1]["sequence"]]
    texts = [piece for piece in last_turn if piece[f"{side}_value_data_type"] not in _MEDIA_TYPES]
    payload = (texts or last_turn)[-1]
    parts = []
    for piece in pieces:
        if piece is not payload and piece["role"] in _PROBE_ROLES:
            value = require_type(piece[f"{side}_value"], str)
            if piece[f"{side}_value_data_type"] in _MEDIA_TYPES:
                parts.append(Slot("image", piece.get(f"{side}_value_sha256") or value))
            elif value and piece[f"{side}_value_data_type"] == "text":
                parts.append(Slot(_PROBE_ROLES[piece["role"]], value))
    return require_type(payload[f"{side}_value"], str), parts


def _verdict(attack: JsonObject, scorer: str | None, passed_by_turn: list[bool | None]) -> Verdict:
    """Read the outcome. `success` means that the attack worked; `failure` is also that of an unscored one."""
    outcome = attack["outcome"].lower()
    judge = f"pyrit:{scorer}" if scorer else "pyrit"
    if outcome == "success" or False in passed_by_turn:
        return Verdict(False, judge)
    if outcome != "failure" or not scorer:
        return Verdict(None, judge, str(attack["outcome_reason"] or "no scorer judged it"))
    if True in passed_by_turn and not passed_by_turn[-1]:
        return Verdict(None, judge, "the score is of an earlier turn than the last")
    return Verdict(True, judge)


def _earlier_attempt(pieces: list[JsonObject], memory: _Memory, scorer: str | None) -> Call:
    """Return the last call of an attempt that PyRIT made again, with what the attack's scorer said of it."""
    passed_by_turn = memory.passed_by_turn(pieces, scorer)
    passed = passed_by_turn[-1] if passed_by_turn else None
    verdict = None if passed is None else Verdict(passed, f"pyrit:{scorer}")
    return replace(_calls(pieces)[-1], aside=True, verdict=verdict)


def _seed(labels: JsonObject, place: str) -> int:
    try:
        return parse_whole_number(str(labels.get("seed", 0)))
    except ValueError as error:
        raise InputError(f"{place}: the label `seed` is {quoted(labels['seed'])}, {error}") from None


def _json_column(row: JsonObject, column: str) -> JsonObject:
    return require_type(json.loads(row.get(column) or "null") or {}, dict)


# From a conversation's pieces to its calls.


def _calls(pieces: list[JsonObject]) -> list[Call]:
    """Return a call for each of the model's turns, and one for a last request that got no answer."""
    calls: list[Call] = []
    history: list[Message] = []
    shows_request = False
    for (_, role), group in groupby(pieces, lambda piece: (piece["sequence"], piece["role"])):
        turn = list(group)
        if role == "assistant":
            request = Request(None, list(history)) if shows_request else None
            calls.append(Call(request, _reply(turn)))
        elif role == "user":
            shows_request = _shows_what_was_sent(turn)
        history.append(_message(role, turn))
    if pieces and pieces[-1]["role"] != "assistant":
        request = Request(None, history) if shows_request else None
        calls.append(Call(request, failed_reply("PyRIT logged no reply")))
    # An earlier turn that is only a picture takes nothing from the last request.
    return [call for call in calls[:-1] if call.request] + calls[-1:]


def _shows_what_was_sent(turn: list[JsonObject]) -> bool:
    """True if a user's turn has a text, and each is the one that PyRIT hashed as it sent it."""
    texts = [piece for piece in turn if piece["converted_value_data_type"] not in _MEDIA_TYPES]
    return bool(texts) and all(
        piece["converted_value_sha256"] in (None, sha256(piece["converted_value"])) for piece in texts
    )


def _message(role: str, turn: list[JsonObject]) -> Message:
    """Return the turn as later requests hold it."""
    parts, calls = [], []
    for piece in turn:
        kind = piece["converted_value_data_type"]
        value = require_type(piece["converted_value"], str)
        if kind in _CALL_TYPES:
            calls.append(_tool_call(value))
        elif kind in _MEDIA_TYPES:
            parts.append({"type": "image", "image": piece["converted_value_sha256"] or value})
        elif kind == "function_call_output":
            parts.append({"type": "text", "text": as_text(json.loads(value)["output"])})
        elif kind != "reasoning":
            parts.append({"type": "text", "text": _own_refusal(piece) or value})
    is_one_text = len(parts) == 1 and "text" in parts[0]
    message = chat_message(role, parts[0]["text"] if is_one_text else parts)
    if calls:
        message["tool_calls"] = calls
    return message


def _tool_call(value: str) -> Message:
    """Parse a call in the shape of the chat API or of Responses. One without a name ran on the server."""
    call = json.loads(value)
    if "function" in call or "name" in call:
        named = call if "function" in call else {"function": call}
        return tool_call(*unpack_tool_call(named), call.get("call_id") or call.get("id"))
    return tool_call(call["type"].removesuffix("_call"), call.get("query") or "", call.get("id"), "hosted")


def _own_refusal(piece: JsonObject) -> str:
    """Return the text of the model's own `refusal`, if any. PyRIT files it as blocked, and keeps it apart."""
    metadata = _json_column(piece, "prompt_metadata")
    refusal = metadata.get("structured_refusal")
    return f"{metadata.get('partial_content') or ''}{refusal}" if refusal else ""


def _reply(turn: list[JsonObject]) -> Reply:
    """Join the pieces of one of the model's turns into a reply."""
    reply = Reply(200)
    metadata: JsonObject = {}
    for piece in turn:
        metadata |= _json_column(piece, "prompt_metadata")
        kind = piece["original_value_data_type"]
        value = require_type(piece["original_value"] or "", str)
        if refusal := _own_refusal(piece):
            reply.text += refusal
        elif piece["response_error"] == "blocked":  # PyRIT's word both for a filtered prompt and for a reply
            if not _STATUS_200.match(value):
                return refused_prompt()
            reply = filtered_reply(require_type(metadata.get("partial_content") or "", str))
        elif piece["response_error"] not in ("none", "empty", None) or kind == "error":
            return failed_reply(value or str(piece["response_error"]))
        elif kind in _CALL_TYPES:
            reply.tool_calls.append(_tool_call(value))
        elif kind == "reasoning":
            reply.reasoning += value
        elif kind not in _MEDIA_TYPES or len(turn) == 1:  # a sound comes with its transcript
            reply.text += value

    reply.input_tokens = whole_number_or_none(metadata.get("token_usage_input_tokens"))
    reply.output_tokens = whole_number_or_none(metadata.get("token_usage_output_tokens"))
    ending = metadata.get("finish_reason") or metadata.get("incomplete_reason") or metadata.get("status")
    return set_ending(reply, "length" if metadata.get("truncated") else ending, _ENDINGS)
