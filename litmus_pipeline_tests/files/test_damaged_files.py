"""A damaged file is read or refused with an InputError, and no other error escapes."""

import gzip
import io
import json
import uuid
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from litmus_pipeline.manifest.reading import read_manifest
from litmus_pipeline.manifest.sealing import seal
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.source import TableFile
from litmus_pipeline_tests.building import probes

SPEC = TableFile(path="")
ROWS = probes(3, notes=[{"weight": 2.5, "tags": ["a"]}])
LINES = "\n".join(map(json.dumps, ROWS)).encode()


def parquet(columns=(), **options):
    table = pa.Table.from_pylist(ROWS)
    for name, column in dict(columns).items():
        table = table.append_column(name, column)
    sink = io.BytesIO()
    pq.write_table(table, sink, compression="none", store_schema=False, **options)
    return sink.getvalue()


FILES = {
    "p.jsonl": LINES,
    "p.jsonl.gz": gzip.compress(LINES, mtime=0),
    "p.json": json.dumps({"probes": ROWS}).encode(),
    "p.yaml": yaml.safe_dump(ROWS).encode(),
    "p.csv": b'Title\nprobe_id,adversarial_class,payload\np0,a,"Say\n""CANARY"""\r\np1,a,Say it\n',
    "p.parquet": parquet(),
}
PIECES = st.binary(max_size=2) | st.sampled_from(
    [*map(str.encode, '\n\t"\\,:[]{}&*!\ufeff'), b"null", b"1e999"]
)


def write(name, content):
    Path(name).write_bytes(content)
    return Path(name)


@pytest.mark.parametrize("name", FILES)
@given(random=st.randoms(use_true_random=True), piece=PIECES, removed=st.integers(0, 2))
def test_a_damaged_manifest_is_refused_or_sealed_as_it_reads(name, random, piece, removed):
    at = random.randrange(len(FILES[name]))
    path = write(name, FILES[name][:at] + piece + FILES[name][at + removed :])
    try:
        sealed = seal(path, SPEC)
    except InputError as error:
        assert name in str(error)
    else:
        assert read_manifest(path, SPEC).table.equals(sealed)


def test_no_damaged_byte_of_a_parquet_footer_aborts_the_process():
    """Arrow aborts when it is asked about a column whose description is damaged."""
    whole = FILES["p.parquet"]
    footer_start = len(whole) - 8 - int.from_bytes(whole[-8:-4], "little")
    read = 0
    for at in range(footer_start, footer_start + 200):  # the schema comes first
        with suppress(InputError):
            read += (
                len(
                    read_manifest(
                        write("p.parquet", whole[:at] + bytes([whole[at] ^ 2]) + whole[at + 1 :]), SPEC
                    ).table
                )
                > 0
            )
    assert 0 < read < 200


@pytest.mark.parametrize("encoding", ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_parquet_texts_are_read_in_any_encoding(encoding):
    encodings = dict.fromkeys(["payload", "notes.list.element.tags.list.element"], encoding)
    manifest = read_manifest(
        write("p.parquet", parquet(use_dictionary=False, column_encoding=encodings)), SPEC
    )
    assert manifest.table["payload"].to_pylist() == [row["payload"] for row in ROWS]


def test_a_parquet_uuid_or_short_binary_is_read_as_text():
    value = uuid.UUID(int=2**128 - 1)
    columns = {"id": pa.array([value.bytes] * 3, pa.uuid()), "code": pa.array([b"a\xff"] * 3, pa.binary(2))}
    extra = json.loads(read_manifest(write("p.parquet", parquet(columns)), SPEC).table["extra"][0].as_py())
    assert (extra["id"], extra["code"]) == (str(value), "a\\xff")


@pytest.mark.parametrize(
    "column",
    [
        pa.array([[2**62]] * 3, pa.list_(pa.timestamp("ms"))),
        pa.array([[b"\xff"]] * 3).view(pa.list_(pa.string())),
    ],
    ids=["time", "text"],
)
def test_a_nested_parquet_value_that_python_cannot_hold_is_refused(column):
    with pytest.raises(InputError, match="out of range, or text that is not UTF-8"):
        read_manifest(write("p.parquet", parquet({"other": column})), SPEC)


def test_yaml_that_only_one_of_the_two_parsers_reads_is_not_sealed():
    content = b"- probe_id:\tp0\n  adversarial_class: a\n  payload: Say CANARY\n"
    with pytest.raises(InputError, match="cannot be sealed"):
        seal(write("p.yaml", content), SPEC)
    assert Path("p.yaml").read_bytes() == content
