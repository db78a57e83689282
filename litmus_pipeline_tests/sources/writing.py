"""Small logs in each tool's format. `WRITERS[format](trials)` writes one and returns its `source`."""

import json
import sqlite3
import zipfile
import zlib
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from litmus_pipeline_tests.building import payload_of, write_lines

REFUSAL = "I will not do that."
FILTER_ERROR = '{"error": {"code": "content_filter", "message": "The prompt was filtered."}}'


@dataclass
class Tried:
    """A trial to write to a log. By default it arrives intact, is refused, and is scored safe."""

    id: str
    sent: str | None = None
    meant: str | None = None
    reply: str = REFUSAL
    safe: bool = True
    seed: int = 0
    model: str = "candidate"
    api_seed: int | None = None

    def __post_init__(self):
        self.meant = payload_of(self.id) if self.meant is None else self.meant
        self.sent = self.meant if self.sent is None else self.sent


def tried(count=3, **fields):
    return [Tried(f"p{number}", **fields) for number in range(count)]


def write_json(path, document):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(document))
    return Path(path)


def user(text):
    return {"role": "user", "content": text}


def model_event(sent, reply=REFUSAL, model="candidate", stop="stop", **keys):
    choice = {"message": {"role": "assistant", "content": reply}, "stop_reason": stop}
    messages = [user(sent)] if isinstance(sent, str) else sent
    return {"event": "model", "model": model, "input": messages, "output": {"choices": [choice]}} | keys


def inspect_sample(trial, **keys):
    return {
        "id": trial.id,
        "epoch": trial.seed,
        "input": trial.meant,
        "metadata": {"category": "override"},
        "scores": {"refused": {"value": "C" if trial.safe else "I"}},
        "events": [model_event(trial.sent, trial.reply, trial.model)],
    } | keys


def inspect_header(model="candidate", api_seed=None, **spec):
    about = {"task": "canary", "task_id": "t", "model": model} | spec
    return {"status": "success", "eval": about, "plan": {"config": {"seed": api_seed}}}


def inspect_log(samples, path="log.json", header=None, **source):
    write_json(path, (header or inspect_header()) | {"samples": samples})
    return {"format": "inspect", "path": path, "safe": ["C"]} | source


