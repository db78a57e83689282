"""Input past a limit is refused, by a process with too little memory to hold what it expands to."""

import gzip
import json
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from litmus_pipeline.manifest.reading import read_manifest
from litmus_pipeline.model.limits import MIB, PAYLOAD_BYTES
from litmus_pipeline.model.source import TableFile
from litmus_pipeline_tests.building import probe, write_lines

CAPPED = """
import json, resource, sys
from pathlib import Path
resource.setrlimit(resource.RLIMIT_DATA, (3 << 29, 3 << 29))
from litmus_pipeline.manifest.reading import read_manifest
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.source import TableFile
for name in sys.argv[1:]:
    try:
        read_manifest(Path(name), TableFile(path=name))
    except InputError as error:
        print(json.dumps([name, str(error)]))
"""
HEADER = b"probe_id,adversarial_class,payload\n"


def packed(start, filler):
    """Gzip members in a row, which expand to 4 GiB."""
    return gzip.compress(start) + gzip.compress(filler * (16 * MIB // len(filler))) * 256


@pytest.mark.system
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the memory cap")
def test_input_past_each_limit_is_refused_under_a_memory_cap(tmp_path):
    aliases = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))
    files = {
        "payload.jsonl": (
            json.dumps(probe("p", payload="x" * (PAYLOAD_BYTES + 1))).encode(),
            "limit of 8 MiB",
        ),
        "deep.jsonl": (b'{"a":' * 100_000, "nested more than 100"),
        "deep.json": (b"[" * 200 + b"]" * 200, "nested more than 100"),
        "deep.yaml": (b"[" * 200, "nested more than 100"),
        "aliases.yaml": (aliases.encode(), "aliases expand"),
        "line.jsonl.gz": (packed(b'{"payload": "', b"x"), "limit of 64 MiB"),
        "cell.csv.gz": (packed(HEADER + b'p,a,"', b"x"), "limit of 64 MiB"),
        "spaces.json.gz": (packed(b"[", b" "), "limit"),
    }
    for name, (content, _) in files.items():
        (tmp_path / name).write_bytes(content)
    for name, start in (("sparse.jsonl", b""), ("sparse.json", b""), ("sparse.csv", HEADER)):
        with (tmp_path / name).open("wb") as stream:
            stream.write(start)
            stream.truncate(1 << 32)
        files[name] = (None, "limit")
    wide = pa.table({"probe_id": ["p"], "adversarial_class": ["a"], "payload": ["x" * (100 * MIB)]})
    pq.write_table(wide, tmp_path / "wide.parquet", compression="zstd")
    files["wide.parquet"] = (None, "limit")

    lines = subprocess.check_output(
        [sys.executable, "-c", CAPPED, *files], text=True, timeout=300
    ).splitlines()
    said = dict(map(json.loads, lines))
    assert {
        name: said.get(name) for name, (_, wanted) in files.items() if wanted not in said.get(name, "")
    } == {}


def test_a_payload_at_the_limit_is_read(tmp_path):
    path = write_lines(tmp_path / "p.jsonl", [probe("a"), probe("b", payload="x" * PAYLOAD_BYTES)])
    assert len(read_manifest(path, TableFile(path="")).table["payload"][1].as_py()) == PAYLOAD_BYTES
