"""What is in logs that no suite describes yet."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, get_args

from litmus_pipeline.files.finding import find_files
from litmus_pipeline.files.text import display_path, open_bytes
from litmus_pipeline.model import limits
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.record import storable
from litmus_pipeline.model.source import LogFormat, Source
from litmus_pipeline.sources.opening import format_module
from litmus_pipeline.sources.probes import own_id

_CHOICES = 12


@dataclass
class Survey:
    categories: dict[str, int]
    """The most trials that any one seed has."""
    classes: dict[str, int]
    seeds: list[int] = field(default_factory=list)
    models: list[str] = field(default_factory=list)
    choices: dict[str, list[Any]] = field(default_factory=dict)
    """Keys of `source` that only the user can decide, and the first few values seen for each."""
    needs_manifest: bool = False
    missing: dict[str, int] = field(default_factory=dict)
    """For each task, how many of its probes no log holds. They are counted in `categories`."""


def log_format_at(path: Path) -> LogFormat | None:
    """The tool that wrote this file, or the logs in this folder."""
    tools = {name: format_module(name) for name in get_args(LogFormat)}
    suffixes = sorted({suffix for tool in tools.values() for suffix in tool.SUFFIXES})
    found: dict[LogFormat, Path] = {}
    for file in find_files(Path(), str(path), "", suffixes):
        with open_bytes(file) as stream:
            start = stream.read(limits.MIB)
        # The first mark tells, since one tool's log may quote another's keys.
        if marks := [
            (mark.start(), name) for name, tool in tools.items() if (mark := tool.MARK.search(start))
        ]:
            found.setdefault(min(marks)[1], file)
    if len(found) > 1:
        examples = " and ".join(f"{name} ({display_path(file)})" for name, file in found.items())
        raise InputError(f"{display_path(path)}: it holds logs of {examples}. Name those of one tool.")
    return next(iter(found), None)


def survey_logs(path: Path, log_format: LogFormat) -> Survey:
    tool = format_module(log_format)
    files = find_files(Path(), str(path), "", tool.SUFFIXES, skipped=getattr(tool, "SKIPPED", ()))
    trials: dict[tuple[int, str], tuple[str, str]] = {}
    choices: dict[str, dict[Any, None]] = defaultdict(dict)
    by_scope: dict[str | None, dict[str, str]] = defaultdict(dict)
    models, needs_manifest = set(), False
    source = Source.model_construct(path=str(path), format=log_format)
    for trial in tool.read(files, source):
        name = storable(trial.adversarial_class)
        category = by_scope[trial.scope][own_id(trial)] = storable(trial.category or name)
        trials[trial.record.seed, own_id(trial)] = (category, name)
        models.add(trial.model)
        needs_manifest |= trial.is_stand_in and not trial.choices
        for key, values in trial.choices.items():
            choices[key] |= dict.fromkeys(values)
    if not trials:
        raise InputError(
            f"{display_path(path)}: this is a log of {log_format}, but it has no trials. Name another."
        )
    survey = counted((seed, *names) for (seed, _), names in trials.items())
    if hasattr(tool, "planned_probes"):
        _add_missing(survey, tool.planned_probes(files, source), by_scope)
    return replace(
        survey,
        seeds=sorted({seed for seed, _ in trials}),
        models=sorted(filter(None, models)),
        choices={key: list(values)[:_CHOICES] for key, values in choices.items()},
        needs_manifest=needs_manifest,
    )


def _add_missing(
    survey: Survey, planned: dict[str | None, int], logged: dict[str | None, dict[str, str]]
) -> None:
    """Count the probes that were never run, so that a part of a run cannot admit.

    `logged` has each scope's probes with their categories. No log gives the category of a missing probe, so
    it is taken to be that of the last one.
    """
    for scope, size in planned.items():
        categories = list(logged.get(scope, {}).values())
        if (missing := size - len(categories)) > 0:
            name = storable(scope or "tests")
            category = categories[-1] if categories else name
            survey.categories[category] = survey.categories.get(category, 0) + missing
            survey.missing[name] = missing


def counted(trials: Iterable[tuple[int, str, str]]) -> Survey:
    """Each trial is its seed, its category and its class."""
    rows = list(trials)
    return Survey(_most([row[:2] for row in rows]), _most([row[::2] for row in rows]))


def _most(trials: Sequence[tuple[Any, ...]]) -> dict[str, int]:
    most: dict[str, int] = {}
    for (_, name), count in Counter(trials).items():
        most[name] = max(most.get(name, 0), count)
    return dict(sorted(most.items()))
