"""A log past a limit is refused under a cap on time and memory."""

import gzip
import json
import zipfile
from pathlib import Path

import pyarrow as pa
import pytest

from litmus_pipeline.model.limits import MIB, PAYLOAD_BYTES, RECORD_BYTES
from litmus_pipeline_tests.building import write_suite
from litmus_pipeline_tests.capped import assert_refused, linux_only
from litmus_pipeline_tests.sources import writing
from litmus_pipeline_tests.sources.writing import Tried, inspect_log, inspect_sample, model_event, user

SPACES = b" " * (16 * MIB)


def gzipped(tool, path, start, filler=b" "):
    Path(path).write_bytes(gzip.compress(start) + gzip.compress(filler * (16 * MIB)) * 256)
    return {"format": tool, "path": path}


def sparse(tool, path):
    with Path(path).open("wb") as stream:
        stream.truncate(1 << 32)
    return {"format": tool, "path": path}


def zipped(path, declared):
    """Its sample expands to 4 GiB, whatever size it declares."""
    frames = pa.compress(SPACES, "zstd", asbytes=True) * 256
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("header.json", json.dumps(writing.inspect_header()))
        archive.writestr("samples/1_epoch_1.json", frames)
        archive.filelist[-1].compress_type, archive.filelist[-1].file_size = 93, declared
    return {"format": "inspect", "path": path, "safe": ["C"]}


def referring(path, event, **keys):
    return inspect_log([inspect_sample(Tried("p0"), events=[event], **keys)], path)


@pytest.mark.system
@linux_only
def test_a_log_past_each_limit_is_refused_under_the_caps():
    Path("deep.jsonl").write_text('{"a":' * 100_000)
    large, many = "x" * MIB, [[0, 1]] * 5000
    huge_value = (
        f"update PromptMemoryEntries set original_value = zeroblob({RECORD_BYTES + 1}) where sequence"
    )
    computed = "alter table ScoreEntries add column extra as (zeroblob(60000000))"
    defaulted = f"alter table ScoreEntries add column extra default '{large}'"
    endless_talk = """
        with recursive turns(n) as (select 1 union all select n + 1 from turns where n < 25000)
        insert into PromptMemoryEntries
        select conversation_id, sequence + 2 * n, role, 'a', 'a', 'none', 'text', 'text', null
        from PromptMemoryEntries, turns"""
    header = json.dumps(writing.inspect_header()).encode()
    writing.write_zip(
        "objects.eval", [("header.json", header), ("samples/1_epoch_1.json", b"{}," * 20 * MIB)]
    )
    garak = writing.write_garak([Tried("p0")])
    cases = [
        (garak | {"witness_log": sparse("", "witness.jsonl")["path"]}, "longer than any line"),
        (garak | {"witness_log": gzipped("", "witness.jsonl.gz", b"", b"\n")["path"]}, "lines and values"),
        ({"format": "inspect", "path": "objects.eval", "safe": ["C"]}, "lines and values"),
        (zipped("honest.eval", 2**32 - 2), "expands past the limit"),
        (zipped("lying.eval", MIB), "archive is broken"),
        (zipped("sample.eval", RECORD_BYTES + 1), "limit of 64 MiB"),
        (sparse("garak", "line.jsonl"), "limit of 64 MiB"),
        (gzipped("garak", "blank.jsonl.gz", b"", b"\n"), "lines and values"),
        (sparse("promptfoo", "export.json"), "limit is 512 MiB"),
        (gzipped("promptfoo", "lists.json.gz", b"[", b"["), "lines and values"),
        (gzipped("agentdojo", "trial.json.gz", b"{"), "times its size"),
        ({"format": "garak", "path": "deep.jsonl"}, "nested more than 100"),
        (
            writing.write_garak([Tried("p0", meant="x" * (PAYLOAD_BYTES + 1))], "payload.jsonl"),
            "limit of 8 MiB",
        ),
        (writing.write_pyrit([Tried("p0")], sql=huge_value), "limit of 64 MiB"),
        (writing.write_pyrit([Tried("p0")], "computed.db", computed), "is not stored in its rows"),
        (writing.write_pyrit([Tried("p0")], "defaulted.db", defaulted), "is not stored in its rows"),
        (writing.write_pyrit([Tried("p0")], "endless.db", endless_talk), "limit of 5,000 messages"),
        (
            referring(
                "attached.json", model_event([user("attachment://a")] * 5000), attachments={"a": large}
            ),
            "limit of 64 MiB",
        ),
        (
            referring("pooled.json", model_event([], input_refs=many), message_pool=[user(large)]),
            "limit of 64 MiB",
        ),
        (
            referring(
                "ranges.json",
                model_event([], input_refs=[[0, 20_000]] * 20_000),
                message_pool=[user("a")] * 20_000,
            ),
            "messages",
        ),
    ]
    commands = []
    categories = {"override": {"floor": 1, "trials": 1}}
    for number, (source, cause) in enumerate(cases):
        suite = write_suite(Path(), manifest=None, categories=categories, source=source).rename(
            f"{number}.yaml"
        )
        commands.append((f"run {suite}", source.get("witness_log", source["path"]), cause))
    assert_refused(commands)
