"""A second thread changes neither the batches nor where an error is met."""

import gzip
import json
import threading

import pytest

from litmus_pipeline.files.tables import read_rows, structured
from litmus_pipeline.files.tables.rows import ExpectedColumns
from litmus_pipeline.files.threads import read_ahead, two_at_a_time, write_behind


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


@pytest.mark.parametrize("broken", range(4))
def test_an_error_in_writing_any_batch_is_raised_and_no_later_one_is_written(broken):
    written = []

    def write(batch):
        if batch == broken:
            raise OSError("The disk is full.")
        written.append(batch)

    with pytest.raises(OSError, match="full"):
        write_behind(write, range(4))
    assert written == list(range(broken))


def test_an_error_in_reading_waits_for_the_write_that_has_begun():
    has_failed = threading.Event()
    written = []

    def batches():
        yield 0
        has_failed.set()
        raise OSError("The disk is gone.")

    with pytest.raises(OSError, match="gone"):
        write_behind(lambda batch: written.append((batch, has_failed.wait(10))), batches())
    assert written == [(0, True)]


def test_of_two_errors_the_earlier_batchs_is_raised_though_it_comes_later():
    has_failed = threading.Event()

    def work(batch):
        if batch == 0:
            has_failed.wait(10)
        has_failed.set()
        raise ValueError(f"batch {batch}")

    with pytest.raises(ValueError, match="batch 0"):
        two_at_a_time(work, range(2))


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
