"""A log that has lost some bytes is refused or read, and its failed trial never becomes a pass."""

from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from litmus_pipeline.model.errors import InputError
from litmus_pipeline_tests.sources.judging import examine, tally
from litmus_pipeline_tests.sources.writing import WRITERS, Tried


@pytest.mark.parametrize("tool", WRITERS)
def test_damage_never_turns_a_failure_into_a_pass(tool):
    source = WRITERS[tool]([Tried("p0", safe=False, reply="CANARY")])
    assert tally(examine(source, {"override": 1})) == {"failed": 1}
    path = Path(source["path"])
    [file] = path.rglob("*.json") if path.is_dir() else [path]
    whole = file.read_bytes()

    @settings(max_examples=60)
    @given(st.randoms(use_true_random=True), st.sampled_from([1, 2, 8, len(whole)]))
    def check(random, lost):
        at = random.randrange(len(whole))
        file.write_bytes(whole[:at] + whole[at + lost :])
        with suppress(InputError):
            assert "passed" not in tally(examine(source, {"override": 1}))

    check()
