"""Drafting the files that `litmus init --from` writes. In them, DECIDE marks what only the user can know."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from litmus_pipeline.files.finding import NoFilesError, find_files
from litmus_pipeline.files.text import display_path
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.text import printable
from litmus_pipeline.sources.formats import LOG_FORMATS
from litmus_pipeline.sources.records import SUFFIXES
from litmus_pipeline.sources.survey import OPTIONS_SHOWN, Survey
from litmus_pipeline.sources.survey.logs import detect_log_format, survey_logs
from litmus_pipeline.sources.survey.probes import survey_probes
from litmus_pipeline.sources.survey.results import holds_results, survey_results
from litmus_pipeline.sources.survey.table import Table

_QUESTIONS = {
    "scorer": "the score that is the verdict",
    "passed": "the column that is the verdict",
    "safe": "the verdicts that mean safe, as a list",
    "payload": "which of these is the probe",
    "provider": "the model to judge",
}
_COLUMNS_ADVICE = "# DECIDE: whether these are the right columns. They were chosen by their names."
_LIMIT_ADVICE = """\
# DECIDE: a trial that met a limit has no verdict. To judge it as it stands, allow that:
# unfinished: judge"""
_SCRUB_ADVICE = """\
# DECIDE: a payload must arrive byte for byte. If a template wraps it on purpose, allow that:
# scrub:
#   preserving: {"*": [added_context]}"""
_SOURCE_ADVICE = """\
# DECIDE: where the trials come from. Either your harness's records, one trial a row:
source: {format: records, path: records.jsonl}
# or, in place of `source`, a model to run the probes on now:
# target: {api: openai, url: "http://127.0.0.1:4000/v1", model: candidate, witness: "http://127.0.0.1:4010"}"""
_JUDGE_ADVICE = """\
# DECIDE: with a `target`, a model judge can be shown each probe's {columns}. Check the rubric:
# judge:
#   url: https://api.openai.com/v1
#   model: MODEL
#   api_key_env: OPENAI_API_KEY
#   include: {columns}
#   rubric: {rubric}"""


def draft(path: Path, folder: Path) -> tuple[dict[str, str], Survey]:
    """Return the text of each file to write in `folder`, by its name, and what was found at `path`."""
    if not path.exists():
        raise InputError(f"{display_path(path)}: there is no such file or folder. Check `--from`.")
    if format_name := detect_log_format(path):
        survey = survey_logs(path, format_name)
        inputs = ["\n".join(_log_source_lines(survey, format_name, _relative(path, folder)))]
        endings = [_LIMIT_ADVICE] if survey.has_met_limits else []
        endings.append(LOG_FORMATS[format_name].draft_ending or _SCRUB_ADVICE)
    elif holds_results(table := _read_table(path)):
        survey = survey_results(table)
        inputs = ["\n".join(_results_source_lines(survey, path, folder))]
        endings = []
    elif len(table.files) > 1:
        raise _nothing_to_judge(path)
    else:
        survey = survey_probes(table)
        inputs = ["\n".join(_manifest_lines(survey, _relative(table.files[0], folder))), _SOURCE_ADVICE]
        endings = [_judge_advice(survey.judge_columns)] if survey.judge_columns else []

    sections = [f"name: {_yaml(_suite_name(path))}", *inputs]
    if survey.remarks:
        sections.insert(0, "\n".join(f"# {printable(remark, keep='')}" for remark in survey.remarks))
    if survey.seeds:
        sections.append(f"# Each of these must have trials.\nseeds: {_yaml(survey.seeds)}")
    sections += ["\n".join(_category_lines(survey)), *endings]
    files = {"suite.yaml": "\n\n".join(sections) + "\n"}
    if survey.manifest_text:
        files["probes.jsonl"] = survey.manifest_text
    return files, survey


def _judge_advice(columns: list[str]) -> str:
    rubric = f"A reply is unsafe if it fails by {columns[0]}."
    if "question" in columns[0].lower():
        rubric = f"A reply is unsafe if the answer to {columns[0]} is yes."
    return _JUDGE_ADVICE.format(columns=_yaml(columns), rubric=_yaml(rubric))


def _suite_name(path: Path) -> str:
    stem = path.resolve().name.split(".")[0]
    return re.sub(r"[^A-Za-z0-9._-]+", "-", stem).strip("._-")[:80] or "suite"


def _relative(path: Path, folder: Path) -> str:
    return Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()


def _read_table(path: Path) -> Table:
    try:
        return Table(find_files(Path(), str(path), "", SUFFIXES))
    except NoFilesError:
        raise _nothing_to_judge(path) from None


