"""Reading ahead changes neither the batches nor where an error is met."""

import gzip
import json

import pytest

from litmus_pipeline.files.read_ahead import read_ahead
from litmus_pipeline.files.tables import read_rows, structured
from litmus_pipeline.files.tables.rows import ExpectedColumns


def test_an_error_comes_after_every_batch_before_it():
    def batches():
        yield from (0, 1, 2)
        raise OSError("The disk is gone.")

    seen = []
    with pytest.raises(OSError, match="gone"):
        for batch in read_ahead(batches()):
            seen.append(batch)
    assert seen == [0, 1, 2]


def test_a_caller_that_stops_early_closes_the_file_one_batch_further_on():
    steps = []

    def batches():
        try:
            for number in range(100):
                steps.append(number)
                yield number
        finally:
            steps.append("closed")

    reading = read_ahead(batches())
    assert next(reading) == 0
    reading.close()
    assert steps == [0, 1, "closed"]


@pytest.mark.parametrize("name", ["rows.jsonl", "rows.jsonl.gz"])
@pytest.mark.parametrize("end", ["", "\n"])
def test_no_line_is_lost_or_cut_wherever_a_block_ends(tmp_path, monkeypatch, name, end):
    texts = ["é" * length for length in (1, 30, 2, 7, 600_000, 3)]
    content = ("\r\n".join(json.dumps({"text": text}, ensure_ascii=False) for text in texts) + end).encode()
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    for size in range(1, 40):
        monkeypatch.setattr(structured, "BATCH_BYTES", size)
        batches = list(read_rows(tmp_path / name, "utf-8", ExpectedColumns(["text"], [], {})))
        assert [text for rows in batches for text in rows.text("text").to_pylist()] == texts
        assert [line for rows in batches for line in rows.lines] == [1, 2, 3, 4, 5, 6]
