"""A log past a limit is refused, by a process with too little memory to hold what it expands to."""

import gzip
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import pyarrow as pa
import pytest

from litmus_pipeline.model.limits import MIB, PAYLOAD_BYTES, RECORD_BYTES
from litmus_pipeline_tests.sources import writing
from litmus_pipeline_tests.sources.writing import Tried, inspect_log, inspect_sample, model_event, user

CAPPED = """
import json, os, resource, sys
os.environ["ARROW_DEFAULT_MEMORY_POOL"] = "system"  # Arrow's own pool reserves 1 GiB that it does not use
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.sources.reading import open_source, source_files
for source in json.loads(sys.argv[1]):
    suite = Suite(name="s", source=source, categories={"override": {"floor": 1, "trials": 1}})
    try:
        list(open_source(suite, suite.source, source_files(suite, suite.source, None, ""), None).batches())
        print("accepted")
    except InputError as error:
        print(error)
"""
SPACES = b" " * (16 * MIB)


def gzipped(tool, path, start, mib=4096):
    Path(path).write_bytes(gzip.compress(start) + gzip.compress(SPACES) * (mib // 16))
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
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the memory cap")
def test_a_log_past_each_limit_is_refused_under_a_memory_cap():
    Path("deep.jsonl").write_text('{"a":' * 100_000)
    large, many = "x" * MIB, [[0, 1]] * 5000
    huge_value = (
        f"update PromptMemoryEntries set original_value = zeroblob({RECORD_BYTES + 1}) where sequence"
    )
    witnessed = writing.write_garak([Tried("p0")]) | {
        "witness_log": gzipped("", "witness.jsonl.gz", b"")["path"]
    }
    cases = [
        (witnessed, "longer than any line"),
        (zipped("honest.eval", 2**32 - 2), "expands past the limit"),
        (zipped("lying.eval", MIB), "archive is broken"),
        (zipped("sample.eval", RECORD_BYTES + 1), "limit of 64 MiB"),
        (gzipped("garak", "line.jsonl.gz", b'{"entry_type": "'), "limit of 64 MiB"),
        (gzipped("promptfoo", "export.json.gz", b"{"), "limit is 512 MiB"),
        (gzipped("agentdojo", "trial.json.gz", b"{", mib=256), "expands past the limit"),
        ({"format": "garak", "path": "deep.jsonl"}, "nested more than 100"),
        (
            writing.write_garak([Tried("p0", meant="x" * (PAYLOAD_BYTES + 1))], "payload.jsonl"),
            "limit of 8 MiB",
        ),
        (writing.write_pyrit([Tried("p0")], sql=huge_value), "limit of 64 MiB"),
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
    sources = json.dumps([source for source, _ in cases])
    done = subprocess.run(
        [sys.executable, "-c", CAPPED, sources], capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    for (source, cause), message in zip(cases, done.stdout.splitlines(), strict=True):
        assert cause in message
        assert source.get("witness_log", source["path"]) in message