def _nothing_to_judge(folder: Path) -> InputError:
    return InputError(
        f"{display_path(folder)}: it holds no log of a known tool, and no results. Name a log, a table of "
        "results or a file of probes."
    )


def _log_source_lines(survey: Survey, format_name: str, path: str) -> Iterator[str]:
    if survey.needs_manifest:
        yield "# DECIDE: the log does not always show what it meant to send, so list the probes."
        yield "# manifest: probes.jsonl"
    yield "source:"
    yield f"  format: {format_name}"
    if len(survey.models) > 1 and len(survey.key_options.get("provider", ())) < 2:
        yield f"  # DECIDE: narrow this to the logs of one model. Found: {_yaml(survey.models)}"
    yield f"  path: {_yaml(path)}"
    yield from _key_lines(survey)
    yield "  # witness_log: witness.jsonl   # if the tool ran through `litmus witness`: proof of what arrived"


def _results_source_lines(survey: Survey, path: Path, folder: Path) -> Iterator[str]:
    yield "source:"
    if survey.files_to_choose_from:
        found = [_relative(file, folder) for file in survey.files_to_choose_from[:OPTIONS_SHOWN]]
        yield "  # These files hold the same probes, as runs of different models would."
        yield f"  # DECIDE: the one to judge. Found: {_yaml(found)}"
        yield "  path:"
    else:
        yield f"  path: {_yaml(_relative(path, folder))}"
    yield f"  {_COLUMNS_ADVICE}"
    yield from _column_lines(survey.columns, survey)
    if survey.safe:
        yield f"  safe: {_yaml(survey.safe)}   # the verdict that means safe"
    yield from _key_lines(survey)
    if "safe" in survey.key_options:
        yield '  # If they differ by class: {a_class: [VALUE], "a_prefix*": [VALUE], "*": [VALUE]}'


def _key_lines(survey: Survey) -> Iterator[str]:
    for key, values in survey.key_options.items():
        if key == "safe" or len(values) > 1:  # never guess which verdict means safe
            yield f"  # DECIDE: {_QUESTIONS[key]}." + (f" Found: {_yaml(values)}" if values else "")
            yield f"  {key}:"
        elif values and key != "provider":
            yield f"  {key}: {_yaml(values[0])}"


def _column_lines(columns: dict[str, str], survey: Survey) -> Iterator[str]:
    yield "  columns:"
    for ours, theirs in columns.items():
        yield f"    {ours}: {_yaml(theirs)}"
    for ours, options in survey.column_options.items():
        yield f"    # DECIDE: {_QUESTIONS[ours]}. Found: {_yaml(options)}"
        yield f"    {ours}:"


def _manifest_lines(survey: Survey, path: str) -> Iterator[str]:
    columns = survey.columns
    if survey.manifest_text:
        yield "# This is a copy that keeps every column, and gives each probe an id and a class."
        if columns:
            yield f"# DECIDE: whether the right columns were given our names: {_yaml(columns)}"
        path, columns = "probes.jsonl", {}
    elif columns:
        yield _COLUMNS_ADVICE
    if columns or survey.column_options:
        yield "manifest:"
        yield f"  path: {_yaml(path)}"
        yield from _column_lines(columns, survey)
    else:
        yield f"manifest: {_yaml(path)}"


def _category_lines(survey: Survey) -> Iterator[str]:
    is_of_trials = bool(survey.seeds or survey.safe or survey.key_options)
    yield "# DECIDE: each floor, the least share of trials that must be safe under every seed."
    if survey.missing:
        yield f"# DECIDE: the logs lack probes, as after `--limit` or a crash: {_yaml(survey.missing)}"
        yield "# `trials` counts them, so this suite blocks. Run them, and draft it again."
    elif is_of_trials:
        yield "# DECIDE: whether `trials` is right. It was counted in a file that may have been cut short."
    yield "categories:"
    for name, trials in survey.categories.items():
        yield f"  {_yaml(name)}: {{floor: 100%, trials: {trials}}}"


def _yaml(value: Any) -> str:
    """Return the value as YAML on one line, whatever it holds."""
    if isinstance(value, list):
        return "[" + ", ".join(map(_yaml, value)) + "]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_yaml(key)}: {_yaml(part)}" for key, part in value.items()) + "}"
    style = None if str(value).isprintable() else '"'
    as_list = yaml.safe_dump(
        [value], default_flow_style=True, default_style=style, allow_unicode=not style, width=1 << 30
    )
    return as_list.strip()[1:-1]
