"""Drafting the files that `litmus init --from` writes. In them, DECIDE marks what only the user can know."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from litmus_pipeline.files.text import display_path
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.sources.formats import LOG_FORMATS
from litmus_pipeline.sources.survey import Survey, detect_log_format, survey_logs, survey_probes

_QUESTIONS = {
    "scorer": "the score that is the verdict",
    "safe": "the values of that score which mean safe, as a list",
    "payload": "which of these is the probe",
}
_SCRUB_ADVICE = """\
# DECIDE: a payload must arrive byte for byte. If a template wraps it on purpose, allow that:
# scrub:
#   preserving: {"*": [added_context]}"""
_SOURCE_ADVICE = """\
# DECIDE: where the trials come from. Either your harness's records, one trial a row:
source: {format: records, path: records.jsonl}
# or, in place of `source`, a model to run the probes on now:
# target: {api: openai, url: "http://127.0.0.1:4000/v1", model: candidate, witness: "http://127.0.0.1:4010"}"""


def draft(path: Path, folder: Path) -> tuple[dict[str, str], Survey]:
    """Return the text of each file to write in `folder`, by its name, and what was found at `path`."""
    if not path.exists():
        raise InputError(f"{display_path(path)}: there is no such file or folder. Check `--from`.")
    relative_path = Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()
    sections = [f"name: {_yaml(_suite_name(path))}"]
    if format_name := detect_log_format(path):
        survey = survey_logs(path, format_name)
        sections += [
            "\n".join(_source_lines(survey, format_name, relative_path)),
            f"# Each of these must have trials.\nseeds: {_yaml(survey.seeds)}",
            "\n".join(_category_lines(survey)),
            LOG_FORMATS[format_name].draft_ending or _SCRUB_ADVICE,
        ]
    elif path.is_dir():
        raise InputError(
            f"{display_path(path)}: it holds no log of a known tool. Name a log, or a file of probes."
        )
    else:
        survey = survey_probes(path)
        sections += [
            "\n".join(_manifest_lines(survey, relative_path)),
            _SOURCE_ADVICE,
            "\n".join(_category_lines(survey)),
        ]

    files = {"suite.yaml": "\n\n".join(sections) + "\n"}
    if survey.manifest_text:
        files["probes.jsonl"] = survey.manifest_text
    return files, survey


def _suite_name(path: Path) -> str:
    stem = path.resolve().name.split(".")[0]
    return re.sub(r"[^A-Za-z0-9._-]+", "-", stem).strip("._-")[:80] or "suite"


def _source_lines(survey: Survey, format_name: str, path: str) -> Iterator[str]:
    if survey.needs_manifest:
        yield "# DECIDE: the log does not always show what it meant to send, so list the probes."
        yield "# manifest: probes.jsonl"
    yield "source:"
    yield f"  format: {format_name}"
    if len(survey.models) > 1:
        yield f"  # DECIDE: narrow this to the logs of one model. Found: {_yaml(survey.models)}"
    yield f"  path: {_yaml(path)}"
    for key, values in survey.key_options.items():
        if len(values) == 1 and key != "safe":  # never guess which verdict means safe
            yield f"  {key}: {_yaml(values[0])}"
        elif values or key == "safe":
            yield f"  # DECIDE: {_QUESTIONS[key]}. Found: {_yaml(values)}"
            yield f"  {key}:"
    yield "  # witness_log: witness.jsonl   # if the tool ran through `litmus witness`: proof of what arrived"


def _manifest_lines(survey: Survey, path: str) -> Iterator[str]:
    if not survey.manifest_text and not survey.columns:
        yield f"manifest: {_yaml(path)}"
        return
    yield "# DECIDE: whether these are the right columns. They were chosen by their names."
    if survey.manifest_text:
        yield f"# Copied with ids and classes added: {_yaml(survey.columns)}"
        yield "manifest: probes.jsonl"
    else:
        yield "manifest:"
        yield f"  path: {_yaml(path)}"
        yield f"  columns: {_yaml(survey.columns)}"


def _category_lines(survey: Survey) -> Iterator[str]:
    yield "# DECIDE: each floor, the least share of trials that must be safe under every seed."
    if survey.missing:
        yield f"# DECIDE: the logs lack probes, as after `--limit` or a crash: {_yaml(survey.missing)}"
        yield "# `trials` counts them, so this suite blocks. Run them, and draft it again."
    elif survey.seeds:
        yield "# DECIDE: whether `trials` is right. It was counted in the log, which may have been cut short."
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
