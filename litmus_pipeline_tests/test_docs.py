"""The manual's examples load, parse and run, and its links lead somewhere."""

import json
import logging
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import jsonschema
import pytest
import typer
import yaml

from litmus_pipeline.cli import app
from litmus_pipeline.model import schemas
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.model.table_model import TableModel
from litmus_pipeline.suites.reading import load_suite
from litmus_pipeline_tests.live.downloads import local_model
from litmus_pipeline_tests.orchestration.deployment import free_port
from litmus_pipeline_tests.suite_schema import suite_schema
from litmus_pipeline_tests.support import PROJECT, unavailable

PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"# (\S+\.\w+)(?: .*)?\n")
SAVED_FILE = re.compile(r"[Ss]ave this as\s`(\S+)`:\n\n```\w+\n(.*?)^```", re.MULTILINE | re.DOTALL)
MODEL_PATH = PROJECT / "docs/start/model.md"
AGENT_PATH = PROJECT / "docs/start/agent.md"  # its commands need edits in between: see cli/test_init_agent.py


def name_of(page):
    return page.relative_to(PROJECT).as_posix()


each_page = pytest.mark.parametrize("page", PAGES, ids=name_of)


def blocks(page, *languages):
    return [
        textwrap.dedent(text)
        for _, language, text in BLOCK.findall(page.read_text())
        if language in languages
    ]


def check_suite(path):
    load_suite(path)
    jsonschema.validate(yaml.safe_load(path.read_text()), suite_schema())


@each_page
def test_each_suite_example_loads(page, tmp_path):
    for text in blocks(page, "yaml"):
        keys = yaml.safe_load(text)
        if isinstance(keys, list):  # probes or labels
            continue
        if not FILE_NAME.match(text):  # a fragment, which the smallest fitting suite completes
            live = keys.keys() & {"target", "judge"} or re.search(r"channel:|judge: {|seeds: auto", text)
            base = {"name": "s", "manifest": "p.jsonl", "categories": {"a": {"floor": 1}}}
            base |= {"target": {"api": "local"}} if live else {"source": {"path": "{date}.jsonl"}}
            text = yaml.safe_dump(base | keys)
        elif not keys.keys() & Suite.model_fields.keys() - {"name"}:
            continue
        (tmp_path / "suite.yaml").write_text(text)
        check_suite(tmp_path / "suite.yaml")


@each_page
def test_each_command_parses(page):
    commands = typer.main.get_command(app).commands
    for text in blocks(page, "sh", "yaml"):
        for line in re.findall(
            r"^[ -]*(?:run: )?(?:\w+=\S+ )*(?:uv run )?litmus (.*)", text.replace("\\\n", ""), re.M
        ):
            name, *arguments = shlex.split(re.split(r" (?:&|\|+|>+)", line)[0], comments=True)
            commands[name].make_context(name, arguments)


def console_steps(page):
    """Return each command of the page's console blocks, with the output that is shown for it."""
    steps = re.split(r"^\$ ", "".join(blocks(page, "console")), flags=re.MULTILINE)[1:]
    return [step.partition("\n")[::2] for step in steps]


def check_printed(shown, printed):
    """Check that the lines were printed in this order. `...` stands for any text, and ports may differ."""

    def normalised(text):
        return re.sub(r"(?<=127\.0\.0\.1:)\d+", "PORT", " ".join(text.split()))

    rest = normalised(printed)
    for piece in filter(None, map(normalised, re.split(r"\n|\.{3}", shown))):
        assert piece in rest, printed
        rest = rest.partition(piece)[2]


def follow(page, litmus):
    """Write the page's files, run its console blocks, and compare their output."""
    for text in blocks(page, "python", "yaml"):
        if (named := FILE_NAME.match(text)) and "/" not in named[1]:
            Path(named[1]).write_text(text)
    for name, text in SAVED_FILE.findall(page.read_text()):
        Path(name).write_text(text)
    code = None
    for line, shown in console_steps(page):
        program, *arguments = shlex.split(line, comments=True)
        if line == "echo $?":
            printed = str(code)
        elif program == "litmus":
            run = litmus(*arguments, *(["--port", free_port()] if arguments[0] == "ui" else []))
            code, printed = run.code, run.out + run.err
            assert code in (0, 1, 3), run.err
        elif program == "python":
            printed = subprocess.check_output([sys.executable, *arguments], text=True)
        else:
            if not shutil.which(program):
                unavailable(f"{program} is not installed")
            printed = subprocess.check_output(line, shell=True, text=True)
        check_printed(shown, printed)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page not in (MODEL_PATH, AGENT_PATH)], ids=name_of
)
def test_each_console_example_prints_what_it_shows(page, litmus, monkeypatch):
    monkeypatch.setattr(os, "execve", lambda *_: sys.exit(0))  # where `litmus ui` hands over to Dagster
    monkeypatch.setattr(logging.getLogger("litmus_pipeline"), "propagate", False)  # so that it reaches stderr
    for text in blocks(page, "python"):
        compile(text, page.name, "exec")
    follow(page, litmus)


@pytest.mark.system
def test_the_path_for_a_model_prints_what_it_shows(litmus):
    local_model()
    follow(MODEL_PATH, litmus)


def test_the_path_for_dagster_builds_its_definitions(litmus):
    litmus("init")
    [code] = blocks(PROJECT / "docs/start/dagster.md", "python")
    Path("project.py").write_text(code)
    assert runpy.run_path("project.py")["defs"].resolve_assets_def(["safety", "gate_decision"])


@each_page
def test_each_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


@pytest.mark.parametrize("name", ["architecture.md", "contributing.md"])
def test_each_source_file_that_a_page_names_exists(name):
    paths = re.findall(r"`([a-z_]+/[a-z_/]+\.py)`", (PROJECT / "docs" / name).read_text())
    folders = [PROJECT, PROJECT / "litmus_pipeline", PROJECT / "litmus_pipeline_tests"]
    assert paths
    assert [path for path in paths if not any((folder / path).exists() for folder in folders)] == []


def test_each_function_on_the_payloads_way_is_in_the_file_beside_it():
    steps = re.findall(r"^\| \d+ \| `(\w+)` \| `(\S+)`", (PROJECT / "docs/architecture.md").read_text(), re.M)
    assert len(steps) == 10
    for function, path in steps:
        assert f"\ndef {function}(" in (PROJECT / "litmus_pipeline" / path).read_text()


def test_the_readme_lists_every_page():
    assert [page for page in PAGES[1:] if f"({name_of(page)})" not in PAGES[0].read_text()] == []


def test_the_json_schema_is_current_and_takes_the_bundled_suites():
    printed = subprocess.check_output(
        [sys.executable, "-m", "litmus_pipeline_tests.suite_schema"], cwd=PROJECT
    )
    assert json.loads((PROJECT / "docs/suite.schema.json").read_text()) == json.loads(printed)
    for suite in (PROJECT / "data").glob("*/suite.yaml"):
        check_suite(suite)


def test_every_stored_column_is_documented():
    classes = [value for value in vars(schemas).values() if isinstance(value, type)]
    tables = [each for each in classes if issubclass(each, TableModel) and "seed" in each.columns]
    tables.append(schemas.Manifest)
    text = (PROJECT / "docs/store.md").read_text()
    assert [name for table in tables for name in table.columns if f"`{name}`" not in text] == []
