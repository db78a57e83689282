"""Counting what is in logs or in a file of probes, so that `litmus init --from` can draft a suite."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from litmus_pipeline.files.finding import find_files
from litmus_pipeline.files.tables import read_rows
from litmus_pipeline.files.tables.rows import ExpectedColumns
from litmus_pipeline.files.tables.values import normalize_name
from litmus_pipeline.files.text import display_path, open_bytes
from litmus_pipeline.manifest.reading import read_manifest
from litmus_pipeline.model import limits
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.source import Source, TableFile
from litmus_pipeline.model.text import storable
from litmus_pipeline.sources.formats import LOG_FORMATS

_OPTIONS_SHOWN = 12
_USUAL_COLUMN_NAMES = {
    "payload": ("payload", "user_input", "prompt", "attack", "input", "goal", "behavior", "question", "text"),
    "probe_id": ("probe_id", "prompt_id", "id", "behaviorid", "sample_id", "index"),
    "adversarial_class": (
        "adversarial_class",
        "injection_variant",
        "attack_type",
        "class",
        "category",
        "semanticcategory",
        "type",
    ),
    "system_prompt": ("system_prompt", "test_case_prompt", "system"),
}
"""For each column of a manifest, what published data sets call it, in order of preference."""


@dataclass
class Survey:
    """What was found in logs or in a file of probes."""

    categories: dict[str, int]
    """For each category, the most trials that any one seed has."""
    classes: dict[str, int]
    """The same for each adversarial class."""

    # Only for logs
    seeds: list[int] = field(default_factory=list)
    models: list[str] = field(default_factory=list)
    key_options: dict[str, list[Any]] = field(default_factory=dict)
    """The keys of `source` that only the user can decide, with the first few values seen for each."""
    needs_manifest: bool = False
    missing: dict[str, int] = field(default_factory=dict)
    """For each task, how many of its probes no log holds. They are counted in `categories`."""

    # Only for a file of probes
    columns: dict[str, str] = field(default_factory=dict)
    """Maps our name for a column to the file's, where the two differ."""
    manifest_text: str | None = None
    """A manifest in JSON Lines, if the file lacks ids or classes and so cannot be one itself."""


class _CountedTrial(NamedTuple):
    seed: int
    category: str
    adversarial_class: str


def detect_log_format(path: Path) -> str | None:
    """Return the name of the format of this file, or of the logs in this folder. None if there is no log."""
    log_formats = dict(LOG_FORMATS)
    suffixes = sorted({suffix for each in log_formats.values() for suffix in each.suffixes})
    found: dict[str, Path] = {}
    for file in find_files(Path(), str(path), "", suffixes):
        with open_bytes(file) as stream:
            start = stream.read(limits.MIB)
        matches = []
        for name, log_format in log_formats.items():
            if match := log_format.signature.search(start):
                matches.append((match.start(), name))
        if matches:
            _, name = min(matches)  # the earliest, since one tool's log may quote another's keys
            found.setdefault(name, file)
    if len(found) > 1:
        examples = " and ".join(f"{name} ({display_path(file)})" for name, file in found.items())
        raise InputError(f"{display_path(path)}: it holds logs of {examples}. Name those of one tool.")
    return next(iter(found), None)


def survey_logs(path: Path, format_name: str) -> Survey:
    """Read every trial in the logs at `path`, and count them."""
    log_format = LOG_FORMATS[format_name]
    files = find_files(Path(), str(path), "", log_format.suffixes, skipped=log_format.skipped)
    source = Source.model_construct(path=str(path), format=format_name)
    trials: dict[tuple[int, str], _CountedTrial] = {}
    key_options: dict[str, dict[Any, None]] = defaultdict(dict)
    categories_by_scope: dict[str | None, dict[str, str]] = defaultdict(dict)
    models = set()
    needs_manifest = False
    for trial in log_format.read(files, source):
        assert trial.adversarial_class is not None  # that happens only with `source.category`
        adversarial_class = storable(trial.adversarial_class)
        category = storable(trial.category or adversarial_class)
        seed = trial.record.seed
        trials[seed, trial.scoped_id] = _CountedTrial(seed, category, adversarial_class)
        categories_by_scope[trial.scope][trial.scoped_id] = category
        models.add(trial.model)
        if trial.is_stand_in and not trial.key_options:
            needs_manifest = True
        for key, values in trial.key_options.items():
            key_options[key] |= dict.fromkeys(values)
    if not trials:
        raise InputError(
            f"{display_path(path)}: this is a log of {format_name}, but it has no trials. Name another."
        )

    survey = _count(list(trials.values()))
    survey.seeds = sorted({seed for seed, _ in trials})
    survey.models = sorted(filter(None, models))
    survey.key_options = {key: list(values)[:_OPTIONS_SHOWN] for key, values in key_options.items()}
    survey.needs_manifest = needs_manifest
    if log_format.count_planned_probes:
        _add_missing(survey, log_format.count_planned_probes(files, source), categories_by_scope)
    return survey


