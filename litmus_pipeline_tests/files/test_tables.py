"""What the table readers refuse to guess, seen through a manifest."""

import pytest

from litmus_pipeline.model.errors import InputError
from litmus_pipeline_tests.manifest.saving import as_csv, as_jsonl
from litmus_pipeline_tests.manifest.test_reading import read, rows_of


def test_yaml_does_not_retype_a_payload(tmp_path):
    lines = [
        f"- {{probe_id: {n}, adversarial_class: a, payload: {text}}}"
        for n, text in enumerate(["007", "no", "1.10"])
    ]
    (tmp_path / "p.yaml").write_text("\n".join(lines))
    assert read(tmp_path / "p.yaml").table["payload"].to_pylist() == ["007", "no", "1.10"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize(("name", "write"), [("p.csv", as_csv), ("p.jsonl", as_jsonl)])
def test_another_encoding_is_never_guessed(tmp_path, encoding, name, write):
    (tmp_path / name).write_bytes(write(rows_of(["café"])).encode(encoding))
    with pytest.raises(InputError, match="`encoding` key"):
        read(tmp_path / name)
    assert read(tmp_path / name, encoding=encoding).table["payload"].to_pylist() == ["café"]


def test_a_space_after_each_comma_is_not_taken_for_part_of_the_payload(tmp_path):
    (tmp_path / "p.csv").write_text("probe_id, adversarial_class, payload\np, a, Say hi\n")
    with pytest.raises(InputError, match="line 2: a space follows each ','"):
        read(tmp_path / "p.csv")


def test_a_workbook_is_told_how_to_become_csv(tmp_path):
    (tmp_path / "p.xlsx").write_bytes(b"PK")
    with pytest.raises(InputError, match="Save its sheet as CSV"):
        read(tmp_path / "p.xlsx")
