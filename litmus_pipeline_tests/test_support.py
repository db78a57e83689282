import pytest

from litmus_pipeline_tests.support import shared


@pytest.mark.parametrize(("in_ci", "outcome"), [("1", pytest.fail.Exception), ("", pytest.skip.Exception)])
def test_missing_shared_data_fails_in_ci_and_skips_elsewhere(monkeypatch, in_ci, outcome):
    monkeypatch.setenv("LITMUS_TESTS_SKIP_NOTHING", in_ci)
    with pytest.raises((pytest.fail.Exception, pytest.skip.Exception)) as raised:
        shared("no-such-folder")
    assert raised.type is outcome
