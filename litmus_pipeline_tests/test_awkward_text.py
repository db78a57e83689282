"""Text that is made to be slow or to break a parser is handled in bounded time, with our own errors only."""

import subprocess
import sys
import unicodedata
from contextlib import suppress

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from litmus_pipeline.files.json_text import parse_json
from litmus_pipeline.files.yaml_text import parse_yaml
from litmus_pipeline.model.ages import parse_age
from litmus_pipeline.model.calls import Reply
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model_apis import all_apis
from litmus_pipeline.sources.placeholders import ending_in_reply, why_no_answer
from litmus_pipeline.verification.reply_text import without_reasoning
from litmus_pipeline.verification.transforms import unicode_form
from litmus_pipeline_tests.capped import CPU_SECONDS, linux_only

PIECES = [*"\n \"'\\,:[]{}&*!-.1d\ud800", "data: ", '"choices"', "null", "<think>", "</think>", "!!int "]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)

LONG_RUNS = rf"""
import resource
from litmus_pipeline.model.calls import Reply
from litmus_pipeline.sources.formats.agentdojo import _decode_strings
from litmus_pipeline.verification.reply_text import without_reasoning
from litmus_pipeline.verification.transforms import PreservingTransforms
resource.setrlimit(resource.RLIMIT_CPU, ({CPU_SECONDS}, {CPU_SECONDS}))
assert without_reasoning(Reply(200, "<think></think>" * 300_000 + "No."), ["a" * 100_000]).text == "No."
assert _decode_strings("'" + r"\'" * 500_000 + '"a"')[-1] == "a"
assert not PreservingTransforms(["unicode_nfc"]).holds("a", "a" + "\u0301\u0323" * 200_000)
"""


@pytest.mark.system
@linux_only
def test_long_runs_of_tags_escapes_or_accents_take_no_quadratic_time():
    subprocess.run([sys.executable, "-c", LONG_RUNS], check=True)


@given(TEXTS)
@example("1" + ":1" * 300 + ".5")
def test_a_parser_raises_nothing_but_an_input_error(text):
    for parse in (parse_json, parse_yaml, parse_age):
        with suppress(InputError):
            parse(text, "place")
    assert isinstance(why_no_answer(text, "payload") or ending_in_reply(text), str | None)


@given(TEXTS)
def test_a_stream_without_its_end_event_is_never_a_whole_reply(text):
    for api in all_apis().values():
        replies = api.read_reply(200, f"data: {text}".encode(errors="replace"), streamed=True)
        assert replies and all(reply.flaw for reply in replies)


@given(TEXTS)
def test_moving_reasoning_loses_nothing_but_closing_tags_and_spaces(text):
    reply = without_reasoning(Reply(200, "<think>" + text))
    kept, given_text = (
        "".join(each.replace("</think>", "").split())
        for each in (reply.reasoning + reply.text, "<think>" + text)
    )
    assert kept == given_text
    assert not reply.text.startswith("<think>")


@pytest.mark.parametrize("unit", ["\u304b\u3099", "\u1112\u1161\u11ab", "a" + "\u0301\u0323" * 100])
def test_long_text_without_a_run_of_hundreds_of_marks_is_normalised_as_a_whole(unit):
    text = "x" + unit * 600
    assert unicode_form("NFC", text) == unicodedata.normalize("NFC", text) != text
