"""Reading ahead changes neither the batches nor where an error is met."""

import pytest

from litmus_pipeline.files.read_ahead import read_ahead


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