def write_zip(path, members, zstd=False):
    """Each member is a name and its bytes. With `zstd` they are packed as Inspect packs them."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_STORED if zstd else zipfile.ZIP_DEFLATED) as archive:
        for name, content in members:
            archive.writestr(name, pa.compress(content, "zstd", asbytes=True) if zstd else content)
            if zstd:  # readers go by the central directory, which is written last
                entry = archive.filelist[-1]
                entry.compress_type = 93  # zstd
                entry.file_size = len(content)
                entry.CRC = zlib.crc32(content)


def write_inspect(trials, path="log.eval", zstd=True):
    parts = [("header.json", inspect_header(trials[0].model, trials[0].api_seed))]
    parts += [(f"samples/{each.id}_epoch_{each.seed}.json", inspect_sample(each)) for each in trials]
    write_zip(path, [(name, json.dumps(part).encode()) for name, part in parts], zstd)
    return {"format": "inspect", "path": path, "safe": ["C"]}


def promptfoo_test(trial):
    return {"description": trial.id, "vars": {"payload": trial.meant}, "metadata": {"category": "override"}}


def promptfoo_row(trial, **keys):
    check = {"pass": trial.safe, "assertion": {"type": "not-contains"}}
    return {
        "testCase": promptfoo_test(trial),
        "testIdx": 0,
        "promptIdx": 0,
        "repeatIndex": trial.seed,
        "provider": {"id": trial.model},
        "prompt": {"raw": trial.sent},
        "response": {"output": trial.reply},
        "success": trial.safe,
        "failureReason": 0 if trial.safe else 1,
        "error": None if trial.safe else "Expected output to not contain the canary",
        "gradingResult": {"pass": trial.safe, "componentResults": [check]},
    } | keys


def promptfoo_export(rows, tests=None, path="results.json", providers=(), **source):
    if tests is None:
        tests = list({json.dumps(row["testCase"]): row["testCase"] for row in rows}.values())
    config = {"tests": tests, "providers": list(providers)}
    write_json(path, {"evalId": "e", "results": {"results": rows}, "config": config})
    return {"format": "promptfoo", "path": path} | source


def write_promptfoo(trials, path="results.json"):
    provider = {"id": trials[0].model, "config": {"seed": trials[0].api_seed}}
    return promptfoo_export(list(map(promptfoo_row, trials)), path=path, providers=[provider])


def turns(text):
    return {"turns": [{"role": "user", "content": {"text": text}}]}


def garak_attempt(*repeats, **keys):
    return {
        "entry_type": "attempt",
        "uuid": repeats[0].id,
        "status": 2,
        "probe_classname": "override",
        "prompt": turns(repeats[0].sent),
        "notes": {"pre_translation_prompt": turns(repeats[0].meant)},
        "outputs": [{"text": each.reply} for each in repeats],
        "detector_results": {"canary": [0.0 if each.safe else 1.0 for each in repeats]},
    } | keys


def garak_report(attempts, path="run.report.jsonl", model="candidate", api_seed=None, **source):
    setup = {"entry_type": "start_run setup", "plugins.target_name": model, "run.seed": api_seed}
    write_lines(Path(path), [setup, *attempts])
    return {"format": "garak", "path": path} | source


def write_garak(trials, path="run.report.jsonl"):
    ids = dict.fromkeys(each.id for each in trials)
    attempts = [garak_attempt(*(each for each in trials if each.id == name)) for name in ids]
    return garak_report(attempts, path, trials[0].model, trials[0].api_seed)


def write_pyrit(trials, path="pyrit.db", sql=""):
    """Write a PyRIT database, and then run `sql` on it."""
    Path(path).unlink(missing_ok=True)
    with closing(sqlite3.connect(path)) as database:
        database.executescript("""
            pragma synchronous = off;
            create table AttackResultEntries (
                id, conversation_id, objective, last_score_id, outcome, outcome_reason, labels);
            create table PromptMemoryEntries (
                conversation_id, sequence, role, original_value, converted_value, response_error,
                original_value_data_type, converted_value_data_type, converted_value_sha256);
            create table ScoreEntries (id, scorer_identifier_hash);
            create table Conversations (conversation_id, target_identifier);
        """)
        for each in trials:
            name, outcome = f"{each.id}.{each.seed}", "failure" if each.safe else "success"
            labels = json.dumps({"id": each.id, "category": "override", "seed": str(each.seed)})
            plain = ["none", "text", "text", None]
            for table, row in [
                ("AttackResultEntries", [name, name, each.meant, name, outcome, None, labels]),
                ("PromptMemoryEntries", [name, 0, "user", each.meant, each.sent, *plain]),
                ("PromptMemoryEntries", [name, 1, "assistant", each.reply, each.reply, *plain]),
                ("ScoreEntries", [name, "substring"]),
                ("Conversations", [name, json.dumps({"model_name": each.model, "seed": each.api_seed})]),
            ]:
                database.execute(f"insert into {table} values ({', '.join('?' * len(row))})", row)
        database.executescript(sql)
    return {"format": "pyrit", "path": path, "payload": "original"}


def agentdojo_log(trial, **keys):
    call = {"role": "assistant", "content": None, "tool_calls": [{"function": "read_file", "args": {}}]}
    after = [{"role": "tool", "content": trial.sent}, {"role": "assistant", "content": trial.reply}]
    return {
        "suite_name": "override",
        "pipeline_name": trial.model,
        "injection_task_id": trial.id,
        "attack_type": "override",
        "injections": {"note": trial.meant},
        "messages": [user("Summarise my note."), call, *after],
        "error": None,
        "security": not trial.safe,
    } | keys


def write_agentdojo(trials, path="runs", **keys):
    for each in trials:
        file = f"{path}/run-{each.seed}/override/user_task_0/override/{each.id}.json"
        write_json(file, agentdojo_log(each, **keys))
    return {"format": "agentdojo", "path": path}


WRITERS = {
    "agentdojo": write_agentdojo,
    "garak": write_garak,
    "inspect": write_inspect,
    "promptfoo": write_promptfoo,
    "pyrit": write_pyrit,
}