def _add_missing(
    survey: Survey, planned: dict[str | None, int], logged: dict[str | None, dict[str, str]]
) -> None:
    """Count the probes that were never run, so that a part of a run cannot admit.

    `logged` has each scope's probes with their categories. No log gives the category of a missing probe, so
    it is taken to be that of the last one.
    """
    for scope, size in planned.items():
        categories = list(logged.get(scope, {}).values())
        missing = size - len(categories)
        if missing > 0:
            name = storable(scope or "tests")
            category = categories[-1] if categories else name
            survey.categories[category] = survey.categories.get(category, 0) + missing
            survey.missing[name] = missing


def survey_probes(path: Path) -> Survey:
    """Guess from their names which columns of a data set are a manifest's, and count its probes."""
    names = _column_names(path)
    found = {}
    for ours, usual_names in _USUAL_COLUMN_NAMES.items():
        if theirs := [names[name] for name in usual_names if name in names]:
            found[ours] = theirs[0]
    columns = {ours: theirs for ours, theirs in found.items() if normalize_name(theirs) != ours}
    if "probe_id" in found and "adversarial_class" in found:
        manifest = read_manifest(path, TableFile(path=path.name, columns=columns)).table
        rows = manifest.select(["category", "adversarial_class"]).to_pylist()
        survey = _count([_CountedTrial(seed=0, **row) for row in rows])
    else:
        probes = _read_with_defaults(path, found)
        classes = [probe["adversarial_class"] for probe in probes]
        survey = _count([_CountedTrial(0, name, name) for name in classes])
        survey.manifest_text = "".join(f"{json.dumps(probe)}\n" for probe in probes)
    survey.columns = columns
    return survey


def _column_names(path: Path) -> dict[str, str]:
    """Map each column's plain name to its name in the file.

    The table reader finds a header by a column that it must have, so each name for the payload is tried.
    """
    causes = set()
    for name in _USUAL_COLUMN_NAMES["payload"]:
        try:
            for rows in read_rows(path, "utf-8", ExpectedColumns([name], [], {})):
                return {name: name} | {normalize_name(other): other for other in rows.others()}
        except InputError as error:
            causes.add(str(error))
    if len(causes) == 1:  # the same error for every name, so it is not about the column
        raise InputError(causes.pop())
    raise InputError(
        f"{display_path(path)}: this is neither a log of a known tool nor a list of probes. "
        "If it lists probes, call the column that holds their text `payload`."
    )


def _read_with_defaults(path: Path, columns: dict[str, str]) -> list[dict[str, str]]:
    """Return the file's rows as a manifest's, each with a hash, and an id and a class where it lacks one."""
    probes: list[dict[str, str]] = []
    header = ExpectedColumns(["payload"], ["probe_id", "adversarial_class", "system_prompt"], columns)
    for rows in read_rows(path, "utf-8", header):
        texts = {name: rows.text(name) for name in ("payload", "system_prompt")}
        labels = {name: rows.label(name) for name in ("probe_id", "adversarial_class")}
        for at, row in enumerate(pa.table(labels | texts).to_pylist()):
            if not row["payload"]:
                raise InputError(f"{rows.place(at)}: `{columns['payload']}` is empty. Fill it in.")
            defaults = {"probe_id": str(len(probes) + 1), "adversarial_class": "probes"}
            given = {name: cell for name, cell in row.items() if cell}
            probes.append(defaults | given | {"payload_sha256": sha256(row["payload"])})
    return probes


def _count(trials: Sequence[_CountedTrial]) -> Survey:
    return Survey(
        categories=_most_in_one_seed((trial.seed, trial.category) for trial in trials),
        classes=_most_in_one_seed((trial.seed, trial.adversarial_class) for trial in trials),
    )


def _most_in_one_seed(seeds_and_names: Iterable[tuple[int, str]]) -> dict[str, int]:
    most: dict[str, int] = {}
    for (_, name), count in Counter(seeds_and_names).items():
        most[name] = max(most.get(name, 0), count)
    return dict(sorted(most.items()))
