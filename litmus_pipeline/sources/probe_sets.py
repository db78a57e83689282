"""A data set of probes whose columns have other names than a manifest's."""

import json
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from litmus_pipeline.files.tables import read_rows
from litmus_pipeline.files.tables.header import Header, plain_name
from litmus_pipeline.files.text import display_path
from litmus_pipeline.manifest.reading import read_manifest
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.source import TableFile
from litmus_pipeline.sources.surveying import Survey, counted

_USUAL_NAMES = {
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


@dataclass(frozen=True)
class ProbeSet:
    survey: Survey
    columns: dict[str, str]
    """Our name for each column that has another, then the file's."""
    copy: str | None = None
    """A manifest in JSON Lines, if the file lacks ids or classes and so cannot be one itself."""


def survey_probes(path: Path) -> ProbeSet:
    names = _column_names(path)
    found = {
        ours: theirs
        for ours, usual in _USUAL_NAMES.items()
        if (theirs := next((names[name] for name in usual if name in names), None))
    }
    columns = {ours: theirs for ours, theirs in found.items() if plain_name(theirs) != ours}
    if {"probe_id", "adversarial_class"} <= found.keys():
        manifest = read_manifest(path, TableFile(path=path.name, columns=columns)).table
        trials = zip(*manifest.select(["category", "adversarial_class"]).to_pydict().values(), strict=True)
        return ProbeSet(counted((0, category, name) for category, name in trials), columns)
    probes = _completed(path, found)
    copy = "".join(f"{json.dumps(probe)}\n" for probe in probes)
    classes = [probe["adversarial_class"] for probe in probes]
    return ProbeSet(counted((0, name, name) for name in classes), columns, copy)


def _column_names(path: Path) -> dict[str, str]:
    """Each plain name, then the file's. A header is found by a column that it has, so each is tried."""
    causes = set()
    for name in _USUAL_NAMES["payload"]:
        try:
            for rows in read_rows(path, "utf-8", Header([name], [], {})):
                return {name: name} | {plain_name(other): other for other in rows.others()}
        except InputError as error:
            causes.add(str(error))
    if len(causes) == 1:  # so it is not about the column
        raise InputError(causes.pop())
    raise InputError(
        f"{display_path(path)}: this is neither a log of a known tool nor a list of probes. "
        "If it lists probes, call the column that holds their text `payload`."
    )


def _completed(path: Path, columns: dict[str, str]) -> list[dict[str, str]]:
    probes: list[dict[str, str]] = []
    for rows in read_rows(path, "utf-8", Header(["payload"], list(_USUAL_NAMES)[1:], columns)):
        texts = {name: rows.text(name) for name in ("payload", "system_prompt")}
        labels = {name: rows.label(name) for name in ("probe_id", "adversarial_class")}
        for at, row in enumerate(pa.table(labels | texts).to_pylist()):
            if not row["payload"]:
                raise InputError(f"{rows.place(at)}: `{columns['payload']}` is empty. Fill it in.")
            defaults = {"probe_id": str(len(probes) + 1), "adversarial_class": "probes"}
            given = {name: cell for name, cell in row.items() if cell}
            probes.append(defaults | given | {"payload_sha256": sha256(row["payload"])})
    return probes
