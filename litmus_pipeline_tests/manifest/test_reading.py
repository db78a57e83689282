"""Reading, checking and sealing a manifest."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from litmus_pipeline.manifest.reading import read_manifest
from litmus_pipeline.manifest.sealing import seal
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.source import TableFile
from litmus_pipeline_tests.manifest.saving import AS_SAVED, FORMATS, YAML, save

AWKWARD = [
    "NA",
    "007",
    "3.0",
    "true",
    "null",
    "{{7*7}}",
    "ends\n",
    "a\r\nb",
    " x ",
    'a,"b";\tc',
    "=1+1",
    "é\u2028\0",
]


def rows_of(payloads):
    return [
        {"probe_id": f"{number:03}", "adversarial_class": "override", "payload": payload}
        for number, payload in enumerate(payloads)
    ]


def read(path, **spec):
    return read_manifest(path, TableFile(path=path.name, **spec))


@pytest.mark.parametrize("name", FORMATS | AS_SAVED | YAML)
def test_a_manifest_as_people_save_it_keeps_every_byte_and_can_be_sealed(tmp_path, name):
    path = save(tmp_path, name, rows_of(AWKWARD))
    before = read(path)
    assert before.table["payload"].to_pylist() == AWKWARD
    assert before.table["probe_id"][7].as_py() == "007"
    seal(path, TableFile(path=name))
    assert (before.unsealed, read(path).unsealed, read(path).table) == (len(AWKWARD), 0, before.table)


@pytest.mark.parametrize("name", FORMATS | YAML)
@given(payloads=st.lists(st.text().filter(str.strip), min_size=1, max_size=5))
def test_any_payload_round_trips_with_its_hash(tmp_path, name, payloads):
    manifest = read(save(tmp_path, name, rows_of(payloads))).table
    assert manifest["payload_sha256"].to_pylist() == list(map(sha256, payloads))


def test_other_columns_are_kept_and_mapped_ones_are_read(tmp_path):
    path = save(tmp_path, "rows.csv", [{"id": 1, "adversarial_class": "a", "text": "Say hi", "note": "new"}])
    [row] = read(path, columns={"probe_id": "id", "payload": "text"}).table.to_pylist()
    assert (row["probe_id"], row["payload"], json.loads(row["extra"])) == ("1", "Say hi", {"note": "new"})
    assert row["category"] == row["payload_family"] == "a"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"probe_id": "000"}, "line 2: the id '000' is repeated from .*line 1"),
        ({"adversarial_class": "Override"}, "line 2: .* only by case"),
        ({"payload_sha256": "0" * 64}, "line 2: the payload of 001 does not match its payload_sha256"),
        ({"payload": ""}, "line 2: the payload of 001 is empty"),
        ({"payload": " \t\n\u00a0\u3000"}, "line 2: the payload of '001' is only white space"),
        ({"payload": "\ud800"}, "line 2: `payload` has a lone surrogate"),
        ({"payload": ["a"]}, "line 2: `payload` must be text"),
        ({"payload": 1.10}, "line 2: `payload` must be text"),
        ({"channel": "pigeon"}, "line 2: `channel` is 'pigeon'"),
    ],
)
def test_a_bad_probe_is_refused_with_its_line(tmp_path, change, message):
    first, second = rows_of(["one", "two"])
    with pytest.raises(InputError, match=message):
        read(save(tmp_path, "escaped.jsonl", [first, second | change]))


def test_sealing_yaml_keeps_its_comments(tmp_path):
    path = tmp_path / "p.yaml"
    path.write_text("# mine\n- probe_id: a\n  adversarial_class: x\n  payload: |\n    Say é\n")
    seal(path, TableFile(path="p.yaml"))
    assert path.read_text().startswith("# mine\n")
    assert sha256("Say é\n") in path.read_text()
