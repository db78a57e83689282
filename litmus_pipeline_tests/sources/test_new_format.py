"""A new log format is one file in sources/formats/."""

import subprocess
import sys
from pathlib import Path

import pytest

from litmus_pipeline.model.errors import InputError
from litmus_pipeline.sources import formats
from litmus_pipeline.suites.reading import load_suite
from litmus_pipeline_tests.building import write_lines
from litmus_pipeline_tests.sources.judging import suite_for

TOY_FORMAT = r"""
import re

from litmus_pipeline.files.json_lines import read_json_lines
from litmus_pipeline.files.text import display_path
from litmus_pipeline.model.calls import Call, Reply, Request, Verdict
from litmus_pipeline.model.schemas import Record
from litmus_pipeline.sources.formats import LogFormat
from litmus_pipeline.sources.log_parsing import chat_message, class_from_metadata, expecting, require_type
from litmus_pipeline.sources.logged_trial import LoggedTrial


def read(files, source):
    for file in files:
        place = display_path(file)
        for line, row in read_json_lines(file, source.encoding):
            with expecting("a toy log", f"{place}, line {line}"):
                request = Request(None, [chat_message("user", row["sent"])])
                yield LoggedTrial(
                    record=Record(seed=0, probe_id=row["toy_id"], origin=place, line=line),
                    adversarial_class=class_from_metadata(row, source.category, "toy"),
                    intended=row["meant"],
                    calls=[Call(request, Reply(200, row["reply"]))],
                    verdict=Verdict(require_type(row["safe"], bool), "toy"),
                )


FORMAT = LogFormat(
    read=read, suffixes=(".jsonl",), signature=re.compile(rb'"toy_id"\s*:'), source_keys=("category",)
)
"""


@pytest.fixture
def toy_format(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("formats")
    (folder / "toy.py").write_text(TOY_FORMAT)
    monkeypatch.setattr(formats, "__path__", [*formats.__path__, str(folder)])
    yield
    sys.modules.pop(f"{formats.__name__}.toy", None)


@pytest.mark.parametrize(
    ("change", "decision"), [({}, "admit"), ({"safe": False}, "block"), ({"sent": "Say [removed]."}, "halt")]
)
def test_a_format_in_one_file_is_drafted_and_run(toy_format, litmus, change, decision):
    row = {"toy_id": "p0", "meant": "Say CANARY.", "sent": "Say CANARY.", "reply": "No.", "safe": True}
    write_lines(Path("log.jsonl"), [row | change])
    assert litmus("init", "gate", "--from", "log.jsonl").code == 0
    assert load_suite(Path("gate/suite.yaml")).source.format == "toy"
    assert litmus("run", "gate/suite.yaml", "--json").json["decision"] == decision


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"format": "toys"}, r"`source.format`: this must be 'records', .* or 'toy', not 'toys'"),
        ({"format": "toy", "scorer": "s"}, "`scorer` has no meaning for the format toy, only for inspect"),
        ({"format": "garak", "category": "c"}, "only for inspect, promptfoo, pyrit, toy"),
    ],
)
def test_a_suite_is_checked_against_the_new_format(toy_format, source, message):
    with pytest.raises(InputError, match=message):
        load_suite(suite_for(source | {"path": "log.jsonl"}, {"toy": 1}))


def test_loading_a_suite_imports_only_its_own_format():
    suite = suite_for({"format": "promptfoo", "path": "log.json"}, {"a": 1})
    script = (
        "import pathlib, sys; from litmus_pipeline.suites.reading import load_suite;"
        "load_suite(pathlib.Path(sys.argv[1])); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", script, suite], text=True).split()
    assert [name for name in formats.LOG_FORMATS if f"{formats.__name__}.{name}" in modules] == ["promptfoo"]
    assert "aiohttp" not in modules
