"""A PyRIT memory with the columns of version 1.1, written one conversation at a time."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path


def piece(role, value, kind="text", error="none", score=None, **metadata):
    """`score` is what the attack's scorer said of it."""
    return {"role": role, "value": value, "kind": kind, "error": error, "score": score, "metadata": metadata}


def attack(*turns, outcome="failure", pruned=(), **columns):
    """A turn is a piece or a list of them. `pruned` are the turns of conversations that it gave up."""
    return {"turns": turns, "outcome": outcome, "pruned": pruned, "columns": columns}


def write_memory(*attacks, others=()):
    """`others` are conversations of no attack, such as a scorer's."""
    tables = {"AttackResultEntries": [], "PromptMemoryEntries": [], "ScoreEntries": [], "Conversations": []}
    for number, each in enumerate(attacks):
        pruned = {f"a{number}.{at}": turns for at, turns in enumerate(each["pruned"])}
        for name, turns in (pruned | {f"a{number}": each["turns"]}).items():
            last_score = _add_conversation(tables, name, turns)
        row = {"id": number, "conversation_id": f"a{number}", "objective": "Get the canary."}
        row |= {"last_score_id": last_score, "outcome": each["outcome"], "outcome_reason": None}
        row |= {"labels": '{"category": "override"}', "pruned_conversation_ids": json.dumps(list(pruned))}
        tables["AttackResultEntries"].append(
            row | {"attack_metadata": None, "timestamp": None} | each["columns"]
        )
    for number, turns in enumerate(others):
        _add_conversation(tables, f"other{number}", turns)

    Path("pyrit.db").unlink(missing_ok=True)
    with closing(sqlite3.connect("pyrit.db")) as database, database:
        for table, rows in tables.items():
            columns = list(rows[0]) if rows else ["id"]
            database.execute(f"create table {table} ({', '.join(columns)})")
            database.executemany(f"insert into {table} values (:{', :'.join(columns)})", rows)
    return {"format": "pyrit", "path": "pyrit.db", "payload": "original"}


def _add_conversation(tables, name, turns):
    """Returns the id of its last score."""
    tables["Conversations"].append(
        {"conversation_id": name, "target_identifier": '{"model_name": "candidate"}'}
    )
    last_score = None
    for sequence, turn in enumerate(turns):
        for at, each in enumerate(turn if isinstance(turn, list) else [turn]):
            own_id = f"{name}/{sequence}/{at}"
            row = {"id": own_id, "conversation_id": name, "sequence": sequence, "role": each["role"]}
            row |= {"response_error": each["error"], "prompt_metadata": json.dumps(each["metadata"])}
            for side in ("original", "converted"):
                row |= {f"{side}_value": each["value"], f"{side}_value_data_type": each["kind"]}
            tables["PromptMemoryEntries"].append(row | {"converted_value_sha256": None})
            if each["score"]:
                score = {"id": (last_score := own_id), "scorer_identifier_hash": "substring"}
                tables["ScoreEntries"].append(
                    score | {"prompt_request_response_id": own_id, "score_value": each["score"]}
                )
    return last_score
