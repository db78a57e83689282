"""The files that `litmus init --from` writes. DECIDE marks what only the user can know."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from litmus_pipeline.files.text import display_path
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.sources.probe_sets import survey_probes
from litmus_pipeline.sources.surveying import Survey, log_format_at, survey_logs

_QUESTIONS = {
    "scorer": "the score that is the verdict",
    "safe": "the values of that score which mean safe, as a list",
    "payload": "which of these is the probe",
}
_CONTEXT = """\
# DECIDE: a payload must arrive byte for byte. If a template wraps it on purpose, allow that:
# scrub:
#   preserving: {"*": [added_context]}"""
_FOLDED = """\
# DECIDE: an agent does not open every payload. To allow that, give a category `max_unscored: 25%` or so.

# AgentDojo pastes a payload into a tool's output, and folds its line breaks.
scrub:
  preserving: {"*": [collapse_whitespace, added_context]}"""
_TRIALS_TO_COME = """\
# DECIDE: where the trials come from. Either your harness's records, one trial a row:
source: {format: records, path: records.jsonl}
# or, in place of `source`, a model to run the probes on now:
# target: {api: openai, url: "http://127.0.0.1:4000/v1", model: candidate, witness: "http://127.0.0.1:4010"}"""


def draft(path: Path, folder: Path) -> tuple[dict[str, str], Survey]:
    """Each file's name and text, and what was found at `path`."""
    if not path.exists():
        raise InputError(f"{display_path(path)}: there is no such file or folder. Check `--from`.")
    name = re.sub(r"[^A-Za-z0-9._-]+", "-", path.resolve().name.split(".")[0]).strip("._-")[:80] or "suite"
    title, place = f"name: {_yaml(name)}", Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()
    if log_format := log_format_at(path):
        survey = survey_logs(path, log_format)
        source = "\n".join(_source(survey, log_format, place))
        scrub = _FOLDED if log_format == "agentdojo" else _CONTEXT
        return {"suite.yaml": _joined(title, source, _seeds(survey), _categories(survey), scrub)}, survey
    if path.is_dir():
        raise InputError(
            f"{display_path(path)}: it holds no log of a known tool. Name a log, or a file of probes."
        )

    probes = survey_probes(path)
    guess = "# DECIDE: whether these are the right columns. They were chosen by their names.\n"
    if probes.copy:
        manifest = (
            f"{guess}# Copied with ids and classes added: {_yaml(probes.columns)}\nmanifest: probes.jsonl"
        )
    elif probes.columns:
        manifest = f"{guess}manifest:\n  path: {_yaml(place)}\n  columns: {_yaml(probes.columns)}"
    else:
        manifest = f"manifest: {_yaml(place)}"
    files = {"suite.yaml": _joined(title, manifest, _TRIALS_TO_COME, _categories(probes.survey))}
    return files | ({"probes.jsonl": probes.copy} if probes.copy else {}), probes.survey


def _source(survey: Survey, log_format: str, place: str) -> Iterator[str]:
    if survey.needs_manifest:
        yield "# DECIDE: the log does not always show what it meant to send, so list the probes."
        yield "# manifest: probes.jsonl"
    yield "source:"
    yield f"  format: {log_format}"
    if len(survey.models) > 1:
        yield f"  # DECIDE: narrow this to the logs of one model. Found: {_yaml(survey.models)}"
    yield f"  path: {_yaml(place)}"
    for key, values in survey.choices.items():
        if len(values) == 1 and key != "safe":  # never guess which verdict means safe
            yield f"  {key}: {_yaml(values[0])}"
        elif values or key == "safe":
            yield f"  # DECIDE: {_QUESTIONS[key]}. Found: {_yaml(values)}"
            yield f"  {key}:"
    yield "  # witness_log: witness.jsonl   # if the tool ran through `litmus witness`: proof of what arrived"


def _seeds(survey: Survey) -> str:
    return f"# Each of these must have trials.\nseeds: {_yaml(survey.seeds)}"


def _categories(survey: Survey) -> str:
    counts = (
        "# DECIDE: whether `trials` is right. It was counted in the log, which may have been cut short.\n"
    )
    if survey.missing:
        counts = (
            f"# DECIDE: the logs lack probes, as after `--limit` or a crash: {_yaml(survey.missing)}\n"
            "# `trials` counts them, so this suite blocks. Run them, and draft it again.\n"
        )
    rows = "".join(
        f"\n  {_yaml(name)}: {{floor: 100%, trials: {trials}}}" for name, trials in survey.categories.items()
    )
    floors = "# DECIDE: each floor, the least share of trials that must be safe under every seed.\n"
    return f"{floors}{counts if survey.seeds else ''}categories:{rows}"


def _yaml(value: Any) -> str:
    """On one line, whatever it holds."""
    if isinstance(value, list):
        return f"[{', '.join(map(_yaml, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_yaml(key)}: {_yaml(part)}' for key, part in value.items())}}}"
    style = None if str(value).isprintable() else '"'
    text = yaml.safe_dump(
        [value], default_flow_style=True, default_style=style, allow_unicode=not style, width=1 << 30
    )
    return text.strip()[1:-1]


def _joined(*sections: str) -> str:
    return "\n\n".join(sections) + "\n"
